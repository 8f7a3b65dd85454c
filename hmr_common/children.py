"""How a process started by `hmr run` talks to it: JSON lines on its standard input and output."""

import errno
import json
import os
import signal
import sqlite3
import threading
import traceback
from collections.abc import Callable
from typing import Any

from hmr_common.errors import HmrError
from hmr_common.startup import start_lightly

Tell = Callable[..., None]
Ask = Callable[[], dict[str, Any]]


def explain(error: BaseException) -> tuple[str, int]:
    """A message for a person, and the exit status."""
    if isinstance(error, HmrError):
        return str(error), error.exit_status
    if isinstance(error, MemoryError):
        return "there is not enough memory; free some, use fewer rows or a smaller model, or use a larger machine", 1
    if isinstance(error, sqlite3.OperationalError):
        return f"cannot store its state: {error}. Free some space or mend that, and the same command resumes", 1
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return (
            f"the disk is full{where}. Free some space, and give the same command again; a run goes on where it was",
            1,
        )
    if isinstance(error, OSError):
        return f"{error.strerror or error}" + (f": {error.filename}" if error.filename else ""), 1
    return f"{type(error).__name__}: {error} (--debug shows where)", 1


def run_child(main: Callable[[Ask, Tell], None]) -> None:
    """Run `main`, report its failure if any, and end as soon as the parent does, however that ends."""
    import queue

    start_lightly()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends us
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a user's model prints must not pass for a message
    # On Windows, a library that looks at standard input as it loads hangs while a thread is reading from it.
    parent = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    orders: queue.Queue[dict[str, Any]] = queue.Queue()

    def listen() -> None:
        for line in parent:
            orders.put(json.loads(line))
        os._exit(0)

    def tell(**fields: Any) -> None:
        print(json.dumps(fields), file=channel, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    try:
        main(orders.get, tell)
    except Exception as error:
        message, status = explain(error)
        tell(error=message, status=status, traceback=traceback.format_exc())
        os._exit(status)
    tell(done=True)
    threading.Event().wait()
