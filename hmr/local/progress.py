"""How a run tells its caller what is happening."""

import warnings

from hmr_common.errors import plain
from hmr_common.protocol.messages import Status


class Watcher:
    """For Python callers: notes become warnings, and there is no progress display."""

    def note(self, text: str) -> None:
        warnings.warn(plain(text), stacklevel=2)

    def progress(self, status: Status) -> None:
        pass

    def embedding(self, party: str, done: int, total: int) -> None:
        pass

    def training(self, party: str, done: int, total: int) -> None:
        pass

    def announce(self, text: str) -> None:
        pass

    def doing(self, what: str) -> None:
        pass
