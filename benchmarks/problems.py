"""Two panels of problems: eleven from six clean public tables, and eight noisy ones with natural sites."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.images import DATA
from tests.support.sites import NOISY as NOISY
from tests.support.sites import by_site as by_site
from tests.support.sites import of_the_largest_sites as of_the_largest_sites
from tests.support.sites import one_for_each_site as one_for_each_site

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
    "cover": (_covertype, one_for_each_site),
    "gas": (_gas, one_for_each_site),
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
