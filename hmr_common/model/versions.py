"""Delivering a model to a folder without losing the one that was there."""

import zipfile
import zlib
from pathlib import Path

from hmr_common import limits
from hmr_common.errors import InputError
from hmr_common.model.bundle import INDEX, MODEL_FILE, Bundle, Index
from hmr_common.records import digest
from hmr_common.schema import Schema
from hmr_common.storage import files

VERSIONS_FOLDER = "versions"


def keep_version(path: Path, version: int, owner_only: bool) -> None:
    """Copy a file to versions/, with the number in its name."""
    name, content = f"{path.stem}-{version}", files.read(path)
    kept = files.owner_only_folder(path.parent / VERSIONS_FOLDER) / f"{name}{path.suffix}"
    # Two models can share a number, as when a partial model was mended.
    if kept.exists() and files.read(kept) != content:
        kept = kept.with_stem(f"{name}-{digest(content)[:8]}")
    files.write(kept, content, owner_only)


def deliver(path: Path, content: bytes, owner_only: bool = False) -> None:
    """Write a model file. A different one in its place is first copied to versions/NAME-VERSION.hmr."""
    if path.exists() and files.read(path) != content:
        keep_version(path, _version_of(path), owner_only)
    files.write(path, content, owner_only)


def last_version(folder: Path) -> int:
    """The highest version of the combined model that was ever delivered there, or 0."""
    return max(map(_version_of, _delivered(folder)))


def earlier_model(folder: Path, latest: int, schema: Schema) -> Bundle | None:
    """The last whole model there with a version up to `latest`, if it takes the same rows as the schema."""
    versions = {path: _version_of(path) for path in _delivered(folder)}
    last = max((version for version in versions.values() if version <= latest), default=0)
    for bundle in (Bundle.load(path) for path, version in versions.items() if last and version == last):
        if not bundle.shortfall and bundle.schema.takes_the_rows_of(schema):
            return bundle
    return None


def _delivered(folder: Path) -> list[Path]:
    return [folder / MODEL_FILE, *sorted((folder / VERSIONS_FOLDER).glob("model-*.hmr"))]


def _version_of(path: Path) -> int:
    """0 for a file that is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(INDEX) as index:
            return Index.from_bytes(index.read(limits.MANIFEST_BYTES), path).version
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, KeyError, InputError):
        return 0
