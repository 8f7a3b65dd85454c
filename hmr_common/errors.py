"""Errors whose message is meant for a person."""

from collections.abc import Iterable


class HmrError(Exception):
    """Anything that stops HMR for a reason that it can name. Exit status 1."""

    exit_status = 1


class InputError(HmrError, ValueError):
    """The data or the settings are wrong. Exit status 2."""

    exit_status = 2


class Refused(HmrError):
    """A message, model or caller was turned away. Asking again will not help."""


class Denied(Refused):
    """The caller is not who it must be for this call."""


class Throttled(Refused):
    """The caller is over its rate limit."""


class Unreachable(HmrError):
    """The other side did not answer, or is not ready. Asking again may help."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted items for a message, cut short when there are many."""
    names = [repr(str(item)) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
