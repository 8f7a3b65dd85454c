"""A party's memory and time for 1,000,000 rows: from PostgreSQL, and from a CSV file of the same rows."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg

import hmr
from benchmarks import harness, problems, scale
from benchmarks.images import WORK
from hmr_common.locations import DatabaseUrl
from tests.support import postgres

ROWS = 1_000_000
_TYPES = {"f": "double precision", "i": "bigint"}


def tables(kind: str) -> list[pd.DataFrame]:
    """A large party and a small one."""
    if kind == "numbers":
        return [
            scale.blobs(range(first, first + 2), rows).rename(columns={"label": "y"})
            for first, rows in ((0, ROWS), (2, 1000))
        ]
    # Real columns, with texts and gaps. The rows are drawn again and again, so age is blurred to tell them apart.
    real = pd.concat(problems.load("gusto")[0])
    drawn = (real.sample(rows, replace=True, random_state=rows).reset_index(drop=True) for rows in (ROWS, 1000))
    return [own.assign(age=(own["age"] + np.random.default_rng(0).random(len(own))).round(4)) for own in drawn]


def compare(kind: str, url: str, folder: Path) -> harness.Result:
    large, small = tables(kind)
    large = large.assign(id=[f"case-{number:07}" for number in range(ROWS)])
    large.to_csv(folder / "large.csv", index=False)
    small.to_csv(folder / "small.csv", index=False)
    columns = ", ".join(f'"{name}" {_TYPES.get(large[name].dtype.kind, "text")}' for name in large)
    with psycopg.connect(DatabaseUrl(url).in_full()) as connection:
        connection.execute(f"CREATE TABLE cases ({columns})")
        with connection.cursor().copy("COPY cases FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write((folder / "large.csv").read_bytes())
    sources: dict[str, dict[str, Any]] = {
        "csv": {"data": folder / "large.csv", "ignore": ["id"]},
        "postgresql": {"data": url, "query": "SELECT * FROM cases", "key": "id"},
    }
    found: harness.Result = {}
    for name, source in sources.items():
        parties = {"large": hmr.Party(source.pop("data"), **source), "small": folder / "small.csv"}
        run = harness.run(f"databases-{kind}-{name}", lambda: parties, label="y")  # noqa: B023
        found[name] = {"party_mb": round(run["peak_mb"]["party"]), "seconds": round(run["wall_seconds"])}
        found[name] |= {"digest": run["digest"][:12]}
    return found | {"ratio": round(found["postgresql"]["party_mb"] / found["csv"]["party_mb"], 2)}


def main() -> None:
    harness.arguments(__doc__).parse_args()
    os.environ[postgres.VARIABLE] = postgres.PASSWORD
    WORK.mkdir(exist_ok=True)
    with postgres.running() as server, tempfile.TemporaryDirectory(dir=WORK) as folder:
        for kind in ("numbers", "gusto"):
            harness.save("databases", {kind: compare(kind, server.new_database(), Path(folder))})


if __name__ == "__main__":
    main()
