"""A demo's party files and settings, written as a pattern to copy."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from hmr_common.rows import Array
from hmr_common.settings import SETTINGS_FORMAT
from hmr_common.storage import files
from hmr_common.storage.safe_csv import write_rows


def write_demo(
    folder: Path,
    columns: Sequence[str],
    tables: Mapping[str, tuple[Array, Array]],
    models: Mapping[str, str],
    settings: Mapping[str, Any],
) -> Path:
    """`tables` has an entry for each party in `models`, and one called `test`. The label is the last column."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, (x, y) in tables.items():
        write_rows(text := io.StringIO(), [columns, *([*row, label] for row, label in zip(x.tolist(), y, strict=True))])
        files.write(folder / f"{name}.csv", text.getvalue().encode())
    general = tomli_w.dumps({"format": SETTINGS_FORMAT.latest, "label": columns[-1], "test": "test.csv", **settings})
    parties = [tomli_w.dumps({"data": f"{name}.csv", "model": model}) for name, model in models.items()]
    files.write(path := folder / "federation.toml", "\n[[party]]\n".join([general, *parties]).encode())
    return path
