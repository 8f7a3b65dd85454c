"""The image files in a folder, and the classes that its subfolders give them."""

import os
import re
from pathlib import Path

from hmr_common.errors import InputError, listing

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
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
    if broken := [path for path in found if not path.exists()]:
        raise InputError(f"{broken[0]} is a link to something that is not there; mend or remove it")
    return sorted(path for path in found if path.is_file())


def image_files(folder: Path, notes: list[str]) -> list[Path]:
    visible = _visible_files(folder)
    if strays := [path.name for path in visible if path.suffix.lower() not in _SUFFIXES]:
        notes.append(f"{folder}: skipped {len(strays)} file(s) that are not images: {listing(strays, 3)}")
    if not (files := [path for path in visible if path.suffix.lower() in _SUFFIXES]):
        raise InputError(f"{folder} holds no images; a folder of data holds class/image files")
    return files


def folder_labels(folder: Path, files: list[Path], notes: list[str]) -> list[str]:
    """Each file's class, which is the first folder on its path. Empty for a file that is in none."""
    paths = [path.relative_to(folder).parts[:-1] for path in files]
    inner: dict[str, set[str]] = {}
    for parts in filter(None, paths):
        inner.setdefault(parts[0], set()).update(parts[1:2])
    splits = [name for name in inner if _SPLIT.fullmatch(name.lower())]
    # A class may be called "train" or "test", but hardly both.
    if len(splits) > 1 or (len(inner) == 1 and splits and inner[splits[0]]):
        first = min(splits, key=lambda name: "train" not in name.lower())
        raise InputError(
            f"{folder} holds {listing(splits)}, which look like splits of the data and not like classes. "
            f"Give the folder that holds a folder for each class, such as {folder / first}"
        )
    if inner and len(repeated := set.intersection(*inner.values())) > 1:
        notes.append(
            f"{folder}: the classes are {listing(inner)}, and the folders inside them, such as "
            f"{listing(sorted(repeated), 3)}, are not. If those are the classes, give the folder that holds them"
        )
    return [parts[0] if parts else "" for parts in paths]
