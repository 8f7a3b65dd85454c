"""Cutting one data set into parties, to try things out."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hmr.local import folders
from hmr.safe_csv import write_rows
from hmr_common.data import columns
from hmr_common.data.cells import as_text
from hmr_common.data.image_files import folder_labels, image_files
from hmr_common.data.npz import load_npz
from hmr_common.data.table_files import open_sheet
from hmr_common.errors import InputError, listing
from hmr_common.names import label_key, sorted_labels
from hmr_common.rows import Array
from hmr_common.settings import Reading
from hmr_party.holdout import hold_back

Writer = Callable[[Path, Array], Path]


def _open(data: Path, reading: Reading, by: str | None, notes: list[str]) -> tuple[Array, Array | None, Writer]:
    """Each row's label, its value in the column `by`, and a way to write some of the rows in the same form."""
    if by and (data.is_dir() or data.suffix == ".npz"):
        raise InputError(f"--by needs a table with named columns, and {data} is not one")
    if data.is_dir():
        files = [path for path in image_files(data, notes) if path.parent != data]
        paths = [path.relative_to(data) for path in files]

        def copy(target: Path, rows: Array) -> Path:
            for row in rows:
                (target / paths[row]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(data / paths[row], target / paths[row])
            return target

        return np.array(folder_labels(data, files, notes)), None, copy
    if data.suffix == ".npz":
        x, y = load_npz(data, labelled=True, notes=notes)
        labels = np.asarray(y)

        def save(target: Path, rows: Array) -> Path:
            np.savez_compressed(path := target.with_name(f"{target.name}.npz"), x=x[rows], y=labels[rows])
            return path

        return labels.astype(str), None, save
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

    return (table[:, label], table[:, columns.require([by], names, sheet.source, "--by")[0]] if by else None, write)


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


def split(
    data: Path,
    out: Path,
    reading: Reading,
    parties: int,
    groups: Sequence[str],
    by: str | None,
    overlap: float,
    test_share: float,
    seed: int,
    notes: list[str],
) -> list[tuple[Path, int, int]]:
    """Returns each file written, with its rows and classes. The test file, if any, is last."""
    if reading.rename or reading.scale or reading.lacks:
        raise InputError("`hmr split` copies columns as they are; give --rename, --scale and --lacks to `hmr run`")
    folders.check_free(out)
    labels, values, write = _open(data, reading, by, notes)
    keys, rng = np.array([label_key(label) for label in labels], object), np.random.default_rng(seed)
    if not (labelled := np.flatnonzero(~np.isin(keys, ("", "?")))).size:
        raise InputError(f"{data} has no labelled rows")
    keys = keys[labelled]
    if values is None:
        owners = _by_class(keys, parties, groups, rng)
        names = [f"party{number + 1}" for number in range(len(groups) or parties)]
    else:
        sites, owners = np.unique(values[labelled].astype(str), return_inverse=True)
        if len(sites) > 64:
            raise InputError(f"the column {by!r} has {len(sites)} values, too many to make a party of each")
        names = [re.sub(r"[^\w-]+", "_", site).strip("_-")[:40] or "blank" for site in sites]
        if len({name.lower() for name in [*names, "test"]}) <= len(names):
            names = [f"{number + 1}-{name}" for number, name in enumerate(names)]
    owners = np.where(
        (rng.random(len(keys)) < overlap) & (owners >= 0), rng.integers(len(names), size=len(keys)), owners
    )
    if dropped := len(labels) - int((owners >= 0).sum()):
        notes.append(f"left out {dropped} row(s) with no label, or of a class that --classes does not name")
    tested = hold_back(np.unique(keys.astype(str), return_inverse=True)[1], test_share, rng) & (owners >= 0)
    shares = {name: (owners == number) & ~tested for number, name in enumerate(names)} | {"test": tested}
    out.mkdir(parents=True, exist_ok=True)
    return [
        (write(out / name, labelled[rows]), int(rows.sum()), len(set(keys[rows])))
        for name, rows in shares.items()
        if rows.any()
    ]
