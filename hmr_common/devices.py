"""Where networks run."""

import platform
import re
import shutil
import sys
from functools import cache

from hmr_common import logs
from hmr_common.errors import InputError


def check_device_name(name: str) -> str:
    if not re.fullmatch(r"auto|(cpu|cuda|mps|xpu)(:\d+)?", name):
        raise InputError(f"there is no device {name!r}. Use auto, cpu, cuda, cuda:1 or mps")
    return name


def _fault(device: str) -> str:
    """Empty if a sum runs there. torch also calls a GPU available that is full, or too old for its build."""
    import torch

    try:
        torch.ones(2, device=device).sum().cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


@cache
def _best() -> str:
    import torch

    for device, backend in {"cuda": torch.cuda, "mps": torch.backends.mps}.items():
        if backend.is_available():
            if not (fault := _fault(device)):
                return device
            logs.warning("the GPU does not work, so the CPU is used", device=device, reason=fault)
    return "cpu"


def choose_device(wanted: str) -> str:
    """torch is slow to import, so `auto` imports it only on a machine that shows signs of a GPU."""
    if wanted == "auto":
        has_signs = shutil.which("nvidia-smi") or (platform.system(), platform.machine()) == ("Darwin", "arm64")
        return _best() if has_signs or "torch" in sys.modules else "cpu"
    if wanted != "cpu" and _fault(wanted):
        raise InputError(
            f"networks cannot run on {wanted!r}: that device is not available here. Use --device auto or cpu"
        )
    return wanted


def scoring_device(wanted: str, has_plain_images: bool) -> str:
    """Only networks for images gain from a GPU, so a table's party or model never loads torch for one."""
    return choose_device(wanted) if has_plain_images else "cpu"
