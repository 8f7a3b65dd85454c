"""An encoder's published files: where they are, which of them count, and their digest."""

import hashlib
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hmr_common.encoders import hub
from hmr_common.errors import InputError
from hmr_common.extras import require

Takes = Literal["prose", "images"]

# Openly licensed, 90 MB, and quick without a GPU. Its vectors are short, which keeps the noise of a private
# run low. It was trained on English. It is pinned, so that sites which start on different days still agree.
DEFAULT_FOR_PROSE = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_DEFAULT_DIGEST = "0b40d68aaba88031619478e4aa310c939095b6ab5d4e584611d30752d206543c"

# Only files with these names are downloaded, hashed or shown to a library, so no pickle and no code ever is.
# Stored models hold digests, so these lists must not change.
_TOKENIZER = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
_PROCESSOR = ("preprocessor_config.json", "processor_config.json")
_SETTINGS = ("config.json", "modules.json", "sentence_*_config.json", "config_sentence_transformers.json")
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_SAFETENSORS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
_ONNX = ("model.onnx", "model.onnx_data", "onnx/model.onnx", "onnx/model.onnx_data")
_DESCRIPTION = (*_TOKENIZER, *_PROCESSOR, *_SETTINGS, *_TOKENIZER_SETTINGS)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def _with_modules(*names: str) -> list[str]:
    """A sentence encoder keeps each of its steps in a numbered folder, such as 1_Pooling."""
    return [*names, *(f"[0-9]_*/{name}" for name in names)]


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]


def has_safetensors(folder: Path) -> bool:
    return bool(_matching(folder, *_SAFETENSORS, *(f"0_*/{name}" for name in _SAFETENSORS)))


def processor_folder(folder: Path) -> Path:
    """The folder that holds a vision encoder's settings and weights."""
    return _matching(folder, *_with_modules(*_PROCESSOR))[0].parent


@dataclass(frozen=True)
class Origin:
    """A folder of published files. `name` may be told to others: it is never a path."""

    name: str
    folder: Path
    revision: str = ""  # the hub's commit

    @cached_property
    def files(self) -> dict[str, Path]:
        """The files that decide the encoder's output, by their place in the folder."""
        weights = _with_modules(*_SAFETENSORS) if has_safetensors(self.folder) else _ONNX
        if not _matching(self.folder, *weights):
            raise InputError(
                f"the encoder {self.name} has no model.safetensors and no model.onnx. Weights in other formats can "
                "run code as they load, so HMR does not read them. Choose an encoder that has one of the two"
            )
        paths = _matching(self.folder, *weights, *_with_modules(*_DESCRIPTION))
        return dict(sorted((path.relative_to(self.folder).as_posix(), path) for path in paths))

    @cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for place, path in self.files.items():
            whole.update(f"{place} {_file_digest(path)}\n".encode())
        return whole.hexdigest()

    def checked(self, needed: str, digest: str) -> "Origin":
        if self.digest != digest:
            raise InputError(
                f"the encoder {self.name} has the digest {self.digest[:16]}, but {needed} with the digest "
                f"{digest[:16]} is needed. Name an unchanged copy of its files with --encoder FOLDER or NAME@REVISION"
            )
        return self

    def check_takes(self, takes: Takes) -> None:
        names = {path.name for path in self.files.values()}
        reads_text, reads_images = bool(names & set(_TOKENIZER)), bool(names & set(_PROCESSOR))
        if takes == "prose" and not reads_text:
            cause = "is made for images" if reads_images else "has no tokenizer"
            raise InputError(
                f"the encoder {self.name} {cause}, so it cannot read prose. "
                "Name a text encoder, such as sentence-transformers/all-MiniLM-L6-v2"
            )
        if takes == "images" and not reads_images:
            cause = "is made for text" if reads_text else "has no preprocessor_config.json (timm's models have none)"
            raise InputError(
                f"the encoder {self.name} {cause}, so it cannot read images. "
                "Name a vision encoder, such as facebook/dinov2-small"
            )

    def copy_to(self, folder: Path) -> Path:
        """A copy that holds nothing but the files in the digest."""
        for place, path in self.files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / place)
        return folder


def _file_digest(path: Path) -> str:
    if path.suffix in (".json", ".txt"):  # git on Windows changes the ends of lines
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name))


def find(name_or_folder: str) -> Origin:
    """The encoder that the user named. A folder goes before a hub name that is spelt the same."""
    folder = Path(name_or_folder).expanduser()
    if name_or_folder and folder.is_dir():
        return Origin(folder.resolve().name, folder.resolve())
    name, at, revision = name_or_folder.partition("@")
    if not is_hub_name(name) or (at and not _REVISION.fullmatch(revision)):
        raise InputError(
            f"the encoder {name_or_folder!r} is neither a folder nor a Hugging Face name. "
            f"A name includes its owner, as in {DEFAULT_FOR_PROSE}, and may end in @REVISION"
        )
    if name == DEFAULT_FOR_PROSE and not revision:
        return with_digest(name, _DEFAULT_REVISION, _DEFAULT_DIGEST)
    return download(name, revision or None)


def download(name: str, revision: str | None = None) -> Origin:
    """What the cache has for a branch stays in use, however the branch moves."""
    require("encoders", "an encoder", "huggingface_hub")
    for patterns in (_with_modules(*_DESCRIPTION, *_SAFETENSORS), [*_with_modules(*_DESCRIPTION), *_ONNX]):
        folder = hub.from_cache(name, revision, patterns) or hub.from_network(name, revision, patterns)
        if has_safetensors(folder):
            break
    return Origin(name, folder, folder.name)


def with_digest(name: str, revision: str | None, digest: str) -> Origin:
    """Any revision whose files have that digest will do. A mirror may hold only the newest."""
    for folder in sorted(hub.cached_revisions(name), key=lambda folder: folder.name != revision):
        with suppress(InputError):  # it has no weights
            if (cached := Origin(name, folder, folder.name)).digest == digest:
                return cached
    try:
        found = download(name, revision)
    except hub.NoSuchRevision:
        found = download(name)
    return found.checked(name, digest)
