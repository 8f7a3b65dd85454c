"""The address of an HTTP proxy. It may hold a password, so no message quotes it."""

from urllib.parse import unquote, urlsplit

from hmr_common.errors import InputError

_FORM = "a proxy's address must be http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT"


def proxy_url(given: object) -> str:
    """The address in full, or nothing. gRPC would ignore one that it cannot read, and connect without the proxy."""
    if given is None or given == "":
        return ""
    if not isinstance(given, str) or not given.isascii() or not given.isprintable() or " " in given:
        raise InputError(_FORM)
    try:
        parts = urlsplit(given if "://" in given else f"http://{given}")
        port = parts.port
    except ValueError:
        raise InputError(_FORM) from None
    if parts.scheme != "http" or not parts.hostname or parts.path.strip("/") or parts.query or parts.fragment:
        raise InputError(_FORM)
    if unquote(parts.netloc).count("@") > 1:
        raise InputError("gRPC cannot use a proxy's user name or password that holds '@'; use an account without one")
    return f"http://{parts.netloc}" if port else f"http://{parts.netloc.removesuffix(':')}:80"
