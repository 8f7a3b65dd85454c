"""The user's cache of encoders in ONNX form. Each is converted once, and appears whole or not at all."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from hmr_common.encoders.origins import Origin, Takes
from hmr_common.errors import HmrError, InputError
from hmr_common.extras import require

CACHE_VARIABLE = "HMR_CACHE"
_LAYOUT = 1  # raise it when a release converts differently


def place(digest: str, takes: Takes, side: int) -> Path:
    """The folder that holds this encoder, once it has been converted."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hmr"
    cache = Path(os.environ.get(CACHE_VARIABLE) or usual).expanduser().absolute()
    return cache / "encoders" / f"{digest}-{takes}-{side}-{_LAYOUT}"


def convert(source: Origin, takes: Takes, side: int) -> Path:
    """The folder of converted files. Of several processes that ask at once, one converts and the rest wait."""
    source.check_takes(takes)
    folder = place(source.digest, takes, side)
    if folder.is_dir():
        return folder
    require("encoders", "an encoder", "transformers", "sentence_transformers")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                _fill(folder, source, takes, side)
    except OSError as error:
        raise HmrError(
            f"cannot keep the encoder {source.name} in {folder.parent}: {error.strerror}. "
            f"Set {CACHE_VARIABLE} to a folder that you can write to, on a disk with room"
        ) from error
    return folder


def _fill(folder: Path, source: Origin, takes: Takes, side: int) -> None:
    scratch = folder.with_suffix(".part")
    shutil.rmtree(scratch, ignore_errors=True)  # a killed process may have left it
    try:
        published = source.copy_to(scratch / "published")
        (target := scratch / "converted").mkdir()
        _ask_child(source.name, published=str(published), target=str(target), takes=takes, side=side)
        target.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _ask_child(name: str, **order: object) -> None:
    """The child loads torch and transformers, and its end gives their memory back."""
    command = [sys.executable, "-P", "-m", "hmr_common.encoders.conversion"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=offline, text=True) as child:
        assert child.stdin and child.stdout
        print(json.dumps(order), file=child.stdin, flush=True)
        line = child.stdout.readline()
    if not line:
        raise HmrError(
            f"the process that converts the encoder {name} ended with status {child.returncode}. "
            "It may have run out of memory: free some, or choose a smaller encoder"
        )
    if "error" in (answer := json.loads(line)):
        error = InputError(f"cannot use the encoder {name}: {answer['error']}")
        raise error from RuntimeError(answer["traceback"])
