"""One party's way through the rounds. See the package for the theory of operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hmr_common import logs
from hmr_common.errors import Unreachable, listing
from hmr_common.protocol.messages import JointEnd, MaskedShare, Offer, Total
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.joining.roster import Roster
from hmr_party.masked_sums.adder import Adder
from hmr_party.masked_sums.shares import Masks, Share, Steps
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Contributed
from hmr_party.state.stores import RunStore

Offers = Mapping[str, Offer]  # by party, in the roster's order
WAIT_SECONDS = 5.0  # for the other parties' shares, in one call


class Work(ABC):
    """What one kind of run trains. It has read and scored all that it needs, so that its steps cannot fail."""

    offer: Offer  # without the run and the key
    has_check_rows: bool  # whether some totals are over those

    @abstractmethod
    def steps(self, offers: Offers) -> Steps[None]:
        """All the rounds. The last thing that they do is to commit the result, with the store's `joint_end`."""

    @abstractmethod
    def end_as_told(self, party: str, offer: Offer) -> None:
        """That party has seen the end, and this one has not, as when it restarted in the last round."""

    def before_sending(self) -> None:  # noqa: B027
        """It may raise Unreachable, and is then called again."""


def rows_beside_the_largest(offers: Sequence[Offer]) -> int:
    """What a total still rests on when any one party has taken its own share off."""
    return sum(sorted(offer.rows for offer in offers)[:-1])


def obstacle(offers: Sequence[Offer], has_check_rows: bool) -> JointEnd:
    """Why there must be no rounds, by the strictest of the parties' policies. Empty if there may be."""
    if len({offer.features for offer in offers}) > 1:
        return "differ"
    least_parties = max(offer.least_parties for offer in offers)
    parties = sum(bool(offer.rows and (offer.check_rows or not has_check_rows)) for offer in offers)
    has_rows = rows_beside_the_largest(offers) >= max(offer.least_rows for offer in offers)
    return "" if has_rows and parties >= least_parties else "too_few"


def _contributors(offers: Offers) -> tuple[str, ...]:
    return tuple(party for party, offer in offers.items() if offer.rows)


@dataclass
class _Attempt:
    name: str
    masks: Masks
    steps: Steps[None]
    share: Share | None = None  # of the open round
    masked: MaskedShare = MaskedShare()  # noqa: RUF009
    missing: tuple[str, ...] = ()  # the parties whose shares the round's adder lacked, when it was last asked


class Rounds:
    def __init__(self, me: str, roster: Roster, store: RunStore, log: DisclosureLog) -> None:
        self._me, self._roster, self._store, self._log = me, roster, store, log
        self._adder = Adder()
        self._work: Work | None = None
        self._key = X25519PrivateKey.generate()
        self._attempt: _Attempt | None = None
        self._tried: set[str] = set()  # the attempts that the key has been used in
        self._is_in_doubt = True  # whether a peer may have restarted, or ended
        self.done = 0  # rounds of this attempt

    # Peers call these two, on other threads.

    def offer(self) -> Offer:
        work, store = self._work, self._store
        if store.joint_end:
            return Offer(run=store.run_id, end=store.joint_end, model=store.joint_model)
        if work is None:
            raise Unreachable("this party is not yet ready for the joint rounds")
        return work.offer.but(run=store.run_id, key=self._key.public_key().public_bytes_raw())

    def add_up(self, caller: str, share: MaskedShare, seconds: float) -> Total:
        return self._adder.add_up(caller, share, [member.name for member in self._roster.members], seconds)

    def prepare(self, make: Callable[[], Work]) -> None:
        if self._work is None and not self._store.joint_end:
            self._work = make()

    def advance(self, wait: bool) -> bool:
        """Take a step. Returns whether the rounds have ended. After Unreachable, call it again."""
        if self._work and self._is_in_doubt:
            self._compare_offers(self._work)
        if self._work and self._attempt:
            self._is_in_doubt = True  # unless this step ends well
            self._step(self._work, self._attempt, wait)
            self._is_in_doubt = False
        return self._work is None

    def _compare_offers(self, work: Work) -> None:
        offers = self._offers()
        if ended := next((name for name, offer in offers.items() if offer.end), ""):
            work.end_as_told(ended, offers[ended])
            return self._end()
        earlier = {entry.parties for entry in self._log.of_kind(Contributed, self._store.run_id)}
        has_changed = bool(earlier - {_contributors(offers)})  # as when a party came back with a stricter policy
        if why_not := "differ" if has_changed else obstacle(list(offers.values()), work.has_check_rows):
            self._store.joint_end = why_not
            return self._end()
        name = digest(repr([(party, offer.model_dump()) for party, offer in offers.items()]).encode())
        if self._attempt and self._attempt.name == name:
            return None
        if name in self._tried:  # as when two copies of a peer take turns. Its masks have been used
            self._key = X25519PrivateKey.generate()
            return self._compare_offers(work)
        return self._begin(work, name, offers)

    def _offers(self) -> Offers:
        """All of them, or else at least one that says that the rounds have ended."""
        offers, silent = {}, []
        for name in (member.name for member in self._roster.members):
            try:
                offer = self.offer() if name == self._me else self._roster.peer(name).offer()
            except Unreachable:
                offer = Offer()
            if offer.run == self._store.run_id:
                offers[name] = offer
            else:
                silent.append(name)
        if silent and not any(offer.end for offer in offers.values()):
            raise Unreachable(f"the joint rounds wait for {listing(silent)}")
        return offers

    def _begin(self, work: Work, name: str, offers: Offers) -> None:
        if self._attempt:
            logs.warning("the joint rounds begin again", reason="a party has restarted")
        entry = Contributed(attempt=name, parties=_contributors(offers), rows=work.offer.rows)
        self._log.add(entry, self._store.run_id)
        self._tried.add(name)
        masks = Masks(self._me, self._key, {party: offer.key for party, offer in offers.items()}, name)
        self._attempt, self.done = _Attempt(name, masks, work.steps(offers)), 0
        self._open_a_round(self._attempt, None)

    def _open_a_round(self, attempt: _Attempt, total: Array | None) -> None:
        try:
            attempt.share = next(attempt.steps) if total is None else attempt.steps.send(total)
        except StopIteration:
            return self._end()
        number, content = attempt.masks.hide(attempt.share)
        attempt.masked = MaskedShare(attempt=attempt.name, round=number, width=attempt.share.width, content=content)
        attempt.missing = (self._me,)
        return None

    def _step(self, work: Work, attempt: _Attempt, wait: bool) -> None:
        """Fetch the total that is due, if one is, and give the next share."""
        if self._me not in attempt.missing and not self._exchange(attempt, attempt.masked.but(content=b""), wait):
            raise Unreachable(f"the joint rounds wait for {listing(attempt.missing)}")
        if self._attempt:
            work.before_sending()
            self._exchange(attempt, attempt.masked, wait)

    def _exchange(self, attempt: _Attempt, sent: MaskedShare, wait: bool) -> bool:
        """Whether the round's adder had the total."""
        assert attempt.share
        members = self._roster.members
        adder = members[sent.round % len(members)].name
        if adder == self._me:
            total = self.add_up(self._me, sent, WAIT_SECONDS if wait else 0)
        else:
            total = self._roster.peer(adder).add_up(sent)
        if not total.content:
            attempt.missing = total.missing
            return False
        self.done += 1
        self._open_a_round(attempt, attempt.share.total_of(total.content))
        return True

    def _end(self) -> None:
        self._work = self._attempt = None
