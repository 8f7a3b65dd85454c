"""The files of Stata, SAS and SPSS. pyreadstat gives their stored values, and empties those that they call missing."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common import limits
from hmr_common.data.cells.rules import Arrow, as_text
from hmr_common.data.readers import columns
from hmr_common.data.readers.compression import seekable
from hmr_common.data.readers.opening import Opening, optional_reader
from hmr_common.data.readers.sheets import Chunk, Sheet, Wanted, chunk_rows
from hmr_common.data.readers.statistics_dates import Clock, as_durations, as_moments, clock_of
from hmr_common.errors import InputError, listing
from hmr_common.names import label_key, label_spelling

_BYTES = "ISO-8859-1"  # has a character for every byte, so no cell can fail
_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}


@dataclass(frozen=True)
class _Variable:
    name: str
    stored: Arrow
    labels: dict[str, str]  # by the spelling of a code
    clock: Clock | None


def _check_size(opening: Opening, about: Any) -> None:
    """pyreadstat sets aside room for as many rows as the file claims, and these formats can compress their rows."""
    row_bytes = sum(max(width, 8) for width in about.variable_storage_width.values())
    if (about.number_rows or 0) * row_bytes > limits.TABLE_BYTES:
        raise InputError(f"{opening.path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")
    if len(about.column_names) > limits.COLUMNS:
        raise InputError(f"{opening.path} has over {limits.COLUMNS:,} columns, which is the limit")


def _variables(program: str, function: str, opening: Opening) -> list[_Variable]:
    path, encoding = opening.path, opening.reading.encoding
    pyreadstat = optional_reader("pyreadstat", path, f"a file from {program}")

    def read(**options: Any) -> Any:
        file.seek(0)
        return getattr(pyreadstat, function)(file, output_format="dict", disable_datetime_conversion=True, **options)

    try:
        with seekable(path) as file:
            is_old_stata = program == "Stata" and not re.search(rb"<release>(11[89]|1[2-9]\d)", file.read(64))
            _, about = read(metadataonly=True, encoding=encoding)
            _check_size(opening, about)
            if about.number_rows:  # fails before any room is set aside, if the last row is not there
                read(row_offset=about.number_rows - 1, row_limit=1, encoding=_BYTES)
            values, whole = read(encoding=_BYTES if opening.plainly else encoding)
            value_labels = (about if opening.plainly else whole).variable_value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as a file from {program} ({error}). Save it again, or name its --encoding"
        ) from None
    encoding = encoding or about.file_encoding or ("cp1252" if is_old_stata else "utf-8")
    variables = []
    for name, cells in zip(about.column_names, values.values(), strict=True):
        kind = _TYPES.get(about.readstat_variable_types[name], pa.int64())
        if opening.plainly and kind == pa.string():
            cells = [cell and cell.encode(_BYTES).decode(encoding, "replace") for cell in cells]
        labels = {label_spelling(code): label for code, label in value_labels.get(name, {}).items() if label}
        clock = None if kind == pa.string() else clock_of(program, about.original_variable_types.get(name))
        variables.append(_Variable(name, pa.array(cells, kind, from_pandas=True), labels, clock))
    return variables


def _mostly_labelled(variable: _Variable, missing: set[str], opening: Opening) -> bool:
    """In a measurement, only odd values have a label: 99 for "refused"."""
    codes = [code for code in pc.unique(as_text(variable.stored)).to_pylist() if code and code not in missing]
    labelled = [code for code in codes if code in variable.labels]
    if 0 < len(labelled) <= len(codes) / 2 and not columns.is_ignored(variable.name, opening.reading):
        examples = listing((f"{code} = {variable.labels[code]}" for code in labelled), 3)
        opening.notes.append(
            f"{opening.path}, column {variable.name!r}: few values have a label ({examples}), so the values are read. "
            "If those stand for no answer, list them with --missing; else declare the column's --type"
        )
    return len(labelled) > len(codes) / 2


def _note_bare_codes(variable: _Variable, missing: set[str], opening: Opening) -> None:
    """Where nothing was declared and no row had a say, the labels may have been the wrong choice."""
    if bare := sorted(set(pc.unique(as_text(variable.stored)).to_pylist()) - {"", *missing, *variable.labels}):
        opening.notes.append(
            f"{opening.path}, column {variable.name!r}: its value labels are read, such as "
            f"{listing(variable.labels.values(), 2)}, and the codes {listing(bare, 3)} have none. "
            f"If the other parties have the codes, give --type '{variable.name}=number'"
        )


def _takes_labels(variable: _Variable, wanted: Wanted, missing: set[str], opening: Opening) -> bool:
    if wanted.value_labels is not None:
        return wanted.value_labels
    if wanted.words:
        return bool(set(map(label_key, wanted.words)) & set(map(label_key, variable.labels.values())))
    return opening.plainly or _mostly_labelled(variable, missing, opening)


def _labelled(variable: _Variable, missing: set[str]) -> Arrow:
    """A code with no label stays as it is, and two codes with one label stay apart."""
    uses = Counter(variable.labels.values())
    words = {code: label if uses[label] == 1 else f"{label} ({code})" for code, label in variable.labels.items()}
    coded = as_text(variable.stored).dictionary_encode()
    read = [None if not code or code in missing else words.get(code, code) for code in coded.dictionary.to_pylist()]
    return pa.array(read, pa.string()).take(coded.indices)


def _decoded(variable: _Variable, wanted: Wanted | None, opening: Opening) -> tuple[Arrow, bool | None]:
    """The cells, and whether they are value labels, if the variable has any."""
    spellings = columns.spellings(variable.name, opening.reading)
    if wanted is None:
        types = opening.reading.types.items()
        wanted = Wanted.as_type(next((kind for name, kind in types if columns.find(name, spellings) is not None), None))
    if variable.clock and wanted.durations and not variable.clock.origin:
        return as_durations(variable.stored.to_numpy(zero_copy_only=False).astype(float), variable.clock), None
    if variable.clock and not wanted.number:
        return as_moments(variable.stored.to_numpy(zero_copy_only=False).astype(float), variable.clock), None
    if not variable.labels:
        return variable.stored, None
    missing = {label_spelling(code) for name in spellings for code in columns.missing_codes(name, opening.reading)}
    if _takes_labels(variable, wanted, missing, opening):
        if opening.plainly and wanted == Wanted():
            _note_bare_codes(variable, missing, opening)
        return _labelled(variable, missing), True
    return variable.stored, False


def read_statistics(program: str, function: str, opening: Opening) -> Sheet:
    """`function` is pyreadstat's reader for that program's files."""
    variables = _variables(program, function, opening)

    def chunks(wanted: Mapping[int, Wanted]) -> Iterator[Chunk]:
        decoded = [_decoded(variable, wanted.get(place), opening) for place, variable in enumerate(variables)]
        value_labels = {place: chosen for place, (_, chosen) in enumerate(decoded) if chosen is not None}
        lines, size = np.arange(len(variables[0].stored)) + 1, chunk_rows(len(variables))
        for start in range(0, len(lines), size):
            yield Chunk(
                [cells[start : start + size] for cells, _ in decoded], lines[start : start + size], value_labels
            )

    header = [variable.name for variable in variables]
    return Sheet(str(opening.path), header, len(header), chunks({}), typed=True, decode=chunks)
