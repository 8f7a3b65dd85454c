"""Warnings. A command that has none to give need not load the library that prints them."""

from collections.abc import Iterator
from contextlib import contextmanager


def warn(text: str) -> None:
    from hmr.cli.console import complain

    complain("warning", text)


@contextmanager
def noting() -> Iterator[list[str]]:
    """A list whose entries are shown as warnings at the end, whether or not the block fails."""
    notes: list[str] = []
    try:
        yield notes
    finally:
        for note in dict.fromkeys(notes):
            warn(note)
