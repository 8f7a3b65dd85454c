"""A party's rows in the agreed schema, less the share that it holds back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hmr_common.data.dataset import Dataset, Times
from hmr_common.errors import InputError, listing
from hmr_common.kinds.catalogue import kind_of
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import digest
from hmr_common.rows import Array, Labelled, Rows, key_of
from hmr_common.schema import Profile, Schema
from hmr_common.settings import Policy
from hmr_party.rows import holdout, times
from hmr_party.rows.groups import Grouping


def derive_rng(*keys: object) -> np.random.Generator:
    """The same keys give the same randomness, in any process."""
    return np.random.default_rng(int(digest(repr(keys).encode()), 16))


def _without_scarce_columns(rows: Rows, schema: Schema, policy: Policy) -> Rows:
    if len(rows) < policy.min_summary_rows:  # a party that is tiny as a whole would be left with nothing
        return rows
    return kind_of(schema).without_scarce_columns(rows, policy.min_summary_rows)


def _label_keys(labels: Array, schema: Schema) -> Array:
    keys = {label: key_of(schema.class_key(label).encode()) for label in set(labels)}
    return np.array([keys[label] for label in labels], np.uint64)


def _as_before(earlier: holdout.Split, keys: Array, held: Array, labels: Array, groups: Array | None) -> Array:
    """In an update, rows stay on their side, and a new row joins its group.

    Only a new row trains because its class has no other.
    """
    may_be_held, must_stay = earlier.kept_for(keys, np.ones(len(keys), bool))
    must_train = ~may_be_held
    if groups is not None:
        must_train, must_stay = np.isin(groups, groups[must_train]), np.isin(groups, groups[must_stay])
    if (must_train & must_stay).any():
        raise InputError(
            "rows of one --group were on both sides of the last run's split, and an update moves no row. Use --new-run"
        )
    held = (held | must_stay) & ~must_train
    held = holdout.keep_every_class(held, np.unique(labels, return_inverse=True)[1], groups) | must_stay
    if bare := sorted(set(labels) - set(labels[~held])):
        raise InputError(
            f"every remaining row of class {listing(bare)} was held back, and those never train. "
            "Add rows of that class, or remove the rest of it"
        )
    return np.asarray(held)


def _latest(when: Array, together: Array, share: float, keys: Array, earlier: holdout.Split | None) -> Array:
    """In an update, rows that were held back train once there are newer ones. None that has trained is held back."""
    held = times.latest(when, together, share)
    if earlier:
        held &= ~np.isin(together, together[earlier.has_trained_on(keys)])
    return held


@dataclass(frozen=True)
class LocalData:
    """`y` counts through the schema's classes. `sources`, `consent` and both kinds of key go with the training rows."""

    training: Labelled
    held_back: Labelled
    sources: Array
    consent: Array
    keys: Array  # of each row's case; see `holdout.case_keys`
    together: Array  # the same, except that the rows of a group share one; every split goes by these
    classes: tuple[str, ...]
    targets: Array  # for each of the schema's classes, its place among the own ones, or the reserved class
    by_content: bool
    held_back_groups: int | None  # with `group`; see `holdout.effective_groups`
    split: holdout.Split
    unemptied: Rows | None  # the training rows with their scarce columns, if there are any
    is_unique: Array  # no other row has the same content
    held_back_keys: Array  # as `together`, `sources`, `consent` and `unemptied` are for the training rows
    held_back_sources: Array
    held_back_consent: Array
    held_back_unemptied: Rows
    held_back_times: Times | None
    left_out: Mapping[str, Array]  # as `Dataset.left_out`, for the training rows
    unique_contents: Array  # hashes of the training rows that have no copy

    @staticmethod
    def of(
        dataset: Dataset,
        schema: Schema,
        profile: Profile,
        run: RunSettings,
        policy: Policy,
        by_content: bool = True,
        earlier: holdout.Split | None = None,
        grouping: Grouping | None = None,
    ) -> "LocalData":
        """A stored run keeps the way that it was split, which may be by a row's place and not `by_content`.

        Without a `grouping`, every value of `group` is a group, and lots alone decide.
        """
        numbers = {label: schema.class_index(label) for label in profile.classes}
        rows, contents = dataset.rows(schema), dataset.content_keys(schema)
        whole = rows
        as_read = kind_of(schema).row_keys(rows) if contents is None else contents
        if by_content:
            rows = _without_scarce_columns(rows, schema, policy)
        is_whole = all(rows.inputs[name] is whole.inputs[name] for name in rows.inputs)
        data = Labelled(rows, np.array([numbers[label] for label in dataset.labels]))
        hashed = _label_keys(dataset.labels, schema)
        known_keys = as_read if is_whole else contents
        keys = holdout.case_keys(kind_of(schema), data.rows, known_keys, hashed)
        named = grouping.without_placeholders(dataset.groups) if grouping else dataset.groups
        together = holdout.together(keys, named)
        groups = None if named is None else together
        drawn = holdout.drawn(together, run)
        if grouping and not (earlier or dataset.times):
            drawn = grouping.held_back(together, run.holdout, run.seed)
        if not by_content:
            held = holdout.hold_back(data.y, run.holdout, derive_rng(run.seed, profile.party, "hold back"))
        elif dataset.times:
            held = _latest(dataset.times.values, together, run.holdout, as_read, earlier)
            held = holdout.keep_every_class(held, data.y, groups)
        elif earlier:
            held = _as_before(earlier, as_read, drawn, dataset.labels, groups)
        else:
            held = holdout.keep_every_class(drawn, data.y, groups)
        if grouping:
            grouping.note_share(held, run.holdout, is_update=earlier is not None)
        _, group, copies = np.unique(as_read, return_inverse=True, return_counts=True)
        known = sorted(set(numbers.values()))
        targets = np.full(len(schema.classes), len(known))
        targets[known] = np.arange(len(known))
        return LocalData(
            training=data[~held] if held.any() else data,
            held_back=data[held],
            sources=dataset.sources[~held],
            consent=dataset.consent[~held],
            keys=keys[~held],
            together=together[~held],
            classes=tuple(schema.classes[number] for number in known),
            targets=targets,
            by_content=by_content,
            held_back_groups=holdout.effective_groups(groups[held]) if groups is not None and held.any() else None,
            split=holdout.Split.of(as_read, held, hashed + dataset.consent),
            unemptied=None if is_whole else whole[~held],
            is_unique=(copies[group] == 1)[~held],
            held_back_keys=together[held],
            held_back_sources=dataset.sources[held],
            held_back_consent=dataset.consent[held],
            held_back_unemptied=whole[held],
            held_back_times=dataset.times and replace(dataset.times, values=dataset.times.values[held]),
            left_out={name: values[~held] for name, values in dataset.left_out.items()},
            unique_contents=as_read[~held & (copies[group] == 1)],
        )

    @cached_property
    def secret(self) -> str:
        """A digest of the training rows, which only someone who has every one of them can work out."""
        return digest(np.sort(self.keys).tobytes())

    @cached_property
    def fingerprint(self) -> str:
        both = (self.training, self.held_back)
        return digest(b"".join(data.rows.fingerprint().encode() + data.y.tobytes() for data in both))

    @property
    def has_groups(self) -> bool:
        return not np.array_equal(self.together, self.keys)

    @property
    def held_back_texts(self) -> frozenset[str]:
        return frozenset(self.held_back.rows.texts())

    @property
    def own(self) -> Labelled:
        """The training rows, as a learner takes them."""
        return self.for_learner(self.training)

    def for_learner(self, data: Labelled) -> Labelled:
        """A class that this party does not know is filed under the reserved class."""
        return Labelled(data.rows, self.targets[data.y])
