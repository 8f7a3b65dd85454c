"""The libraries that only encoders need."""

from importlib.util import find_spec

from hmr_common.errors import InputError


def require(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"an encoder needs {' and '.join(missing)}. Run: pip install 'hmr-multiparty[encoders]'")
