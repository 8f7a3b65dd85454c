"""Cutting one data set into parties, to try things out."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hmr.local import folders
from hmr_common.data.cells.rules import as_text
from hmr_common.data.dataset import group_keys
from hmr_common.data.images import pictures
from hmr_common.data.readers import columns
from hmr_common.data.readers.columns import missing_codes
from hmr_common.data.readers.npz import load_npz
from hmr_common.data.readers.opening import note_unused
from hmr_common.data.readers.parquet import is_parquet_folder
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.errors import InputError, listing
from hmr_common.locations import Location
from hmr_common.names import label_key, sorted_labels
from hmr_common.rows import Array
from hmr_common.settings import Reading
from hmr_common.storage.safe_csv import write_rows
from hmr_party.rows.groups import Grouping
from hmr_party.rows.holdout import hold_back, together

Writer = Callable[[Path, Array], Path]


class _Opened(NamedTuple):
    labels: Array
    write: Writer  # writes some of the rows in the same form
    columns: Mapping[str, Array] = {}  # of a table, those that were asked for


def _open_folder(data: Path, reading: Reading, notes: list[str]) -> _Opened:
    found = pictures.in_folder(data, reading, notes)
    pictures.note_table_flags(reading, data, notes, has_list=bool(found.label))

    def copy(target: Path, rows: Array) -> Path:
        for source in found.sources[rows]:
            (target / source).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / source, target / source)
        if found.label:
            with (target / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
                write_rows(file, [["file_name", found.label], *([found.sources[r], found.spellings[r]] for r in rows)])
        return target

    return _Opened(np.array(found.spellings), copy)


def _open_archive(data: Path, notes: list[str]) -> _Opened:
    x, y = load_npz(data, labelled=True, notes=notes)
    labels = np.asarray(y)

    def save(target: Path, rows: Array) -> Path:
        np.savez_compressed(path := target.with_name(f"{target.name}.npz"), x=x[rows], y=labels[rows])
        return path

    return _Opened(labels.astype(str), save)


def _open(data: Location, reading: Reading, wanted: Mapping[str, str], notes: list[str]) -> _Opened:
    """`wanted` has the name of a column for each flag that gives one."""
    if isinstance(data, Path) and (data.suffix == ".npz" or (data.is_dir() and not is_parquet_folder(data))):
        if wanted:
            raise InputError(f"{next(iter(wanted))} needs a table with named columns, and {data} is not one")
        return _open_folder(data, reading, notes) if data.is_dir() else _open_archive(data, notes)
    sheet = open_sheet(data, reading, columns.expected_names(reading), notes)
    names, label = columns.training_names(sheet, reading, notes)
    chunks = sheet.all_chunks()
    blocks = [np.array([as_text(cells).to_pylist() for cells in chunk.columns], object).T for chunk in chunks]
    table = np.concatenate([np.zeros((0, sheet.width), object), *blocks])
    # A CSV file cannot mark an index, and its last column may be taken for the label. So an index goes first.
    order = np.roll(np.arange(sheet.width), sheet.index_columns)

    def write(target: Path, rows: Array) -> Path:
        with (path := target.with_name(f"{target.name}.csv")).open("w", encoding="utf-8", newline="") as file:
            write_rows(file, [[names[place] for place in order], *table[rows][:, order]])
        return path

    asked = {flag: table[:, columns.require([name], names, sheet.source, flag)[0]] for flag, name in wanted.items()}
    return _Opened(table[:, label], write, asked)


def _tested(keys: Array, groups: Array | None, grouping: Grouping, share: float, rng: np.random.Generator) -> Array:
    """That share of each class, or of the groups."""
    if groups is None:
        return hold_back(np.unique(keys.astype(str), return_inverse=True)[1], share, rng)
    own = np.arange(len(keys), dtype=np.uint64)
    tested = grouping.held_back(together(own, grouping.without_placeholders(groups)), share, int(rng.integers(2**32)))
    grouping.note_share(tested, share)
    return tested


def _by_class(keys: Array, parties: int, groups: Sequence[str], rng: np.random.Generator) -> Array:
    classes = sorted_labels(set(keys))
    if groups:
        shares = [[label_key(label) for label in group.split(",")] for group in groups]
        if unknown := {key for share in shares for key in share} - set(classes):
            raise InputError(f"--classes names {listing(sorted(unknown))}; the data has {listing(classes)}")
    elif parties > len(classes):
        raise InputError(f"{len(classes)} classes cannot be dealt to {parties} parties; use --classes or --by")
    else:
        shares = [list(share) for share in np.array_split(np.array(classes, object), parties)]
    owners = np.full(len(keys), -1)
    for key in classes:
        if holders := [number for number, share in enumerate(shares) if key in share]:
            owners[keys == key] = rng.choice(holders, (keys == key).sum())
    return owners


def _by_site(values: Array, by: str | None) -> tuple[Array, list[str]]:
    """Each row's party, and the parties' names, which are fit to name files."""
    sites, owners = np.unique(values.astype(str), return_inverse=True)
    if len(sites) > 64:
        raise InputError(f"the column {by!r} has {len(sites)} values, too many to make a party of each")
    names = [re.sub(r"[^\w-]+", "_", site).strip("_-")[:40] or "blank" for site in sites]
    if len({name.lower() for name in [*names, "test"]}) <= len(names):
        names = [f"{number + 1}-{name}" for number, name in enumerate(names)]
    return owners, names


def split(
    data: Location,
    out: Path,
    reading: Reading,
    parties: int,
    groups: Sequence[str],
    by: str | None,
    overlap: float,
    test_share: float,
    seed: int,
    notes: list[str],
    group: str | None = None,
) -> list[tuple[Path, int, int]]:
    """Returns each file written, with its rows and classes. The test file, if any, is last."""
    if reading.rename or reading.scale or reading.lacks:
        raise InputError("`hmr split` copies columns as they are; give --rename, --scale and --lacks to `hmr run`")
    folders.check_free(out)
    note_unused(reading, ("labels", "decimal", "day_first", "encoder"), "`hmr split` copies the data as it is", notes)
    labels, write, asked = _open(data, reading, {k: v for k, v in (("--by", by), ("--group", group)) if v}, notes)
    values = asked.get("--by")
    keys, rng = np.array([label_key(label) for label in labels], object), np.random.default_rng(seed)
    if not (labelled := np.flatnonzero(~np.isin(keys, ("", "?")))).size:
        raise InputError(f"{data} has no labelled rows")
    keys = keys[labelled]
    if values is None:
        owners = _by_class(keys, parties, groups, rng)
        names = [f"party{number + 1}" for number in range(len(groups) or parties)]
    else:
        owners, names = _by_site(values[labelled], by)
    owners = np.where(
        (rng.random(len(keys)) < overlap) & (owners >= 0), rng.integers(len(names), size=len(keys)), owners
    )
    if dropped := len(labels) - int((owners >= 0).sum()):
        notes.append(f"left out {dropped} row(s) with no label, or of a class that --classes does not name")
    persons = (
        group_keys(pa.array(asked["--group"][labelled]), missing_codes(group, reading), str(data), notes)
        if group
        else None
    )
    tested = _tested(keys, persons, Grouping(group or "", rows_alone=False, notes=notes), test_share, rng) & (
        owners >= 0
    )
    shares = {name: (owners == number) & ~tested for number, name in enumerate(names)} | {"test": tested}
    out.mkdir(parents=True, exist_ok=True)
    return [
        (write(out / name, labelled[rows]), int(rows.sum()), len(set(keys[rows])))
        for name, rows in shares.items()
        if rows.any()
    ]
