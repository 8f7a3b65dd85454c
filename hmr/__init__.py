"""One classifier from several parties' private models. See docs/python.md.

These names are the whole public interface. Each is imported on first use, so that `hmr --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hmr_common import __version__ as __version__

if TYPE_CHECKING:
    from hmr.api import Party, Result, run
    from hmr.model import Model, load
    from hmr_common.errors import HmrError, InputError
    from hmr_common.margin import Margins, MaxModel, max_model, mpmc_margin
    from hmr_party.plugins import Calibration, Violations

__all__ = [
    "Calibration",
    "HmrError",
    "InputError",
    "Margins",
    "MaxModel",
    "Model",
    "Party",
    "Result",
    "Violations",
    "load",
    "max_model",
    "mpmc_margin",
    "run",
]
_HOMES = {
    "hmr.api": ("Party", "Result", "run"),
    "hmr.model": ("Model", "load"),
    "hmr_common.errors": ("HmrError", "InputError"),
    "hmr_common.margin": ("Margins", "MaxModel", "max_model", "mpmc_margin"),
    "hmr_party.plugins": ("Calibration", "Violations"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'hmr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
