"""Results on standard output; progress and warnings on standard error. Users' text is never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hmr_common.errors import plain


def _console(stderr: bool) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=200 if piped else None)


out, err = _console(False), _console(True)


def say(text: object = "") -> None:
    out.print(plain(text), soft_wrap=True)


def say_exactly(text: object) -> None:
    """For what a script may read back, such as a path. Only a terminal gets it escaped."""
    print(plain(text) if sys.stdout.isatty() else text)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def tell(text: str) -> None:
    """For what is neither a result nor a warning."""
    err.print(plain(text), soft_wrap=True)


def complain(kind: str, message: str) -> None:
    err.print(Text.assemble((f"{kind}: ", "bold red" if kind == "error" else "yellow"), plain(message)), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """The first `left` columns are text, and the rest figures."""
    built = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, heading in enumerate(headings):
        built.add_column(Text(plain(heading)), justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        built.add_row(*(Text(plain(cell)) for cell in row))
    return built
