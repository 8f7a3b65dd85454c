"""Rows as a DataFrame with the types that a user's model was fitted on.

HMR holds a cell as a float32 or a string. What the user's model calls that cell is learned from two sources: the
categories that the model stores, and the party's own frame, row by row beside HMR's reading of it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from hmr_common.names import column_key, label_key, label_number, label_spelling
from hmr_common.rows import NUMBERS, Array, Rows
from hmr_common.settings import Expects
from hmr_party.importers.raw import RawColumns
from hmr_party.learners.base import Given, Setup

Dates = Literal["given", "datetime", "days"]
_SECONDS_A_DAY = 86400


def is_gap(value: Any) -> bool:
    return bool(pd.isna(value))


def cells_for(value: Any, is_text: bool) -> list[Any]:
    """The cells that HMR makes of a value, in a column of text or of numbers."""
    if is_gap(value):
        return []
    if not is_text:
        number: Any = label_number(value.strip()) if isinstance(value, str) else value
        return [float(np.float32(number))] if isinstance(number, int | float | Decimal | np.number) else []
    if isinstance(value, bool | np.bool_):
        return [str(value), str(value).lower(), str(value).upper()]
    return [label_spelling(value), str(value)]


@dataclass(frozen=True)
class Form:
    """How one column's cells become the model's values."""

    dtype: Any
    values: dict[Any, Any] = field(default_factory=dict)  # by cell; any other cell is converted to `dtype`
    gap: Any = np.nan
    common: frozenset[Any] = frozenset()  # the cells that enough rows have to be named

    def __call__(self, cells: Array) -> Any:
        is_text = cells.dtype == object
        if self.dtype.kind == "M" and not is_text:
            moments = pd.Series(pd.to_datetime(np.rint(cells * _SECONDS_A_DAY), unit="s", utc=True))
            return moments.dt.tz_convert(getattr(self.dtype, "tz", None)).astype(self.dtype)
        values: Any = pd.Series(cells, dtype=cells.dtype)
        if self.values or is_text or self.dtype == object:
            distinct, places = np.unique(cells, return_inverse=True)
            values = pd.Series(
                np.array([self._value(cell) for cell in distinct.tolist()], object)[places], dtype=object
            )
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Series(pd.Categorical.from_codes(self.dtype.categories.get_indexer(values), dtype=self.dtype))
        if self.dtype.kind not in "biuf":
            return values
        numbers = pd.to_numeric(values, errors="coerce").astype(float)
        if self.dtype.kind == "f":
            return numbers.astype(self.dtype)
        # A gap, a fraction or too large a number fits no integer type.
        whole = numbers.round().fillna(0).clip(-(2**62), 2**62).astype(self.dtype)
        return whole if np.allclose(whole, numbers, rtol=1e-6) else numbers

    def _value(self, cell: Any) -> Any:
        if cell == "" or is_gap(cell):
            return self.gap
        if isinstance(cell, str):
            return self.values.get(cell, cell)
        return self.values.get(float(np.float32(cell)), label_key(cell) if self.dtype == object else cell)


def _learned_form(cells: Array, given: Any, known: Sequence[Any], dtype: Any, least: int) -> Form:
    """`given` is the user's column beside HMR's `cells`, and `known` the model's categories."""
    is_text = cells.dtype == object
    if dtype.kind in "iufM" and not is_text:
        return Form(dtype, {cell: value for value in known for cell in cells_for(value, False)})
    if isinstance(dtype, pd.CategoricalDtype):
        known = dtype.categories.tolist()
    named = [*known, *([False, True] if pd.api.types.infer_dtype(given) == "boolean" else [])]
    values = {cell: value for value in named for cell in cells_for(value, is_text)}
    gap: Any = None if any(value is None for value in known) else np.nan
    cells = cells if is_text else cells.astype(np.float32)
    pairs = pd.DataFrame({"cell": cells, "value": given.astype(object).to_numpy()}).value_counts(dropna=False)
    familiar = set(known)
    for cell, value in pairs.index[::-1]:  # the commonest comes last, and wins
        if cell == "" or is_gap(cell):
            gap = value if isinstance(value, str) and (value in familiar or not known) else gap
            gap = np.nan if is_gap(value) and gap is not None else gap
        elif not is_gap(value) and (value in familiar or cell not in values):
            values[cell if is_text else float(cell)] = value
    counts = pd.Series(cells).value_counts()
    return Form(dtype, values, gap, frozenset(counts.index[counts >= least].tolist()))


def _as_word(value: Any) -> Any:
    """CatBoost refuses a gap or a float as a category. It takes the text "3" for the integer 3."""
    if is_gap(value):
        return "nan"
    return label_key(value) if isinstance(value, float) else value


class TypedColumns(RawColumns):
    """`forms` has an entry for each column. A column that the party's frame says nothing of keeps HMR's type."""

    words: Collection[str] = ()  # the columns that CatBoost takes as categories or text
    coded_places: Sequence[int] = ()  # among HMR's numbers, of the columns that the model takes as categories

    def __init__(
        self,
        setup: Setup,
        names: Sequence[str],
        as_frame: bool,
        known: Mapping[str, Sequence[Any]],
        as_category: bool,
        dates: Dates,
        words: Collection[str] = (),
    ) -> None:
        """`known` has the model's categories by column key. With `as_category` those columns get that type."""
        super().__init__(setup, names, as_frame)
        assert setup.given
        self.words = words
        numbers = {name: place for name, (kind, place) in self.places.items() if kind == NUMBERS}
        self.coded_places = [place for name, place in numbers.items() if name in words or column_key(name) in known]
        frame, least = setup.given.frame, setup.settings.policy.min_category_rows
        self.forms: dict[str, Form] = {}
        self._compared: list[str] = []
        for name, cells in self.exact(setup.given.rows).items():
            key, (kind, place) = column_key(name), self.places[name]
            is_date = kind == NUMBERS and setup.schema.numbers[place].type == "date"
            if is_date and dates != "given":
                self.forms[name] = Form(np.dtype("datetime64[ns]" if dates == "datetime" else float))
            elif key not in frame:
                self.forms[name] = Form(cells.dtype)
            else:
                dtype = frame[key].dtype
                if name in words:
                    dtype = np.dtype("O")
                elif as_category and key in known:
                    dtype = pd.CategoricalDtype(list(known[key]), getattr(dtype, "ordered", False))
                elif dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
                    dtype = pd.CategoricalDtype(sorted(frame[key].dropna().unique())) if as_category else np.dtype("O")
                self.forms[name] = _learned_form(cells, frame[key], known.get(key, ()), dtype, least)
                self._compared.append(name)
        self.as_frame = as_frame or any(form.dtype.kind not in "biuf" for form in self.forms.values())

    def expecting(self, expects: Expects | None) -> Self:
        """A standardised column is one of floats, whatever type its owner has it in."""
        view = super().expecting(expects)
        view.forms = self.forms | dict.fromkeys(view.scaling, Form(np.dtype(float)))
        view._compared = [name for name in self._compared if name not in view.scaling]
        return view

    def _frame(self, rows: Rows) -> Any:
        columns = {name: self.forms[name](cells) for name, cells in self.exact(rows).items()}
        return self._with_words(pd.DataFrame(columns))

    def _with_words(self, frame: Any) -> Any:
        for name in self.words:
            frame[name] = pd.Series([_as_word(value) for value in frame[name]], dtype=object)
        return frame

    def __call__(self, rows: Rows) -> Any:
        return self._frame(rows) if self.as_frame else self._frame(rows).to_numpy(float)

    def as_given(self, given: Given) -> Any:
        """The model's input with the cells of the owner's frame, which HMR has not interpreted."""
        ours = self._frame(given.rows)
        for name in self._compared:
            theirs, form = given.frame[column_key(name)].reset_index(drop=True), self.forms[name]
            if isinstance(form.dtype, pd.CategoricalDtype):
                theirs = pd.Categorical.from_codes(form.dtype.categories.get_indexer(theirs), dtype=form.dtype)
            elif form.dtype == object:  # Parquet does not say whether a gap was None or NaN
                theirs = theirs.astype(object).where(theirs.notna(), None if form.gap is None else np.nan)
            if name in self.fills:
                theirs = ours[name].mask(~pd.isna(theirs), pd.Series(theirs).astype(ours[name].dtype, errors="ignore"))
            ours[name] = theirs
        return self._with_words(ours) if self.as_frame else ours.to_numpy(float)

    def misread(self, given: Given) -> list[str]:
        ours, theirs = self._frame(given.rows), pd.DataFrame(self.as_given(given), columns=self.names)
        return [name for name in self._compared if not _same(ours[name], theirs[name])]


def _same(ours: Any, theirs: Any) -> bool:
    if ours.dtype.kind in "biuf":
        return bool(np.allclose(ours.astype(float), theirs.astype(float), rtol=1e-6, equal_nan=True))
    return bool(((ours == theirs) | (ours.isna() & theirs.isna())).all())
