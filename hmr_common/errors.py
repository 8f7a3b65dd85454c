"""Errors whose message is meant for a person."""

from collections.abc import Iterable


def plain(text: object) -> str:
    """Text that is safe to show: control characters in a name or a label could drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


class HmrError(Exception):
    """Anything that stops HMR for a reason that it can name. Exit status 1."""

    exit_status = 1

    def __str__(self) -> str:
        return plain(super().__str__())  # Python prints an uncaught error as it is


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


class PasswordRefused(HmrError):
    """A proxy did not take the password. Asking again could lock the account, so nothing may retry. Exit status 2."""

    exit_status = 2


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quoted items for a message, cut short when there are many."""
    names = [repr(str(item)) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
