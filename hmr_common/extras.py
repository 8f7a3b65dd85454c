"""The libraries that come only with an extra."""

from importlib.util import find_spec

from hmr_common.errors import InputError


def require(extra: str, what: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{what} needs {' and '.join(missing)}. Run: pip install 'hmr-multiparty[{extra}]'")
