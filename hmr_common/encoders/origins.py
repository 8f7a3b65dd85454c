"""An encoder's published files: where they are, which of them count, and their digest."""

import hashlib
import re
import shutil
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hmr_common.errors import HmrError, InputError
from hmr_common.extras import require

Takes = Literal["prose", "images"]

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
            cause = "is made for text" if reads_text else "has no preprocessor_config.json"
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
    if not is_hub_name(name_or_folder):
        raise InputError(
            f"the encoder {name_or_folder!r} is neither a folder nor a Hugging Face name. "
            "A name includes its owner, as in sentence-transformers/all-MiniLM-L6-v2"
        )
    return download(name_or_folder)


def download(name: str) -> Origin:
    """The hub's client keeps what it downloads, and uses that copy when there is no network."""
    require("encoders", "an encoder", "huggingface_hub")
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    remedy = (
        f"Check the name and the network. Or run `hf download {name} --local-dir FOLDER` on a machine that has "
        "a connection, copy the folder here, and pass --encoder FOLDER"
    )
    try:
        with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            folder = Path(snapshot_download(name, allow_patterns=_with_modules(*_DESCRIPTION, *_SAFETENSORS)))
            if not has_safetensors(folder):
                folder = Path(snapshot_download(name, allow_patterns=[*_with_modules(*_DESCRIPTION), *_ONNX]))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"cannot download the encoder {name}: there is no such folder, and Hugging Face has no public model of "
            "that name. Check the spelling. For a private or gated model, run `hf auth login` first"
        ) from None
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise HmrError(f"cannot download the encoder {name} ({cause}). {remedy}") from error
    return Origin(name, folder)
