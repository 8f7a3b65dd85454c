"""Which process speaks for each party, when more than one claims to."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hmr_common.errors import Refused, Unreachable
from hmr_common.protocol.messages import HEARTBEAT_SECONDS, MOST_RIVALS, SyncRequest

SILENCE_SECONDS = 5 * HEARTBEAT_SECONDS


@dataclass
class _Holder:
    instance: str
    heard: float
    rivals: dict[str, bool] = field(default_factory=dict)  # each, and whether the holder has answered it


class Copies:
    """One process holds a party's name until it falls silent. Any other, a rival, waits.

    The holder is told of its rivals, and names them in its next call. That proves that both were running at once, which
    no delayed message from a killed process can. Only then is the rival refused.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._started = clock, clock()
        self._holders: dict[str, _Holder] = {}

    def admit(self, party: str, request: SyncRequest) -> None:
        if not request.instance:
            return
        now, holder = self._clock(), self._holders.get(party)
        if holder and holder.instance == request.instance:
            holder.heard = now
            holder.rivals |= {rival: True for rival in request.rivals if rival in holder.rivals}
        elif holder is None or self.is_silent(party):
            self._holders[party] = _Holder(request.instance, now)
        elif holder.rivals.setdefault(request.instance, False):
            raise Refused(f"another copy of party {party!r} is running. Stop one, and keep the folder of the first")
        else:
            raise Unreachable(f"another process spoke for party {party!r} a moment ago")

    def is_silent(self, party: str) -> bool:
        heard = self._holders[party].heard if party in self._holders else self._started
        return self._clock() - heard > SILENCE_SECONDS

    def rivals(self, party: str) -> tuple[str, ...]:
        rivals = self._holders[party].rivals if party in self._holders else {}
        return tuple(rival for rival, answered in rivals.items() if not answered)[:MOST_RIVALS]
