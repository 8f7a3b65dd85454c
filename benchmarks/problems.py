"""Two panels of problems: eleven from six clean public tables, and eight noisy ones with natural sites."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.images import DATA

Frame = pd.DataFrame
Problem = tuple[list[Frame], Frame]  # the parties' rows and the test rows, with the label in `y`
_LEAST_ROWS = 20


def _names(count: int) -> list[str]:
    return [f"f{number}" for number in range(count)]


def _last_three_quarters(rows: Frame) -> tuple[Frame, Frame]:
    shuffled = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    return shuffled.iloc[len(rows) // 4 :], shuffled.iloc[: len(rows) // 4]


def _covertype() -> tuple[Frame, Frame]:
    rows = pd.read_csv(DATA / "covertype" / "train.csv", index_col="Id").rename(columns={"Cover_Type": "y"})
    areas = rows.filter(like="Wilderness")
    return _last_three_quarters(rows.drop(columns=areas.columns).assign(site=areas.idxmax(axis=1)))


def _gas() -> tuple[Frame, Frame]:
    paths = sorted((DATA / "gasdrift").glob("*.dat"))
    batches = {path.stem: pd.read_csv(path, names=["y", "dose", *_names(128)]) for path in paths}
    return _last_three_quarters(pd.concat(batches, names=["site"]).reset_index("site").drop(columns="dose"))


def _pen() -> tuple[Frame, Frame]:
    train, test = (pd.read_csv(DATA / f"pendigits/pendigits.{end}", names=[*_names(16), "y"]) for end in ("tra", "tes"))
    return train, test


def _beans() -> tuple[Frame, Frame]:
    rows = pd.read_csv(DATA / "drybean" / "drybean_semicolon.csv", sep=";")
    return _last_three_quarters(rows.rename(columns={"Class": "y"}))


def _letter() -> tuple[Frame, Frame]:
    rows = pd.read_csv(DATA / "letter" / "letter-recognition.data", names=["y", *_names(16)])
    return rows.iloc[:-4000], rows.iloc[-4000:]


def _avila() -> tuple[Frame, Frame]:
    paths = (DATA / "avila" / f"avila-{part}.txt" for part in ("tr", "ts"))
    train, test = (pd.read_csv(path, names=[*_names(10), "y"], skiprows=1) for path in paths)
    return train, test


def _natural(rows: Frame) -> list[Frame]:
    return [own.drop(columns="site") for _, own in rows.groupby("site")]


def _disjoint(parties: int, rows: Frame) -> list[Frame]:
    return [rows[rows["y"].isin(own)] for own in np.array_split(np.unique(rows["y"]), parties)]


def _shared(parties: int, rows: Frame) -> list[Frame]:
    """Each class is divided in proportions drawn from Dirichlet(0.3)."""
    rng, owner = np.random.default_rng(0), pd.Series(0, rows.index)
    for _, of_class in rows.groupby("y"):
        proportions = rng.dirichlet(np.full(parties, 0.3))
        owner[of_class.index] = rng.choice(parties, len(of_class), p=proportions)
    return [own for _, own in rows.groupby(owner) if len(own) >= _LEAST_ROWS]


PANEL: dict[str, tuple[Callable[[], tuple[Frame, Frame]], Callable[[Frame], list[Frame]]]] = {
    "cover": (_covertype, _natural),
    "gas": (_gas, _natural),
    "pen-3": (_pen, partial(_disjoint, 3)),
    "pen-10": (_pen, partial(_disjoint, 10)),
    "beans-7": (_beans, partial(_disjoint, 7)),
    "beans-d5": (_beans, partial(_shared, 5)),
    "letter-3": (_letter, partial(_disjoint, 3)),
    "letter-13": (_letter, partial(_disjoint, 13)),
    "letter-d8": (_letter, partial(_shared, 8)),
    "avila-4": (_avila, partial(_disjoint, 4)),
    "avila-d5": (_avila, partial(_shared, 5)),
}


# How many of a table's largest sites take part, and at most how many of their rows.
NOISY: dict[str, tuple[int, int | None]] = {
    "support2": (8, None),
    "gusto": (8, 16_000),
    "stroke_countries": (12, 16_000),
    "stroke_hospitals": (24, None),
    "diabetes130": (8, 20_000),
    "weather": (8, 20_000),
    "fars": (8, 16_000),
    "microbiome": (10, None),
}


def of_the_largest_sites(table: str, sites: int) -> Frame:
    rows = pd.read_csv(DATA / "sites" / f"{table}.csv.gz", keep_default_na=False, na_values=[""], low_memory=False)
    largest = rows["site"].value_counts().head(sites).index
    return rows[rows["site"].isin(largest)]


def by_site(table: str, sites: int, most_rows: int | None) -> tuple[list[Frame], list[Frame]]:
    """Each site's training rows, and each site's test rows."""
    rows = of_the_largest_sites(table, sites).sample(frac=1, random_state=0).iloc[:most_rows]
    train, test = rows.iloc[len(rows) // 4 :], rows.iloc[: len(rows) // 4]
    return _natural(train), [test[test["site"] == site].drop(columns="site") for site in sorted(set(train["site"]))]


def load(name: str) -> Problem:
    if name in NOISY:
        parties, tests = by_site(name, *NOISY[name])
        return parties, pd.concat(tests)
    read, divide = PANEL[name]
    train, test = read()
    return divide(train), test.drop(columns="site", errors="ignore")


def for_tuning(name: str, seed: int) -> Problem:
    """The same problem without its test rows: a fifth of each party's rows takes their place."""
    parties, rng = load(name)[0], np.random.default_rng(seed)
    marked = [(rows, rng.random(len(rows)) < 0.2) for rows in parties]
    return [rows[~aside] for rows, aside in marked], pd.concat([rows[aside] for rows, aside in marked])
