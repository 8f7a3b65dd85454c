"""Settling, from a party's own rows, what each column is and what the party tells its peers of it."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells import doubts, rough
from hmr_common.data.cells.booleans import DIGITS, guess_booleans
from hmr_common.data.cells.guessing import Guesser, guess_type
from hmr_common.data.cells.identifiers import identifier_reason
from hmr_common.data.cells.misfits import Misfits
from hmr_common.data.cells.plan import Plan, plan_for
from hmr_common.data.cells.rules import WORDS, Arrow, as_text, count, distinct_cells, recoded, without_missing
from hmr_common.data.cells.units import percent_signs
from hmr_common.data.dataset import Times, most_categories
from hmr_common.data.readers import columns
from hmr_common.data.tables.party_table import PartyTable
from hmr_common.errors import InputError
from hmr_common.names import column_key
from hmr_common.rows import Array
from hmr_common.schema import Column, ColumnProfile, Notation
from hmr_common.settings import ColumnType


@dataclass(frozen=True)
class ReadColumn:
    """`values` are what `plan` gave. A column that is withheld, empty or holds codes has neither."""

    profile: ColumnProfile
    plan: Plan | None = None
    values: Array | None = None
    unit: str = ""  # as found, even where `scale` converts it


def _present(values: Array) -> Array:
    return np.asarray(values[values != ""] if values.dtype == object else values[~np.isnan(values)])


class Profiler:
    """`kept` marks the table's rows that are used, and `shareable` those of them that the policy lets leave."""

    def __init__(self, table: PartyTable, kept: Array, shareable: Array, notes: list[str]) -> None:
        self._table, self._kept, self._shareable, self._notes = table, kept, shareable, notes
        self._settings, self._policy, self._lines = table.settings, table.settings.policy, table.lines[kept]
        self._bounds = columns.by_key(self._settings.bounds)
        self._own_names = dict(zip(table.names, table.own_names, strict=True))
        self._misfits = Misfits(table.source, notes, row_word=table.row_word)
        self._guesser = Guesser(self._settings, self._misfits, table.semicolons)
        self.identifiers: list[str] = []

    def read_all(self) -> list[ReadColumn]:
        """The file's columns but the label, and then those that it lacks."""
        table = self._table
        names = [name for name in table.names if name and name != table.label]
        used = {name: self._cells(name) for name in names if column_key(name) not in table.withheld}
        self._guesser.study({name: recoded(given, self._recode(name)) for name, given in used.items()})
        read = []
        for name in (*names, *table.lacked):
            if column_key(name) in table.withheld:
                read.append(ReadColumn(ColumnProfile(name=name, type="withheld")))
            else:
                read.append(self._read(name, used.pop(name)) if name in used else ReadColumn(self._begin(name)))
        return [replace(each, profile=each.profile.but(vouched=self._vouches_for(each.profile))) for each in read]

    def times(self, name: str) -> Times:
        """From the column that `time` names."""
        profile, given = self._begin(name), self._cells(name)
        self._guesser.study({name: given})
        stored = given if profile.declared else self._guesser.as_stored(name, given, profile.missing)
        kind = self._type(profile, stored)
        if kind not in ("date", "number", "duration"):
            raise InputError(
                f"{self._table.source}: --time needs a column of dates or numbers, and {name!r} is "
                f"{'read as text' if kind else 'empty'}. If it holds dates, --type '{name}=date' shows which do not fit"
            )
        values = self._by_plan(profile, kind, stored).values
        assert values is not None
        if len(np.unique(_present(values))) < 2:
            raise InputError(f"{self._table.source}: --time {name!r} has only one value, so no rows are the latest")
        if gaps := int(np.isnan(values).sum()):
            self._note(name, f"{gaps:,} row(s) have no time, so they count as the earliest, and are trained on")
        return Times(values.astype(float), kind == "date")

    def _cells(self, name: str) -> Arrow:
        given = self._table.cells(name)
        return given if len(self._lines) == len(given) else given.filter(self._kept)

    def _recode(self, name: str) -> dict[str, str]:
        return self._table.recode.get(column_key(name), {})

    def _note(self, name: str, *remarks: str | None) -> None:
        self._notes += [f"{self._table.source}, column {name!r}: {remark}" for remark in remarks if remark]

    def _begin(self, name: str) -> ColumnProfile:
        """What the settings say."""
        return ColumnProfile(
            name=name,
            type="empty",
            missing=tuple(columns.missing_codes(name, self._settings)),
            bounds=self._bounds.get(column_key(name), ()),
            declared=column_key(name) in self._table.types,
            recode=self._recode(name),
        )

    def _type(self, profile: ColumnProfile, written: Arrow) -> ColumnType | None:
        declared = self._table.types.get(column_key(profile.name))
        if declared == "number" and self._table.stores_durations(profile.name):
            return "duration"
        if declared:
            return declared
        kind = guess_type(written, profile.missing)
        if kind in (None, "text") and pa.types.is_string(written.type):
            self._note(profile.name, doubts.about_words(profile.name, as_text(pc.unique(written)), profile.missing))
        return kind

    def _with_signs(self, profile: ColumnProfile, kind: ColumnType, written: Arrow) -> ColumnProfile:
        """Say whether the column holds true and false, and whether it holds percentages."""
        if kind == "text":
            return profile.but(booleans=guess_booleans(written, profile.missing))
        if kind != "number" or profile.codes:
            return profile
        profile = profile.but(percent=False, booleans=DIGITS if guess_booleans(written, profile.missing) else ())
        if pa.types.is_string(written.type):
            signed, bare = map(count, percent_signs(without_missing(written, profile.missing)))
            profile = profile.but(percent=signed > bare)
        return profile

    def _read(self, name: str, given: Arrow) -> ReadColumn:
        profile, written = self._begin(name), recoded(given, self._recode(name))
        may_be_stored = not (profile.recode or profile.declared)
        stored = self._guesser.as_stored(name, given, profile.missing) if may_be_stored else given
        if not (kind := self._type(profile, stored if may_be_stored else written)):
            return ReadColumn(profile)
        if kind == "prose":
            return self._by_plan(profile, kind, given)
        distinct = pa.array([], pa.string())
        if pa.types.is_string(written.type):
            distinct = distinct_cells(written, profile.missing, profile.declared and kind == "text")
        is_settled = profile.declared or column_key(name) in self._table.conversion.factors
        if kind == "number" and not is_settled and doubts.are_codes(distinct):
            categories = Plan("text", profile.missing, profile.recode).read(given)
            profile = profile.but(codes=self._is_trusted(profile) or not identifier_reason(name, categories))
        profile = self._with_signs(profile, kind, stored if may_be_stored else written)
        read = self._by_plan(profile, kind, stored)
        assert read.plan and read.values is not None
        unscaled = replace(read.plan, factor=None).read(given) if read.plan.factor else read.values
        doubt = None if profile.declared else self._doubt(kind, name, distinct, profile.codes)
        if kind in ("number", "text") and self._is_left_out(profile, unscaled, distinct, doubt):
            return ReadColumn(ColumnProfile(name=name, type="withheld"))
        self._note(name, doubt and (f"it is read as text, since {doubt}" if kind == "text" else doubt))
        if kind == "number" and len(_present(unscaled)):
            self._note(name, doubts.about_nines(name, unscaled))
        return self._described(read, given, distinct)

    def _by_plan(self, profile: ColumnProfile, kind: ColumnType, given: Arrow) -> ReadColumn:
        name, written = profile.name, recoded(given, profile.recode)
        misfits = Misfits(self._table.source, [], lenient=True) if profile.codes else self._misfits  # `V45` is no stray
        unit = misfits.unit_of(name, written, profile.missing) if kind == "number" else ""
        if profile.codes:
            notation = Notation()
        else:
            notation = self._guesser.notation(name, kind, written, profile.missing, self._lines)
        notation = notation.but(value_labels=self._table.value_labels(name))
        factor = self._table.conversion.factor(name, kind)
        own = Column(
            name=name, type=kind, missing=profile.missing, unit=unit, words=profile.declared, notation=notation
        )
        own = own.but(recode=profile.recode, typed=True, booleans=profile.booleans, percent=profile.percent)
        plan = plan_for(own, notation, self._table.semicolons, factor)
        values = misfits.read(name, plan, given, self._lines)
        if kind == "number" and factor is None and not profile.codes:
            misfits.of_percentages(own, written, self._lines)
        elif kind == "number" and profile.percent:  # a factor other than 1 makes them plain numbers
            profile = profile.but(percent=None if factor == 1 else False)
        elif (
            kind == "duration"
            and factor
            and np.array_equal(values, replace(plan, factor=None).read(given), equal_nan=True)
        ):
            self._note(name, "`scale` has no effect, since each duration has its unit, and is read in hours")
        return ReadColumn(profile.but(type=kind, notation=notation, unit="" if factor else unit), plan, values, unit)

    def _doubt(self, kind: ColumnType, name: str, distinct: Arrow, as_codes: bool) -> str | None:
        if kind in ("date", "duration") or not len(distinct):
            return None
        if kind == "text":
            return doubts.about_text(name, distinct)
        marks = self._guesser.marks_beside(name)
        of_commas = None if marks is None else doubts.about_commas(name, distinct, "." in marks, "," in marks)
        return of_commas or doubts.about_numbers(name, distinct, as_codes)

    def _is_trusted(self, profile: ColumnProfile) -> bool:
        return columns.find(profile.name, self._policy.not_identifiers) is not None

    def _is_left_out(self, profile: ColumnProfile, values: Array, distinct: Arrow, doubt: str | None) -> bool:
        """As an identifier, with a note."""
        name = profile.name
        reasons = (identifier_reason(either, values) for either in dict.fromkeys((self._own_names[name], name)))
        if self._is_trusted(profile) or not (reason := next(filter(None, reasons), None)):
            return False
        cause = doubts.about_prose(name, distinct) or (doubt if values.dtype == object else None)
        why = f"which looks like an identifier ({reason}). To use it, list it under the policy's `not_identifiers`"
        self._notes.append(f"{self._table.source}: left out column {name!r}, {f'since {cause}' if cause else why}")
        self.identifiers += [] if cause else [name]
        return True

    def _described(self, read: ReadColumn, given: Arrow, distinct: Arrow) -> ReadColumn:
        """With what the peers need to know of the values."""
        profile, values, least = read.profile, read.values, self._policy.min_summary_rows
        assert values is not None
        if not len(present := _present(values)):
            return ReadColumn(profile.but(type="empty", unit=""))
        shareable = _present(values[self._shareable])
        constant = len(shareable) >= least and bool((shareable == shareable[0]).all())
        # A very small party has few cells in every column, and that is no sign of a gap.
        profile = profile.but(constant=constant, scarce=len(present) < min(least, len(values) / 2))
        if profile.codes:
            categories = Plan("text", profile.missing, profile.recode).read(given)
            return ReadColumn(self._with_categories(profile.but(unit=""), categories))
        if profile.type != "text":
            return self._with_amounts(replace(read, profile=profile), values)
        prose = None if profile.declared else doubts.about_prose(profile.name, distinct)
        self._note(profile.name, doubts.about_merging(distinct), prose)
        spellings = distinct.to_pylist()
        profile = profile.but(
            words=any(text.lower() in WORDS for text in spellings),
            odd_spaces=any(text != " ".join(text.split()) for text in spellings),
        )
        assert read.plan
        # Where no cell is such a word, the plan gives the same with and without `words`.
        return ReadColumn(self._with_categories(profile, values), replace(read.plan, words=profile.words), values)

    def _told(self, values: Array) -> Array:
        """The values that a figure in the profile may rest on."""
        return values[self._shareable] if self._policy.epsilon is None else values[:0]

    def _with_amounts(self, read: ReadColumn, values: Array) -> ReadColumn:
        least, told = self._policy.min_summary_rows, self._told(values)
        profile = read.profile.but(offset=rough.offset(told, least, read.profile.bounds))
        # Another party may call for an offset. Only values that lie close together lose by being float32 until then.
        close = np.nanmax(np.abs(values)) > 100 * (np.nanmax(values) - np.nanmin(values))
        single = values.astype(np.float32)
        if not profile.offset and rough.offset(values, 2) and len(np.unique(values)) > len(np.unique(single)):
            remark = "its values differ only beyond the seven digits that models read"
            self._note(profile.name, f"{remark}. Subtract a round number from them, or give close `bounds`")
        if profile.type != "date":
            profile = profile.but(**rough.coarse_logs(told, least))
        elif limits := rough.date_limits(told, least):
            profile = profile.but(date_limits=limits)
        elif not profile.bounds and len(_present(values)) >= least:
            remark = "the policy lets this party tell nothing of its dates, so a model may carry a trend on beyond them"
            self._note(profile.name, f"{remark}. Give the column `bounds`, in days since 1970")
        return replace(read, profile=profile, values=values if profile.offset or close else single)

    def _with_categories(self, profile: ColumnProfile, values: Array) -> ColumnProfile:
        """Also notes if the model must leave out much of a column with many categories."""
        policy, most = self._policy, most_categories(len(values))
        sizes = sorted(rough.category_sizes(values).values(), reverse=True)
        lost = [size for rank, size in enumerate(sizes) if size < policy.min_category_rows or rank >= most]
        if len(lost) >= 20 and sum(lost) > 0.05 * len(values):
            self._note(
                profile.name,
                f"models leave out {len(lost):,} of its {len(sizes):,} categories, in {sum(lost):,} rows. They keep "
                f"up to {most:,} that have {policy.min_category_rows} rows (`min_category_rows`). Group the rest",
            )
        if len(told := self._told(values)) < policy.min_summary_rows:
            return profile
        common = 2 * policy.min_category_rows  # twice the minimum, since some rows will be held back
        return profile.but(
            rare_share=rough.rare_share(told, policy.min_summary_rows, common, most),
            common=rough.common_categories(told, max(common, policy.min_summary_rows)),
        )

    def _vouches_for(self, column: ColumnProfile) -> bool:
        key = column_key(column.name)
        if column.type == "empty" or column.scarce:
            return columns.find(column.name, self._settings.lacks) is not None
        if column.common:
            return self._table.recode.get(key) == {}
        return column.type == "number" and key in self._table.conversion.factors
