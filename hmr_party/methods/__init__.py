"""The methods, with a folder for each.

A folder's `__init__.py` describes the method's tasks, and declares in `DISCLOSES` what may leave a party under it. Its
`method.py` does those tasks. The scheduler knows only their order, from `hmr_common.protocol.strategies`.
"""

from importlib import import_module
from typing import Any

from hmr_common.protocol.run_settings import RunSettings


def declared_by(run: RunSettings) -> frozenset[str]:
    """Give the keys of `DISCLOSURES` that may leave a party. Its settings can only make them fewer."""
    declared: frozenset[str] = import_module(f"{__name__}.{run.method}").DISCLOSES
    return declared


def method_of(run: RunSettings) -> Any:
    """Give the class. It is imported only now, since each needs other libraries."""
    return import_module(f"{__name__}.{run.method}.method").METHOD
