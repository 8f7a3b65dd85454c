"""Warnings that a certificate will soon expire."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from hmr_common import logs
from hmr_common.net.certificates import identify

_NOTICE = timedelta(days=30)
_BETWEEN_WARNINGS = timedelta(days=1)


def is_near(certificate: str) -> bool:
    return identify(certificate).expires < datetime.now(UTC) + _NOTICE


def _warn(certificates: Mapping[str, str]) -> None:
    for name, certificate in certificates.items():
        if is_near(certificate):
            logs.warning(
                "certificate expires",
                member=name,
                on=f"{identify(certificate).expires:%Y-%m-%d}",
                remedy=f"on the scheduler's host, run `hmr members renew FOLDER {name}`",
            )


@contextmanager
def watching(certificates: Callable[[], Mapping[str, str]]) -> Iterator[None]:
    """Warn now, and daily while a service runs. `certificates` gives them by member."""
    stopped = threading.Event()

    def daily() -> None:
        while not stopped.wait(_BETWEEN_WARNINGS.total_seconds()):
            _warn(certificates())

    _warn(certificates())
    threading.Thread(target=daily, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
