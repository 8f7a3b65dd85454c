"""Where images and their labels come from: folders of classes, a folder with a list of labels, or an .npz."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from hmr_common.data.cells.rules import as_text
from hmr_common.data.dataset import group_keys
from hmr_common.data.images import pixels
from hmr_common.data.images.image_files import TABLE_SUFFIXES, folder_labels, image_files
from hmr_common.data.images.signals import refuse_signals
from hmr_common.data.readers import columns
from hmr_common.data.readers.compression import bare_suffix
from hmr_common.data.readers.npz import load_npz
from hmr_common.data.readers.opening import note_unused
from hmr_common.data.readers.sheets import Sheet
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.errors import InputError, listing
from hmr_common.names import encodable
from hmr_common.rows import Array
from hmr_common.settings import PartySettings, Reading

_FILE_COLUMNS = ("file_name", "filename", "file", "path", "image_path", "image", "image_id")
_OF_LISTS = ("label", "header", "columns", "separator", "encoding", "sheet", "skip_rows")
_OF_TABLES = ("types", "missing", "recode", "ignore", "rename", "scale", "lacks", "decimal", "day_first", "bounds")


@dataclass(frozen=True)
class Pictures:
    """Images, each with its label as it is written. That is "" where it has none."""

    each: list[Path] | Array
    spellings: list[str]
    sources: Array  # file names within the folder, or places in the array
    label: str = ""  # the column of the list that the labels came from
    groups: Array | None = None
    text_labels: bool = False
    stored_shape: tuple[int, ...] = ()  # of an array

    def only(self, kept: Array) -> "Pictures":
        if kept.all():
            return self
        places = np.flatnonzero(kept)
        return replace(
            self,
            each=[self.each[at] for at in places] if isinstance(self.each, list) else self.each[kept],
            spellings=[self.spellings[at] for at in places],
            sources=self.sources[kept],
            groups=None if self.groups is None else self.groups[kept],
        )


def note_table_flags(
    reading: Reading, source: object, notes: list[str], has_list: bool = False, has_groups: bool = False
) -> None:
    unused = [*_OF_TABLES, "categories", "query", "key", *(() if has_list else _OF_LISTS)]
    if has_groups:
        unused.remove("missing")
    note_unused(reading, unused, f"{source} holds images{'' if has_list else ' with no list of labels'}", notes)


def _list_in(folder: Path, reading: Reading, known: list[str], notes: list[str], plainly: bool) -> Sheet | None:
    """The table in the folder that has the label column."""
    tables = sorted(path for path in folder.iterdir() if bare_suffix(path) in TABLE_SUFFIXES and path.name[0] != ".")
    if tables and not reading.label:
        notes.append(f"{folder}: if {tables[0].name} lists the images' labels, name its label column with --label")
    for path in tables if reading.label else ():
        sheet = open_sheet(path, reading, known, remarks := [], plainly)  # type: ignore[var-annotated]
        if columns.find(known[0], reading.columns or sheet.header or ()) is not None:
            notes += remarks
            return sheet
    if tables and reading.label:
        notes.append(f"{folder}: no table there, such as {tables[0].name}, has the column {reading.label!r}")
    return None


def _listed(
    found: Pictures, sheet: Sheet, reading: Reading, group: str | None, notes: list[str], plainly: bool
) -> Pictures:
    """Each image takes the line with its path. Unless `plainly`, its name will do, with or without its ending."""
    names, label = columns.training_names(sheet, reading, notes)
    chunks = sheet.all_chunks()

    def cells(place: int) -> list[str]:
        return [cell for chunk in chunks for cell in as_text(chunk.columns[place]).to_pylist()]

    usual = (place for name in _FILE_COLUMNS if (place := columns.find(name, names)) is not None)
    paths = [PurePosixPath(cell.replace("\\", "/")).as_posix() for cell in cells(next(usual, 0))]
    lines, labels = {path: line for line, path in reversed(list(enumerate(paths)))}, cells(label)
    if twice := [path for path, own in zip(paths, labels, strict=True) if labels[lines[path]] != own]:
        notes.append(f"{sheet.source} has several labels for {listing(dict.fromkeys(twice), 3)}; the first is taken")

    def line_of(source: str) -> int:
        path = PurePosixPath(source)
        ways = [source] if plainly else [source, path.name, path.stem]
        return next((lines[way] for way in ways if way in lines), -1)

    taken = np.array([line_of(source) for source in found.sources], int)
    if not plainly and len(np.unique(taken[taken >= 0])) < (taken >= 0).sum():
        raise InputError(f"{sheet.source} has a name that fits several images; list their paths within the folder")
    if unused := sorted(set(lines.values()) - set(taken.tolist())):
        notes.append(
            f"{sheet.source}: {len(unused):,} line(s) name no image, such as {paths[unused[0]]!r}. "
            "Give each image's path within the folder, in a column called file_name"
        )
    groups = None
    if group:
        (place,) = columns.require([group], names, sheet.source, "--group")
        codes = columns.missing_codes(group, reading, general=False)
        keys = group_keys(pa.array(cells(place), pa.string()), codes, sheet.source, notes)
        groups = np.append(keys, np.uint64(0))[taken]
    spellings = np.array([*labels, ""], object)[taken].tolist()
    return replace(found, spellings=spellings, label=names[label], groups=groups)


def in_folder(
    folder: Path, reading: Reading, notes: list[str], group: str | None = None, plainly: bool = False
) -> Pictures:
    """With `plainly`, no image has a say in another's label, and none stops the reading."""
    files = image_files(folder, notes, plainly)
    found = Pictures(files, [], np.array([encodable(file.relative_to(folder).as_posix()) for file in files], object))
    known = [reading.label or "", _FILE_COLUMNS[0], *filter(None, [group])]
    if sheet := _list_in(folder, reading, known, notes, plainly):
        return _listed(found, sheet, reading, group, notes, plainly)
    return replace(found, spellings=list(map(encodable, folder_labels(folder, files, notes, plainly))))


def in_archive(
    path: Path, notes: list[str], labelled: bool = True, split: str = "train", plainly: bool = False
) -> Pictures:
    x, y = load_npz(path, labelled, notes, split, plainly)
    spellings = [""] * len(x) if y is None else np.asarray(y, str).tolist()
    text_labels = y is not None and y.dtype.kind in "SU"
    return Pictures(
        pixels.as_images(x, path), spellings, np.arange(len(x)) + 1, text_labels=text_labels, stored_shape=x.shape
    )


def of_party(settings: PartySettings, notes: list[str], plainly: bool) -> Pictures:
    path = settings.data
    assert isinstance(path, Path)
    if settings.policy.consent_column or settings.policy.withhold:
        raise InputError(f"{path} holds images, which have no columns for `consent_column` or `withhold`")
    if settings.time:
        raise InputError(f"{path} holds images, and --time is for tables. Measure on later images with --test")
    if path.is_dir():
        found = in_folder(path, settings, notes, settings.group, plainly)
    else:
        found = in_archive(path, notes, plainly=plainly)
    if isinstance(found.each, np.ndarray) and not (settings.image_size or settings.encoder):
        refuse_signals(found.each, found.stored_shape, settings.pixel_range or (), plainly, path)
    if settings.group and found.groups is None:
        raise InputError(f"{path} holds images, so --group needs a list of them, whose label column --label names")
    note_table_flags(settings, path, notes, has_list=bool(found.label), has_groups=bool(settings.group))
    return found
