"""From a file's own column names and units to those that the parties share: the settings `rename` and `scale`."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from hmr_common.data.readers import columns
from hmr_common.errors import InputError
from hmr_common.names import column_key, tidy
from hmr_common.settings import EVERY_COLUMN, ColumnType, PartySettings, Reading

T = TypeVar("T")
R = TypeVar("R", bound=Reading)


class Conversion:
    """One file's columns. A setting may call a column by either name; where a name is both, it means the file's.

    Top-level settings speak for several files, so a file that already has a column's new name needs no renaming.
    """

    def __init__(self, reading: Reading, own: Sequence[str], source: str) -> None:
        self._source = source
        renamed = {column_key(old): tidy(new) for old, new in reading.rename.items()}
        self.names = [name and renamed.get(column_key(name), name) for name in own]
        columns.require_distinct(self.names, f"after `rename`, {source}")
        known = [*self.names, *reading.lacks]
        known_keys = columns.places_of(known)
        elsewhere = {key for key, new in renamed.items() if column_key(new) in known_keys}
        columns.require([old for old in reading.rename if column_key(old) not in elsewhere], own, source, "`rename`")
        self._new = renamed | {column_key(old): new for old, new in zip(own, self.names, strict=True) if old}
        # A factor under another file's name for the column is about that file's units.
        foreign = elsewhere - set(map(column_key, [*own, *known]))
        scale = self._by_new_name({c: f for c, f in reading.scale.items() if column_key(c) not in foreign}, "scale")
        columns.require(scale, known, source, "`scale`")
        self.factors = {column_key(name): factor for name, factor in scale.items()}

    def new_name(self, name: str) -> str:
        return self._new.get(column_key(name), name)

    def _by_new_name(self, values: Mapping[str, T], setting: str) -> dict[str, T]:
        stated: dict[str, T] = {}
        for name, value in values.items():
            if stated.setdefault(column_key(self.new_name(name)), value) != value:
                raise InputError(f"{self._source}: `{setting}` has two values for {self.new_name(name)!r}; keep one")
        return {self.new_name(name): value for name, value in values.items()}

    def reading(self, reading: R) -> R:
        """The same settings, with each column under its new name."""
        missing: dict[str, tuple[str, ...]] = {}
        for column, codes in reading.missing.items():
            name = column if column == EVERY_COLUMN else self.new_name(column)
            missing[name] = (*missing.get(name, ()), *codes)
        return reading.but(
            types=self._by_new_name(reading.types, "types"),
            missing=missing,
            recode=self._by_new_name(reading.recode, "recode"),
            ignore=tuple(map(self.new_name, reading.ignore)),
            key=reading.key and self.new_name(reading.key),
            lacks=tuple(map(self.new_name, reading.lacks)),
        )

    def settings(self, settings: PartySettings) -> PartySettings:
        """Likewise. `withhold` takes no chances: a name that could mean two columns withholds both."""
        policy = settings.policy
        also = [name for name in policy.withhold if columns.find(name, self.names) is not None]
        policy = policy.but(
            withhold=(*map(self.new_name, policy.withhold), *also),
            not_identifiers=tuple(map(self.new_name, policy.not_identifiers)),
            consent_column=policy.consent_column and self.new_name(policy.consent_column),
        )
        return self.reading(settings).but(
            bounds=self._by_new_name(settings.bounds, "bounds"),
            categories=self._by_new_name(settings.categories, "categories"),
            group=settings.group and self.new_name(settings.group),
            time=settings.time and self.new_name(settings.time),
            policy=policy,
        )

    def factor(self, name: str, kind: ColumnType) -> float | None:
        """What brings the column of that new name to the shared units, if `scale` names it."""
        factor = self.factors.get(column_key(name))
        if factor is not None and kind not in ("number", "duration"):
            raise InputError(f"{self._source}: `scale` names {name!r}, which is read as {kind} and not as numbers")
        return factor
