"""From the spellings in a label column, or the names of folders, to classes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.names import code_key, label_key, label_number, label_spelling, tidy
from hmr_common.rows import Array
from hmr_common.settings import PartySettings, Reading

_NO_LABEL = ("", "?")
_MAY_BE_NO_LABEL = ("na", "n/a", "nan", "null", "#n/a")


@dataclass(frozen=True)
class LabelPlan:
    """How to read a label. As with `plan.Plan`, no label has a say in how another is read."""

    reading: Reading
    missing: Sequence[str] = ()  # the codes for no label
    coded: bool = False  # labels keep their zeros
    classes: Collection[str] = ()  # `NA` and the like are labels only if they are among these, or mapped

    def key(self, label: str) -> str:
        return code_key(label) if self.coded else label_key(label)

    @cached_property
    def _mapped(self) -> dict[str, str]:
        return {self.key(old): new for old, new in self.reading.labels.items()}

    @cached_property
    def _absent(self) -> set[str]:
        doubtful = set(_MAY_BE_NO_LABEL) - set(map(self.key, self.classes)) - set(self._mapped)
        return {*_NO_LABEL, *doubtful, *map(self.key, self.missing)}

    def label(self, spelling: str) -> str:
        """After the party's label map, or "" where the spelling stands for none."""
        if self.key(spelling) in self._absent:
            return ""
        return label_spelling(self.reading.labels.get(tidy(spelling), self._mapped.get(self.key(spelling), spelling)))

    def read(self, spellings: Sequence[str]) -> Array:
        return _spread({spelling: self.label(spelling) for spelling in set(spellings)}, spellings)


def _spread(by_spelling: dict[str, str], spellings: Iterable[str]) -> Array:
    return np.array([by_spelling[spelling] for spelling in spellings], object)


def guessed_labels(
    spellings: Sequence[str], settings: PartySettings, missing: Sequence[str], coded: bool, notes: list[str]
) -> Array:
    """Each row's label in an ordinary run. A class takes the spelling of its first row."""
    source, distinct = settings.data, list(dict.fromkeys(spellings))
    plan = LabelPlan(settings, missing, coded)
    # Among numbers, `NA` is a missing label. Among words it may well be one, such as North America.
    keys = {plan.key(spelling) for spelling in distinct if plan.label(spelling)}
    wider = LabelPlan(settings, missing, coded, _MAY_BE_NO_LABEL)
    doubtful = {plan.key(spelling) for spelling in distinct if wider.label(spelling)} - keys
    if doubtful and not (keys and all(label_number(key) is not None for key in keys)):
        notes.append(f"{source}: {listing(sorted(doubtful))} is kept as a class. If it means no label, use --missing")
        plan = wider
    chosen: dict[str, str] = {}
    labels = dict.fromkeys(distinct, "")
    for spelling in distinct:
        if len(label := plan.label(spelling)) > limits.LABEL_CHARACTERS:
            raise InputError(f"{source} has a label of over {limits.LABEL_CHARACTERS} characters; check --label")
        labels[spelling] = first = chosen.setdefault(plan.key(label), label)
        if first != label:
            remedy = "" if label_number(first) is None else ". If they are codes, declare the label text with --type"
            notes.append(f"{source}: the labels {first!r} and {label!r} are read as one class{remedy}")
    return _spread(labels, spellings)


def declared_labels(
    spellings: Sequence[str], settings: PartySettings, missing: Sequence[str], coded: bool, notes: list[str]
) -> Array:
    """Each row's label in a private run, or "" if it has none or the policy bars it.

    A label that `classes` declares gets that spelling. Any other keeps its own, since merging two spellings would let
    one row choose the name of a class.
    """
    plan, barred = LabelPlan(settings, missing, coded, settings.classes), barred_labels(settings)
    declared = {plan.key(label): label_spelling(label) for label in settings.classes}

    def read(spelling: str) -> str:
        label = plan.label(spelling)
        if label_key(label) in barred or len(label) > limits.LABEL_CHARACTERS:
            return ""
        return declared.get(plan.key(label), label)

    labels = {spelling: read(spelling) for spelling in set(spellings)}
    if unseen := barred - set(map(label_key, [*labels, *settings.classes, *settings.labels.values()])):
        notes.append(f"`never_classes` names {listing(sorted(unseen))}, which {settings.data} lacks; is it misspelt?")
    return _spread(labels, spellings)


def barred_labels(settings: PartySettings) -> set[str]:
    """The keys of the classes that the policy keeps home, under either of their labels."""
    barred = set(map(label_key, settings.policy.never_classes))
    return barred | {label_key(new) for old, new in settings.labels.items() if label_key(old) in barred}


def check_labels(labels: Array, source: str) -> None:
    classes = set(labels)
    if not classes:
        raise InputError(f"{source} has no labelled rows")
    if len(classes) > limits.CLASSES:
        raise InputError(f"{source} has {len(classes):,} classes, and the limit is {limits.CLASSES:,}; check --label")
    if len(labels) > limits.ROWS:
        raise InputError(f"{source} has over {limits.ROWS:,} rows, which is the limit for one party")
