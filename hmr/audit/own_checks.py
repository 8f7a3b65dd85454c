"""What must hold within one party's folder."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from hmr.audit.records import PartyRecord
from hmr_party.state.entries import Erased, Received, Sent, Told, VersionPublished

T = TypeVar("T", bound=Hashable)


def own_faults(party: PartyRecord) -> Iterator[str]:
    yield from party.faults
    for exchange in sorted(party.stored ^ {entry.exchange for entry in party.of_kind(Received)}):
        yield f"its log and its store disagree on whether example {exchange} arrived"
    for exchange in sorted(party.held & {exchange for entry in party.of_kind(Erased) for exchange in entry.exchanges}):
        yield f"its log says that example {exchange} was erased, and it still holds it"
    yield from _repeats(party)


def _repeats(party: PartyRecord) -> Iterator[str]:
    for exchange in _twice(entry.exchange for entry in party.of_kind(Sent)):
        yield f"example {exchange} is logged as sent twice"
    for exchange in _twice(entry.exchange for entry in party.of_kind(Received)):
        yield f"example {exchange} is logged as received twice"
    for _, kind, _ in _twice((told.run, kind, told.receivers) for told in party.of_kind(Told) for kind in told.left):
        yield f"{kind!r} is logged as shared twice in one run"
    for exchange in _twice(exchange for entry in party.of_kind(VersionPublished) for exchange in entry.learned):
        yield f"example {exchange} was learned twice"


def _twice(items: Iterable[T]) -> list[T]:
    return [item for item, count in Counter(items).items() if count > 1]
