"""Structured logs for the services. Callers pass names, counts and digests, never a cell or a label."""

import json
import logging
import sys
from datetime import UTC, datetime

LOGGER = logging.getLogger("hmr")
LOGGER.addHandler(logging.NullHandler())


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    LOGGER.log(level, name, extra={"fields": fields})


def warning(name: str, **fields: object) -> None:
    event(name, logging.WARNING, **fields)


class _JsonLines(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        head = {"time": now(), "level": record.levelname.lower(), "process": self._process, "event": record.msg}
        return json.dumps(head | getattr(record, "fields", {}), default=str)


def log_as_json(process: str) -> None:
    """One JSON object a line, on standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines(process))
    LOGGER.handlers = [handler]
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
