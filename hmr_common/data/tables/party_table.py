"""A party's table as it is opened for any kind of run: its columns under their shared names, and what each is for."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common import limits
from hmr_common.data.cells.identifiers import repeated_share
from hmr_common.data.cells.rules import Arrow, as_text, for_each_row, is_duration
from hmr_common.data.dataset import group_keys, row_names
from hmr_common.data.readers import columns
from hmr_common.data.readers.opening import note_unused
from hmr_common.data.readers.sheets import Wanted
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.data.tables.conversion import Conversion
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, label_key
from hmr_common.rows import Array
from hmr_common.settings import EVERY_COLUMN, PartySettings

_CONSENT = {"1", "y", "yes", "true", "t"}
_NO_CONSENT = {"0", "n", "no", "false", "f", ""}


def _named_by(settings: PartySettings) -> list[str]:
    """The file's own names for every column that the settings mention, and that it is not said to lack."""
    policy = settings.policy
    label = columns.expected_names(settings)[:1]
    named = [*settings.bounds, *settings.categories, *settings.types, *settings.recode, *settings.scale]
    named += [*settings.rename, *policy.withhold, policy.consent_column or "", settings.group or "", *settings.missing]
    named += [settings.key or "", settings.time or ""]
    return [columns.spellings(name, settings)[-1] for name in (*label, *named) if name and name != EVERY_COLUMN]


class PartyTable:
    """`settings` call each column by its shared name. See `Opening` for `plainly`.

    `numbers` are the keys of columns that a schema takes for numbers, whatever the file says.
    """

    def __init__(
        self, given: PartySettings, notes: list[str], plainly: bool = False, numbers: Collection[str] = ()
    ) -> None:
        path = given.data
        if isinstance(path, Path) and path.is_file() and path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is over {limits.TABLE_BYTES // limits.MB} MB, the limit for one party")
        sheet = open_sheet(path, given, _named_by(given) if plainly else columns.expected_names(given), notes, plainly)
        note_unused(given, ("image_size", "pixel_range"), f"{path} is a table", notes)
        self.source, self.semicolons, self.typed, self._notes = sheet.source, sheet.semicolons, sheet.typed, notes
        self.own_names, label = columns.training_names(sheet, given, notes)
        self.conversion = Conversion(given, self.own_names, sheet.source)
        self.names, self.settings = self.conversion.names, self.conversion.settings(given)
        self.label, self._places = self.names[label], columns.places_of(self.names)
        self.lacked = list({column_key(name): name for name in self.settings.lacks if not self.has(name)}.values())
        self.types = columns.by_key(self.settings.types)
        self.recode = columns.by_key(self.settings.recode)
        self.withheld = self._checked_withheld()
        wanted = self._wanted(plainly)
        wanted |= {key: replace(wanted.get(key, Wanted()), number=True, durations=False) for key in numbers}
        by_place = {self._places[key]: each for key, each in wanted.items() if key in self._places}
        self._chunks = sheet.giving(by_place).all_chunks()
        self.lines = np.concatenate([np.zeros(0, int), *(chunk.lines for chunk in self._chunks)])
        self.row_word, self._order = sheet.row_word, None
        if key := self.settings.key:
            self._name_rows_by(key, plainly, is_ordered=isinstance(path, Path))
        elif not isinstance(path, Path):
            notes.append(
                f"{path} has no `key`, so reviews and the audit name rows by their place in the result. "
                "A run resumes only if the query has an ORDER BY"
            )

    def _name_rows_by(self, key: str, plainly: bool, is_ordered: bool) -> None:
        """A database gives its rows in any order, so they are put in the key's. Then one content gives one model."""
        if not is_ordered and len(self.lines):
            cells = self.cells(key)
            self._order = pc.sort_indices(cells if cells.null_count < len(cells) else self.lines)
        self.lines, self.row_word = row_names(self.cells(key)), key
        coded = pa.array(self.lines).dictionary_encode()
        if self.lines.dtype == object and (gaps := int((self.lines == "").sum())):
            fault = f"is missing in {gaps:,} row(s)"
        elif len(coded.dictionary) < len(coded):
            fault = f"has {coded.dictionary[np.bincount(coded.indices).argmax()].as_py()!r} in several rows"
        else:
            return
        text = f"{self.source}: the key {key!r} {fault}. Each row needs its own; for a person's rows, see --group"
        if not plainly:
            raise InputError(text)
        self._notes.append(text)

    def has(self, name: str) -> bool:
        return column_key(name) in self._places

    def _checked_withheld(self) -> set[str]:
        """The keys of the columns that are not learned from. A misspelt name in a policy must fail loudly."""
        settings, policy, known = self.settings, self.settings.policy, [*self.names, *self.lacked]
        columns.require(policy.withhold, known, self.source, "`withhold`")
        for setting in ("types", "recode", "missing"):
            columns.require(set(getattr(settings, setting)) - {EVERY_COLUMN}, known, self.source, f"`{setting}`")
        special = {"`consent_column`": policy.consent_column, "--group": settings.group, "`key`": settings.key}
        special["--time"] = settings.time
        for setting, name in special.items():
            columns.require([name] if name else [], self.names, self.source, setting)
        withheld = {column_key(name) for name in (*settings.ignore, *policy.withhold, *special.values()) if name}
        key = column_key(self.label)
        for setting, wanted in (("--group", "identifiers"), ("`key`", "identifiers"), ("--time", "dates")):
            if key == column_key(special[setting] or ""):
                raise InputError(f"{self.source}: {setting} names the label, {self.label!r}; name a column of {wanted}")
        if key in withheld:
            raise InputError(f"{self.source}: {self.label!r} is withheld, so it cannot be the label; see --label")
        if key in self.conversion.factors or key in self.recode:
            setting = "recode" if key in self.recode else "scale"
            raise InputError(f"{self.source}: `{setting}` names the label, {self.label!r}; use `labels` or --relabel")
        return withheld

    def _wanted(self, plainly: bool) -> dict[str, Wanted]:
        """By column key. Where no row has a say, codes or value labels are chosen to suit what is declared."""
        settings = self.settings
        wanted: dict[str, Wanted] = {}
        if plainly:
            wanted |= dict.fromkeys(map(column_key, settings.bounds), Wanted(True, False, durations=True))
        wanted |= {key: Wanted.as_type(kind) for key, kind in self.types.items()}
        if plainly:
            for key, categories in columns.by_key(settings.categories).items():
                wanted[key] = Wanted(words=[*categories, *self.recode.get(key, ())])
            if settings.classes:
                wanted.setdefault(column_key(self.label), Wanted(words=[*settings.classes, *settings.labels]))
        return wanted

    def cells(self, name: str) -> Arrow:
        """A column that the file lacks is empty."""
        if not self.has(name) or not self._chunks:
            return pa.array([""] * len(self.lines), pa.string())
        cells = pa.concat_arrays([chunk.columns[self._places[column_key(name)]] for chunk in self._chunks])
        return cells if self._order is None else cells.take(self._order)

    def stores_durations(self, name: str) -> bool:
        """Whether the file's own description says so. The types of a query's result depend on its rows."""
        return self.typed and isinstance(self.settings.data, Path) and is_duration(self.cells(name))

    def value_labels(self, name: str) -> bool | None:
        """Whether the cells are value labels, if the file has any for that column."""
        return self._chunks[0].value_labels.get(self._places.get(column_key(name), -1)) if self._chunks else None

    @property
    def coded_labels(self) -> bool:
        return self.types.get(column_key(self.label)) == "text"

    def label_cells(self) -> tuple[list[str], list[str]]:
        """Each row's label as it is written, and the codes that stand for none."""
        coded = as_text(self.cells(self.label)).dictionary_encode()
        spellings = for_each_row(np.array(coded.dictionary.to_pylist(), object), coded).tolist()
        return spellings, columns.missing_codes(self.label, self.settings, general=False)

    def consent(self, may_refuse: bool = True) -> Array:
        """A private run may not refuse a file for what its rows hold."""
        if not (name := self.settings.policy.consent_column):
            return np.ones(len(self.lines), bool)
        coded = as_text(self.cells(name)).dictionary_encode()
        answers = [label_key(answer) for answer in coded.dictionary.to_pylist()]
        if may_refuse and {"1", "2"} <= set(answers) and "0" not in answers:
            raise InputError(
                f"{self.source}: column {name!r} codes consent as 1 and 2, and either could mean yes. "
                "Write yes and no in their place"
            )
        if unclear := set(answers) - _CONSENT - _NO_CONSENT:
            self._notes.append(f"{self.source}: {listing(sorted(unclear))} is taken as no consent")
        return for_each_row(np.array([answer in _CONSENT for answer in answers], bool), coded)

    def groups(self, identifiers: Collection[str] = ()) -> Array | None:
        """See `Dataset.groups`. Without `group`, note a column that might be one. `identifiers` are known to be."""
        if name := self.settings.group:
            return group_keys(self.cells(name), columns.missing_codes(name, self.settings), self.source, self._notes)
        for name in (name for name in self.names if name and name != self.label):
            if share := repeated_share(name, self.cells, name in identifiers):
                self._notes.append(
                    f"{self.source}: column {name!r} looks like an identifier, and {share:.0%} of the rows share their "
                    f"value with another. If such rows are of one person or thing, give --group '{name}'. Without it "
                    "they lie on both sides of the split, and the accuracy on held-back rows may be far too high"
                )
                break
        return None
