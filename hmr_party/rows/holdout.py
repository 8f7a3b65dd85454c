"""Which rows a party holds back, and which fold each training row is in."""

import base64

import numpy as np

from hmr_common.kinds.base import InputKind
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import Record, digest
from hmr_common.rows import Array, Rows, scrambled

FOLDS = 5
# Identical rows are separate cases, and not copies of one, if chance would give that many or if they are this common.
_LIKELY_TWINS = 0.1
_MOST_COPIES = 20


def case_keys(kind: InputKind, rows: Rows, keys: Array | None = None, labels: Array | int = 0) -> Array:
    """A key for each row, which its copies share. A copy on each side of a split would make memory look like skill.

    In a table of a few categories, identical rows are different cases, and new cases will repeat them too. They get
    different keys.
    """
    keys = kind.row_keys(rows) if keys is None else keys
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        return keys
    copies = sizes[group]
    separate = (copies > _MOST_COPIES) | (kind.chance_twins(rows, copies) > _LIKELY_TWINS)
    # Numbered within each label, whose hash is in `labels`, so that the order of the rows does not matter.
    own = scrambled(keys) + labels
    return np.asarray(np.where(separate, own + rank_within(own).astype(np.uint64), keys))


def rank_within(groups: Array) -> Array:
    """How many earlier rows are in each row's group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def lots(keys: Array, salt: int) -> Array:
    """A number in [0, 1) for each key. It does not depend on the other rows, or on their order."""
    return np.asarray((scrambled(scrambled(keys) + np.uint64(salt)) >> 11) / 2.0**53)


def drawn(keys: Array, run: RunSettings) -> Array:
    """Whether each row's lot is to be held back."""
    return np.asarray(lots(keys, run.seed) < run.holdout)


def together(keys: Array, groups: Array | None) -> Array:
    """A key for each row, shared by the rows that must stay on one side of any split. See `Dataset.groups`."""
    return keys if groups is None else np.where(groups != 0, groups, keys)


def effective_groups(groups: Array) -> int:
    """How many groups of equal size would give a mean as certain, if a group's rows fare alike (Kish's formula)."""
    sizes = np.unique(groups, return_counts=True)[1]
    return round(float(sizes.sum() ** 2 / (sizes**2).sum()))


def keep_every_class(held: Array, y: Array, groups: Array | None = None) -> Array:
    """A class that would have no training row is not held back at all, and nor are the groups of its rows."""
    bare = ~np.isin(y, y[~held])
    return np.asarray(held & ~(bare if groups is None else np.isin(groups, groups[bare])))


def hold_back(y: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask with that share of each class. At least one row of each class stays for training."""
    held = np.zeros(len(y), bool)
    order = rng.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(y[order])) + 1):
        held[rows[: min(int(share * len(rows) + rng.random()), len(rows) - 1)]] = True
    return held


class Split(Record):
    """Which rows were on each side, by their content. Each side is a sorted array of 64-bit keys, in base64."""

    held: str
    training: str
    content: str  # a digest of the training rows with their labels and consent, in any order

    @staticmethod
    def of(keys: Array, held: Array, marks: Array) -> "Split":
        """`marks` hash whatever else the party's base depends on in each row."""
        sides = (base64.b64encode(np.unique(keys[side]).astype("<u8").tobytes()).decode() for side in (held, ~held))
        content = np.sort(scrambled(keys[~held]) + marks[~held]).astype("<u8")
        return Split(held=next(sides), training=next(sides), content=digest(content.tobytes()))

    def has_trained_on(self, keys: Array) -> Array:
        return np.isin(keys, np.frombuffer(base64.b64decode(self.training), "<u8"))

    def kept_for(self, keys: Array, held: Array) -> tuple[Array, Array]:
        """`held`, except that a row which was on one side only stays there; and which rows were held back."""
        was_held = np.isin(keys, np.frombuffer(base64.b64decode(self.held), "<u8"))
        was_trained = self.has_trained_on(keys)
        return np.where(was_held != was_trained, was_held, held), was_held & ~was_trained
