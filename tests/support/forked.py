"""`hmr`, with its output in files: python -m tests.support.forked STDOUT STDERR ARGUMENTS...

A fork server imports this first, and so all that most commands need.
"""

import atexit
import os
import sys
import threading

import hmr.local.runner
import hmr.predict.batch
import hmr.report.page  # noqa: F401
from hmr import cli


def _end(status):
    """As Python ends, but without freeing each object, which would copy most of the server's memory."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    for number in (1, 2):
        os.dup2(os.open(sys.argv.pop(1), os.O_WRONLY | os.O_APPEND), number)
    try:
        cli.main()
    except SystemExit as end:
        _end(end.code or 0)
else:
    cli.make_app()
