"""The files of Stata, SAS and SPSS. pyreadstat converts their dates, and empties the cells that they call missing."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hmr_common import limits
from hmr_common.data import columns
from hmr_common.data.compression import seekable
from hmr_common.data.sheets import Sheet, from_arrow, optional_reader, to_arrow
from hmr_common.errors import InputError, listing
from hmr_common.names import label_spelling
from hmr_common.settings import Reading


def _load(program: str, function: str, path: Path, encoding: str | None) -> tuple[Any, Any]:
    """A DataFrame, and what the file says of its columns."""
    pyreadstat = optional_reader("pyreadstat", path, f"a file from {program}")
    read = getattr(pyreadstat, function)
    try:
        with seekable(path) as file:
            _, about = read(file, metadataonly=True, encoding=encoding)
            row_bytes = sum(max(width, 8) for width in about.variable_storage_width.values())
            if (about.number_rows or 0) * row_bytes > limits.TABLE_BYTES:  # these formats can compress their rows
                raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")
            file.seek(0)
            frame, about = read(file, encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{path} cannot be read as a file from {program} ({error}). Save it again, or name its --encoding"
        ) from None
    return frame, about


def _with_value_labels(cells: Any, labels: Mapping[Any, str], reading: Reading, path: Path, notes: list[str]) -> Any:
    """Codes become their labels where most have one. In a measurement, only odd values do: 99 for "refused"."""
    spellings = columns.spellings(cells.name, reading)
    declared = next((kind for name, kind in reading.types.items() if columns.find(name, spellings) is not None), None)
    missing = {label_spelling(code) for name in spellings for code in columns.missing_codes(name, reading)}
    codes = [code for code in cells.dropna().unique() if code != "" and label_spelling(code) not in missing]
    labelled = [code for code in codes if labels.get(code)]
    if declared == "number" or not labelled:
        return cells
    if declared is None and len(labelled) <= len(codes) / 2:
        if not columns.is_ignored(cells.name, reading):
            examples = listing((f"{label_spelling(code)} = {labels[code]}" for code in labelled), 3)
            notes.append(
                f"{path}, column {cells.name!r}: few values have a label ({examples}), so the values are read. "
                "If those stand for no answer, list them with --missing; else declare the column's --type"
            )
        return cells
    uses = Counter(labels.values())
    words = {code: label_spelling(code) for code in codes}
    for code in labelled:  # two codes with one label stay apart
        words[code] = labels[code] if uses[labels[code]] == 1 else f"{labels[code]} ({words[code]})"
    return cells.map(words)


def read_statistics(
    program: str, function: str, path: Path, reading: Reading, known: Collection[str], notes: list[str]
) -> Sheet:
    """`function` is pyreadstat's reader for that program's files."""
    frame, about = _load(program, function, path, reading.encoding)
    for name, labels in about.variable_value_labels.items():
        frame[name] = _with_value_labels(frame[name], labels, reading, path, notes)
    return from_arrow(to_arrow(frame), str(path))
