import json
from pathlib import Path

from tests.support.data import sql


def entries(folder, kind):
    found = [json.loads(text) for (text,) in sql(Path(folder, "state.db"), "SELECT entry FROM log ORDER BY number")]
    return [entry for entry in found if entry["kind"] == kind]
