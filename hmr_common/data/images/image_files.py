"""The image files in a folder, and the classes that its subfolders give them."""

import os
import re
from collections import defaultdict
from pathlib import Path

from hmr_common.data.readers.compression import bare_suffix
from hmr_common.data.readers.other_formats import advice_for, format_of
from hmr_common.errors import InputError, listing

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xls"}  # for a list of the images' labels
_SPLIT = re.compile(r"(.*[_ -])?(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)([_ -]?(set|data|images))?")


def _visible_files(folder: Path) -> list[Path]:
    """Linked folders are entered too, unless they lead back to a folder above them."""

    def fail(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    found = []
    for here, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        above = {path.resolve() for path in (Path(here), *Path(here).parents)}
        visible = (name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = [name for name in visible if Path(here, name).resolve() not in above]
        found += [Path(here, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.is_file() or not path.exists())


def _note_unread(folder: Path, strays: list[Path], files: list[Path], notes: list[str]) -> list[str]:
    """Say what was skipped, and what that costs. Returns the advice for each format that is known and not read."""
    by_format: dict[str | None, list[Path]] = defaultdict(list)
    for path in strays:
        by_format[format_of(path)].append(path)
    if others := [path.name for path in by_format.pop(None, ())]:
        notes.append(f"{folder}: skipped {len(others)} file(s) that are not images: {listing(others, 3)}")
    with_images = {_top(folder, path) for path in files}
    for name, paths in by_format.items() if files else ():
        lost = sorted({_top(folder, path) for path in paths} - with_images - {""})
        cost = f", and so has lost the whole class {listing(lost)}" if lost else ""
        notes.append(f"{folder}: skipped {len(paths)} {name} file(s){cost}. {advice_for(str(name))}")
    return [advice_for(str(name)) for name in by_format]


def _top(folder: Path, path: Path) -> str:
    """The first folder on the path, or "" for a file that is in none."""
    return next(iter(path.relative_to(folder).parts[:-1]), "")


def image_files(folder: Path, notes: list[str], plainly: bool = False) -> list[Path]:
    """With `plainly`, there may be none, and a broken link is kept, to be left out like any damaged image."""
    visible = _visible_files(folder)
    if not plainly and (broken := [path for path in visible if not path.exists()]):
        raise InputError(f"{broken[0]} is a link to something that is not there; mend or remove it")
    files = [path for path in visible if path.suffix.lower() in _SUFFIXES]
    lists = [path for path in visible if path.parent == folder and bare_suffix(path) in TABLE_SUFFIXES]
    advice = _note_unread(folder, sorted(set(visible) - {*files, *lists}), files, notes)
    if not files:
        remedy = ". ".join(advice) or "A folder of data holds class/image files, or Parquet parts"
        if not plainly:
            raise InputError(f"{folder} holds no images that can be read. {remedy}")
        notes.append(f"{folder} holds no images that can be read. {remedy}")
    return files


def folder_labels(folder: Path, files: list[Path], notes: list[str], plainly: bool = False) -> list[str]:
    """Each file's class, which is the first folder on its path. Empty for a file that is in none."""
    inner: dict[str, set[str]] = {}
    for parts in filter(None, (path.relative_to(folder).parts[:-1] for path in files)):
        inner.setdefault(parts[0], set()).update(parts[1:2])
    splits = [name for name in inner if _SPLIT.fullmatch(name.lower())]
    # A class may be called "train" or "test", but hardly both.
    if len(splits) > 1 or (len(inner) == 1 and splits and inner[splits[0]]):
        first = min(splits, key=lambda name: "train" not in name.lower())
        doubt = (
            f"{folder} holds {listing(splits)}, which look like splits of the data and not like classes. "
            f"Give the folder that holds a folder for each class, such as {folder / first}"
        )
        if not plainly:
            raise InputError(doubt)
        notes.append(doubt)
    elif inner and len(repeated := set.intersection(*inner.values())) > 1:
        notes.append(
            f"{folder}: the classes are {listing(inner)}, and the folders inside them, such as "
            f"{listing(sorted(repeated), 3)}, are not. If those are the classes, give the folder that holds them"
        )
    return [_top(folder, path) for path in files]
