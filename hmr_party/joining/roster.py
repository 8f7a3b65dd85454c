"""The members of a party's run, and its links to them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from hmr_common.errors import Refused, Unreachable
from hmr_common.protocol.messages import Member, PeerLink

_TRIES = 20  # at gathering one thing, since a peer may be restarting
T = TypeVar("T")


class Roster:
    def __init__(self, me: str, connect: Callable[[Member], PeerLink]) -> None:
        self.members: Sequence[Member] = ()  # as on the last board, the party itself included
        self.is_patient = True  # once the run has ended, nobody is waited for
        self._me, self._connect = me, connect
        self._links: dict[tuple[str, str], PeerLink] = {}
        self._failures: Counter[str] = Counter()

    def peer(self, name: str) -> PeerLink:
        member = next((member for member in self.members if member.name == name), None)
        if member is None or not member.address:
            raise Unreachable(f"party {name!r} has not joined")
        if (key := (member.address, member.tls_name)) not in self._links:
            self._links[key] = self._connect(member)
        return self._links[key]

    def gather(self, what: str, own: T | None, ask: Callable[[str], T]) -> dict[str, T]:
        """`own`, and each present peer's answer, in the roster's order.

        A peer that does not answer gets a little time: this raises Unreachable a few times before it leaves one out.
        """
        found = {}
        for member in self.members:
            if member.name == self._me and own is not None:
                found[member.name] = own
            elif member.name != self._me and member.present:
                try:
                    found[member.name] = ask(member.name)
                except (Unreachable, Refused):
                    self._failures[what] += 1
                    if self.is_patient and self._failures[what] <= _TRIES:
                        raise Unreachable(f"party {member.name!r} has not shared {what}") from None
        return found
