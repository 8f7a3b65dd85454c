"""What every learner is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import Graph
from hmr_common.kinds.base import InputKind, View
from hmr_common.kinds.catalogue import kind_of
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings


@dataclass(frozen=True)
class Given:
    """The party's training rows twice: as HMR read them, and as its owner has them. See `own_frame`."""

    rows: Rows
    frame: Any

    def __getitem__(self, indices: Array) -> "Given":
        return Given(self.rows[indices], self.frame.iloc[indices])


@dataclass(frozen=True)
class Setup:
    """`classes` are the party's own. Targets count through them, and the next number is the reserved class."""

    schema: Schema
    classes: tuple[str, ...]
    settings: PartySettings
    layout: tuple[str, ...] = ()  # the party's own names for its columns, in file order
    held_back_texts: frozenset[str] = frozenset()  # a model that came trained may name these too
    shareable: Rows | None = None  # the own rows that a published statistic may rest on, if not all
    given: Given | None = None  # for a user's model of a table
    cases: Array | None = None  # a number for each own row, which its copies and its group share
    joint_axes: int = 0  # of a network's features, that it offers to a joint model
    originals: Callable[[Array], Rows] | None = None  # reads some own images again, at their own size

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint is given the party's setup again when it is loaded, so it need not hold rows."""
        rows = dict.fromkeys(("shareable", "given", "cases", "originals"))
        return vars(self) | rows | {"held_back_texts": frozenset()}

    def shareable_among(self, own: Rows) -> Rows:
        return own if self.shareable is None else self.shareable

    @property
    def reserved(self) -> int:
        return len(self.classes)

    @property
    def kind(self) -> InputKind:
        return kind_of(self.schema)

    def flat_view(self, own: Rows) -> View:
        return self.kind.flat_view(own, self.shareable_among(own), self.settings.policy)

    def network_view(self, own: Rows) -> View:
        return self.kind.network_view(own, self.shareable_among(own), self.settings.policy)

    def options(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := set(self.settings.options) - set(defaults):
            raise InputError(f"the model has no option {listing(unknown)}; it has {listing(defaults) or 'none'}")
        return {**defaults, **self.settings.options}


@dataclass(frozen=True)
class Correction:
    """A new example in the paper's terms: i+ raises `target`, and i- lowers `wrong`. None: not this party's role."""

    row: Rows
    target: int | None
    wrong: int | None


@dataclass(frozen=True)
class Lesson:
    """The party's rows followed by every example so far, and the steps for the new ones."""

    data: Labelled
    own: int
    steps: Sequence[Correction]
    emphasis: Array | int = 0  # extra copies of each own row

    def repeated(self, classes: int) -> Labelled:
        """Among thousands of rows a single one moves nothing, so each example stands for a few."""
        copies = np.ones(len(self.data), int)
        copies[: self.own] += self.emphasis
        copies[self.own :] = np.clip(self.own // (25 * classes), 3, 20)
        return self.data[np.repeat(np.arange(len(copies)), copies)]


class CannotExport(Exception):
    """The model has no ONNX form, so a stand-in is published."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


def rare_categories(columns: Sequence[str], subject: str = "") -> CannotExport:
    """The message names the columns, and never the categories."""
    remedy = (
        "merge the categories that have fewer rows than the policy's `min_category_rows`, "
        "as OneHotEncoder's `min_frequency` does"
    )
    where = f" of {listing(columns)}" if any(columns) else ""
    return CannotExport(f"{subject} names rare categories{where}".strip(), remedy)


class Learner(ABC):
    """A party's own model while it can still learn. What `emit` adds to a graph gives the same as `scores`.

    Checkpoints are pickles of these. So attributes keep their names, and a class that moves is mapped in `upgrade`.
    """

    name: str
    view: View
    model: Any = None
    supplied = False  # by the user, so not known to be safe to publish as it is
    pretrained = False
    is_presumed_trained = False  # only its weights suggest that it came trained
    online = False
    costly = False  # to calibrate
    emphasis: Array | int = 0  # what free repairs have added to the own rows' weights
    notes: Sequence[str] = ()  # for its owner, on how it was taken

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def train(self, own: Labelled, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def scores(self, rows: Rows) -> Array:
        """A column for each own class. The reserved class is left out, with no renormalising."""

    @abstractmethod
    def emit(self, graph: Graph) -> tuple[str, str | None]:
        """Add the nodes that compute `scores`, and `features` if the model has any."""

    @property
    def changes_only_weights(self) -> bool:
        """Whether calibrating it is gradient descent and nothing else, so that no row can be copied into it."""
        return False

    @property
    def output_classes(self) -> Array:
        """The own class that each of the model's outputs stands for."""
        return np.arange(self.setup.reserved)

    def rows_to_calibrate_on(self, rows: int) -> int:
        """How many of that many own rows it wants beside the examples."""
        return rows

    def comes_trained(self, own: Labelled, rng: np.random.Generator) -> bool:
        """Asked before `train`."""
        return self.pretrained

    def scores_as_given(self, given: Given) -> Array:
        """What the model says of the rows as its owner has them. Only a model that reads raw columns can differ."""
        return self.scores(given.rows)

    def left_out_together(self, cases: Array) -> list[tuple[Array, float]]:
        """For each part of `out_of_bag`'s scores: a key for the rows that are left out at once, and its weight."""
        return [(cases, 1.0)]

    def out_of_bag(self, own: Labelled, indices: Array, cases: Array) -> Array | None:
        """Scores for some of the rows that it was trained on, as if it had not seen them, where it can tell.

        `cases` numbers the rows that it was trained on, and gives copies of a row the same number.
        """
        return None

    def retrained(self, data: Labelled, weights: Array, rng: np.random.Generator) -> "Learner | None":
        """A copy trained on its own rows followed by others, if that is quick, and `out_of_bag` can still judge it."""
        return None

    def features(self, rows: Rows) -> Array | None:
        """What the model has learnt to see in an image."""
        return None


def seed_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def gather_classes(targets: Sequence[int] | Array, classes: int) -> Array:
    """The 0/1 matrix that takes a model's columns to the own classes. Targets beyond them are dropped."""
    return np.asarray(np.asarray(targets)[:, None] == np.arange(classes), np.float32)
