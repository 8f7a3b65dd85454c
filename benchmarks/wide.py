"""How the time to read a table, and to predict for one row, grows with the number of columns."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import hmr
from benchmarks import harness
from hmr_common.agreement.schemas import agree
from hmr_common.kinds.reading import open_dataset
from hmr_common.settings import PartySettings
from hmr_party.preparation import Preparation

ROWS = 300
WIDTHS = (500, 5000)


def table(width: int, seed: int) -> pd.DataFrame:
    """Numbers with a few gaps, and a category in every fiftieth column."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=ROWS)
    x = np.where(rng.random((ROWS, width)) < 0.02, np.nan, rng.normal(y[:, None], 3, (ROWS, width)).round(2))
    columns = {f"c{at}": x[:, at] if at % 50 else rng.choice(["low", "high"], ROWS) for at in range(width)}
    return pd.DataFrame(columns | {"label": y})


def least_seconds(action: Callable[[], object], repeats: int) -> float:
    """Of the processor."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return round(min(times), 3)


def measure(width: int, folder: Path, repeats: int) -> dict[str, float]:
    paths = [folder / f"{name}.csv" for name in "ab"]
    for seed, path in enumerate(paths):
        table(width, seed).to_csv(path, index=False)
    row = table(width, 2).drop(columns="label")[:1]
    row.to_csv(folder / "row.csv", index=False)
    settings = PartySettings(name="a", data=paths[0])
    declared = settings.but(bounds={f"c{at}": (-20, 20) for at in range(width) if at % 50})

    def read() -> None:
        data = open_dataset(settings, [])
        data.rows(agree([data.profile("a")]))

    model = hmr.run(paths, model="logistic", strategy="paper", budget=0, transport="in-process").model
    actions: dict[str, Callable[[], object]] = {
        "reading": read,
        "reading privately": lambda: Preparation(declared, lambda note: None).private.describe(),
        "one row from a file": lambda: model.predict(folder / "row.csv"),
        "one row from a frame": lambda: model.predict(row),
    }
    return {name: least_seconds(action, repeats) for name, action in actions.items()}


def main() -> None:
    repeats = harness.arguments(__doc__).parse_args().seeds
    for width in WIDTHS:
        with tempfile.TemporaryDirectory() as folder:
            harness.save("wide", {f"{width} columns": measure(width, Path(folder), repeats)})


if __name__ == "__main__":
    main()
