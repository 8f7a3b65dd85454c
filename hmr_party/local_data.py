"""A party's rows in the agreed schema, less the share that it holds back."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmr_common.data.dataset import Dataset
from hmr_common.records import digest
from hmr_common.rows import Array, Labelled
from hmr_common.schema import Schema


def derive_rng(*keys: object) -> np.random.Generator:
    """The same keys give the same randomness, in any process."""
    return np.random.default_rng(int(digest(repr(keys).encode()), 16))


def hold_back(y: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask with that share of each class. At least one row of each class stays for training."""
    held = np.zeros(len(y), bool)
    order = rng.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(y[order])) + 1):
        held[rows[: min(int(share * len(rows) + rng.random()), len(rows) - 1)]] = True
    return held


@dataclass(frozen=True)
class LocalData:
    """`y` counts through the schema's classes. `sources` and `consent` go with the training rows."""

    training: Labelled
    held_back: Labelled
    sources: Array
    consent: Array
    classes: tuple[str, ...]
    targets: Array  # for each of the schema's classes, its place among the own ones, or the reserved class

    @staticmethod
    def of(
        dataset: Dataset, schema: Schema, classes: Iterable[str], share: float, rng: np.random.Generator
    ) -> "LocalData":
        numbers = {label: schema.class_index(label) for label in classes}
        data = Labelled(dataset.rows(schema), np.array([numbers[label] for label in dataset.labels]))
        held = hold_back(data.y, share, rng)
        known = sorted(set(numbers.values()))
        targets = np.full(len(schema.classes), len(known))
        targets[known] = np.arange(len(known))
        training = data[~held] if held.any() else data
        own = tuple(schema.classes[number] for number in known)
        return LocalData(training, data[held], dataset.sources[~held], dataset.consent[~held], own, targets)

    @cached_property
    def fingerprint(self) -> str:
        both = (self.training, self.held_back)
        return digest(b"".join(data.rows.fingerprint().encode() + data.y.tobytes() for data in both))

    @property
    def own(self) -> Labelled:
        """The training rows, as a learner takes them."""
        return self.for_learner(self.training)

    def for_learner(self, data: Labelled) -> Labelled:
        """A class that this party does not know is filed under the reserved class."""
        return Labelled(data.rows, self.targets[data.y])
