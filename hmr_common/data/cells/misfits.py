"""What to say of cells that do not fit the plan that they were read by. Nothing here changes a value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells import durations, rules
from hmr_common.data.cells.plan import LARGEST, Plan, thousands_mark
from hmr_common.data.cells.rules import EPOCH, OTHER_MARK, SERIAL, STORED, STYLES, Arrow, count
from hmr_common.data.cells.units import CURRENCIES, has_percent_sign, percent_signs, shared_unit, units_in
from hmr_common.errors import InputError, listing
from hmr_common.rows import Array
from hmr_common.schema import Column, Notation

_ORDER_FLAGS = {True: "--day-first", False: "--month-first"}


def are_many(odd: int, of: int) -> bool:
    """More than the slips that any real column has."""
    return odd > max(1, 0.05 * of)


class Misfits:
    """For one file. Each remark is made once for a column. If it is `lenient`, no cell stops the reading.

    `row_word` and `strict` are those of its `Sheet`.
    """

    def __init__(
        self, source: str, notes: list[str], lenient: bool = False, row_word: str = "line", strict: bool = False
    ) -> None:
        self._source, self._notes, self._lenient = source, notes, lenient and not strict
        self._row_word, self._strict = row_word, strict
        self._said: set[tuple[str, str]] = set()
        self._units: dict[str, str] = {}

    def _say(self, name: str, topic: str, text: str, stops: bool = False) -> None:
        if stops and not self._lenient:
            raise InputError(text)
        if (name, topic) not in self._said:
            self._said.add((name, topic))
            self._notes.append(text)

    def _column(self, name: str) -> str:
        return f"{self._source}, column {name!r}"

    def _cell(self, name: str, line: object, cell: str) -> str:
        return f"{self._source}, {self._row_word} {line}, column {name!r}: {cell!r}"

    def of_cells(self, name: str, text: Arrow, odd: Arrow, lines: Array, what: str, stops: bool = False) -> None:
        """Quote the first cell that is `odd`, if any is."""
        if (place := pc.index(odd, True).as_py()) >= 0:
            self._say(name, what, f"{self._cell(name, lines[place], text[place].as_py())} {what}", stops)

    def of_unclear_marks(self, name: str, text: Arrow, unclear: Arrow, lines: Array) -> None:
        what = "has a mark that may mark decimals or thousands; say which with --decimal ',' or --decimal '.'"
        self.of_cells(name, text, unclear, lines, what, stops=True)

    def unit_of(self, name: str, given: Arrow, codes: Sequence[str]) -> str:
        """The column's unit so far. Where few cells have letters, those are no unit. A currency sign always is."""
        if rules.is_duration(given) or rules.plain_numbers(given, codes) is not None:
            return self._units.get(name, "")
        text = rules.without_missing(given, codes)
        units = list(counts := units_in(text))
        if counts.total() <= (len(text) - text.null_count) / 2:
            units = [unit for unit in units if unit in CURRENCIES]
        if units:
            unit = shared_unit(text) if len(units) > 1 else units[0]
            if not unit or self._units.setdefault(name, unit).casefold() != unit.casefold():
                mixed = listing(dict.fromkeys(filter(None, [self._units.get(name), *units])))
                self._say(name, "units", f"{self._column(name)}: it mixes the units {mixed}; convert it to one", True)
        return self._units.get(name, "")

    def read(self, name: str, plan: Plan, given: Arrow, lines: Array) -> Array:
        """`plan.read`, with remarks."""
        values = plan.read(given)
        if pa.types.is_duration(given.type) and not plan.typed:
            remark = (
                f"{self._column(name)}: the model reads a duration as its stored integer, here "
                f"in {given.type.unit!r}. That is right only if its parties stored the same unit. A new run reads any"
            )
            self._say(name, "stored unit", remark)
        given = plan.written(given)
        if plan.type in ("number", "duration") and (huge := np.abs(values) > LARGEST).any():
            what = f"is beyond 1e30{' after `scale`' if plan.factor else ''}, which is not supported"
            self.of_cells(name, rules.as_text(given), pa.array(huge), lines, what, stops=True)
        if plan.type == "number":
            self._of_numbers(name, plan, given, values, lines)
        elif plan.type == "duration" and not rules.is_duration(given):
            self._of_durations(name, plan, given, values, lines)
        elif plan.type == "date" and not rules.is_date(given):
            self._of_dates(name, plan, rules.without_missing(given, plan.missing), values, lines)
        return values

    def _of_numbers(self, name: str, plan: Plan, given: Arrow, values: Array, lines: Array) -> None:
        reads_points = not plan.one_style or plan.thousands != "."
        if rules.is_number(given) or (reads_points and rules.plain_numbers(given, plan.missing) is not None):
            return
        text = rules.without_missing(given, plan.missing)
        self._of_dropped_units(name, plan, text, lines)
        if np.isnan(values).sum() > text.null_count:
            unread = np.isnan(plan.parsed(given))
            if plan.typed:
                self._of_durations_among_numbers(name, text.filter(unread), lines[unread], len(text) - text.null_count)
            self._of_strays(name, "number", text, unread, lines)

    def _of_durations_among_numbers(self, name: str, strays: Arrow, lines: Array, cells: int) -> None:
        odd = pa.array(np.isfinite(durations.in_hours(strays, ())))
        what = (
            "is a duration or a time of day, in a column of plain numbers. Convert it to their unit, or train "
            f"with --type '{name}=duration'"
        )
        self.of_cells(name, strays, odd, lines, what, stops=count(odd) > cells / 2)

    def _of_durations(self, name: str, plan: Plan, given: Arrow, values: Array, lines: Array) -> None:
        text, unread = rules.without_missing(given, plan.missing), np.isnan(values)
        if unread.sum() == text.null_count:
            return
        bare = unread & np.isfinite(replace(plan, type="number", recode={}).read(given))
        what = (
            "has no unit, in a column of durations or times of day. Write it as in '36 hours' or '08:30:00'. "
            f"Or give --scale '{name}=FACTOR' to turn such numbers into hours, or list a code with --missing"
        )
        self.of_cells(name, text, pa.array(bare), lines, what + ". Such cells are missing" * self._lenient, stops=True)
        self._of_strays(name, "duration", text, unread & ~bare, lines)

    def of_percentages(self, column: Column, given: Arrow, lines: Array) -> None:
        """Of numbers that have a percent sign where the column has none, or the reverse. `scale` answers both."""
        if column.percent is None or not (column.percent or has_percent_sign(given)):
            return
        name, text = column.name, rules.without_missing(given, column.missing)
        signed, bare = percent_signs(text)
        if column.percent:
            what = (
                "has no percent sign, unlike the column's other numbers, so 1 is read as 100%. Add the sign, or give "
                f"--scale '{name}=FACTOR', which is 1 if that is right, and 0.01 if no cell has the sign"
            )
            # A program may well send 0.71 for 71%, but hardly 71 for 7100%.
            if self._strict:
                is_large = pc.match_substring_regex(text, r"^[-+]?([2-9]|1\d)")
                self.of_cells(name, text, pc.and_(bare, is_large), lines, what, stops=True)
            self.of_cells(name, text, bare, lines, what)
        else:
            what = (
                "is divided by 100, though the column is not known to hold percentages. Take the sign off, or give "
                f"--scale '{name}=FACTOR', which is 1 if that is right, and 100 if every cell has the sign"
            )
            self.of_cells(name, text, signed, lines, what, stops=self._strict and column.typed)

    def of_other_unit(self, column: Column, found: str) -> None:
        """Of the unit that was `found` in rows to predict for."""
        name, learned = column.name, column.unit
        # A model whose notation was declared, or is not known, never recorded a currency.
        if found in CURRENCIES and not learned and column.notation and not column.notation.declared:
            remark = (
                f"{self._column(name)}: it has the sign {found!r}, and the model learned plain numbers. "
                f"Take the sign off, or give --scale '{name}=FACTOR', which is 1 if those were in that currency"
            )
            self._say(name, "currency", remark, stops=self._strict and column.typed)
        if learned and found and found.casefold() != learned.casefold():
            remark = (
                f"{self._column(name)}: the unit is {found!r}, and the model learned {learned!r}. "
                f"Convert it with --scale '{name}=FACTOR', which is 1 if only the spelling differs"
            )
            self._say(name, "other unit", remark, stops=True)

    def _of_dropped_units(self, name: str, plan: Plan, text: Arrow, lines: Array) -> None:
        if plan.unit is None and plan.factor is None and (units := set(units_in(text)) - CURRENCIES):
            remark = (
                f"{self._column(name)}: numbers with {listing(sorted(units), 3)} after them are read without that. "
                f"If they are in the unit of the others, --scale '{name}=1' says so; if not, convert them"
            )
            if self._strict:
                odd = pc.and_(pc.match_substring_regex(text, r"\pL\W*[23]?$"), pc.match_substring_regex(text, r"\d"))
                self.of_cells(name, text, odd, lines, "has a unit that the model did not learn; send a number", True)
            self._say(name, "dropped unit", remark)

    def _of_dates(self, name: str, plan: Plan, text: Arrow, values: Array, lines: Array) -> None:
        unread = np.isnan(values)
        reordered = [
            spelling
            for spelling in pc.drop_null(pc.unique(text.filter(unread))).to_pylist()
            if not np.isnan(rules.days(spelling, not plan.day_first))
        ]
        if plan.day_first is None:
            what = "may have the day or the month first; say which with --day-first or --month-first"
        else:
            what = (
                f"does not have the {'day' if plan.day_first else 'month'} first, as the other dates are taken to. "
                f"Use one order throughout; if it is this one, give {_ORDER_FLAGS[not plan.day_first]}"
            )
        of_order = pc.is_in(text, pa.array(reordered, pa.string()))
        self.of_cells(name, text, of_order, lines, what + ". Such cells are missing" * self._lenient, stops=True)
        self._of_strays(name, "date", text, unread & ~of_order.to_numpy(zero_copy_only=False), lines)
        if count(pc.match_substring_regex(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d\b")):
            self._say(name, "years", f"{self._column(name)}: two-digit years are read as within 50 years of today")
        if len(serials := rules.matching(text, SERIAL)):
            example = serials[0].as_py()
            remark = (
                f"{self._column(name)}: numbers are read as Excel serial dates, so {example!r} is "
                f"{EPOCH + timedelta(rules.days(example, None)):%Y-%m-%d}. If that is wrong, write the dates out"
            )
            self._say(name, "serials", remark)

    def _of_strays(self, name: str, kind: str, text: Arrow, unread: Array, lines: Array) -> None:
        strays = pc.and_(pc.is_valid(text), pa.array(unread))
        if not count(strays):
            return
        place = pc.index(strays, True).as_py()
        what = f"{self._cell(name, lines[place], text[place].as_py())} is not a {kind}"
        if self._strict:
            raise InputError(f"{what}. For a missing value, send null")
        if count(strays) > max(1, (len(text) - text.null_count) / 2):
            remark = f"{what}, nor are most cells there. Check the column, or list its codes with --missing"
            self._say(name, "strays", remark, stops=True)
        self._say(
            name, "strays", f"{what}; {count(strays)} such cell(s) read as missing. --missing or `types` settles it"
        )

    def of_marks(
        self, columns: Mapping[str, Arrow], notation: Notation, semicolons: bool, lines: Array, remembered: bool = False
    ) -> None:
        """Of columns of numbers in one notation that was not guessed from them, where `1,234` may be misread.

        A notation is `remembered` if it is a model's, and nobody has said that this file is written in it.
        """
        written = {name: given for name, given in columns.items() if pa.types.is_string(given.type)}
        if not written or not len(lines):
            return
        given, thousands = pa.concat_arrays(list(written.values())), thousands_mark(notation, semicolons)
        distinct = pc.unique(given.filter(pc.invert(pc.ends_with(given, STORED))))
        text = rules.bare(rules.as_text(distinct), None)
        styles = {mark: pc.match_substring_regex(text, style) for mark, style in STYLES.items()}
        proofs = {mark: distinct.filter(pc.and_not(styles[mark], styles[OTHER_MARK[mark]])) for mark in STYLES}
        for mark in STYLES:
            unclear = distinct.filter(pc.and_(pc.and_(*styles.values()), pc.match_substring(text, mark)))
            if not len(unclear):
                continue
            column, row = divmod(pc.index(given, unclear[0]).as_py(), len(lines))
            cell = self._cell(list(written)[column], lines[row], unclear[0].as_py())
            what = f"{cell} is read as if {mark!r} marks {'thousands' if mark == thousands else 'decimals'}"
            remedy = "say which mark is decimal with --decimal ',' or --decimal '.'"
            decimal = OTHER_MARK[mark] if mark == thousands else mark
            # Outside files with semicolons, a point is what all programs write.
            is_known = mark in notation.decimal + notation.thousands or (mark == "." and thousands == ",")
            is_known &= not (remembered and mark == thousands == "." and not semicolons)
            if len(against := proofs[OTHER_MARK[decimal]]):
                remark = f"{what}, but {against[0].as_py()!r} is written the other way; {remedy}"
                self._say("", mark, remark, stops=are_many(count(pc.is_in(given, against)), len(given)))
            elif not is_known and not len(proofs[decimal]):
                self._say("", mark, f"{what}, which is a guess; {remedy}", stops=not notation.decimal)
