"""Adding up the masked shares of the rounds in which it is this party's turn."""

import threading
from collections.abc import Sequence

import numpy as np

from hmr_common.errors import Refused
from hmr_common.protocol.messages import MaskedShare, Total

_TOTALS_KEPT = 2  # the next of this party's rounds cannot end before all have the total of the last


class Adder:
    """It holds one share for each party, and needs no key. Any call may be repeated, or arrive late."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._shares: dict[str, MaskedShare] = {}
        self._totals: dict[tuple[str, int], bytes] = {}

    def add_up(self, caller: str, share: MaskedShare, parties: Sequence[str], seconds: float) -> Total:
        """Waits that long for the others. A share without content only asks."""
        wanted = share.attempt, share.round

        def missing() -> list[str]:
            held = {name for name, each in self._shares.items() if (each.attempt, each.round) == wanted}
            return [name for name in parties if name not in held]

        with self._changed:
            is_over = any(attempt == share.attempt and number >= share.round for attempt, number in self._totals)
            if share.content and not is_over:
                self._shares[caller] = share
                if not missing():
                    self._keep(wanted, _sum([self._shares[name] for name in parties]))
            if self._changed.wait_for(lambda: wanted in self._totals, seconds):
                return Total(content=self._totals[wanted])
            return Total(missing=tuple(missing()))

    def _keep(self, wanted: tuple[str, int], total: bytes) -> None:
        self._totals = dict([*self._totals.items(), (wanted, total)][-_TOTALS_KEPT:])
        self._shares.clear()
        self._changed.notify_all()


def _sum(shares: Sequence[MaskedShare]) -> bytes:
    width, size = shares[0].width, len(shares[0].content)
    if not width or size % width or any((share.width, len(share.content)) != (width, size) for share in shares):
        raise Refused("the parties' shares differ in size; do all run the same HMR?")
    total = np.zeros(size // width, f"<i{width}")
    for share in shares:
        total += np.frombuffer(share.content, total.dtype)  # it wraps, which is how the masks cancel
    return total.tobytes()
