"""The joint rounds of a private run, made durable.

Each round's noise is drawn once. The noised sum is committed with its entry in the log, and the scheduler holds the
log's head before it leaves. So rounds that begin again send what was stored, and spend nothing.
"""

from collections.abc import Callable

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import pack, unpack
from hmr_common.protocol.messages import Offer
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_common.settings import Policy
from hmr_party.joint.rounds import Offers, Work, fits_a_message
from hmr_party.joint.shares import Steps
from hmr_party.modes.base import Seat
from hmr_party.modes.private import gradients, measuring
from hmr_party.modes.private.gradients import Descent
from hmr_party.policy.noise import Accountant
from hmr_party.state.entries import NoisedGradient


class PrivateWork(Work):
    has_check_rows = False

    def __init__(self, seat: Seat, policy: Policy, descent: Descent, rows: float, accountant: Accountant) -> None:
        """`rows` is the party's noised count."""
        self._seat, self._store, self._descent, self._accountant = seat, seat.store, descent, accountant
        accountant.left = measuring.GRADIENTS + 1e-9  # the rounds' shares add up to that, but for rounding
        self.offer = Offer(
            features=digest(repr(sorted(seat.store.all_statistics.items())).encode()),
            rows=max(round(rows), 1),
            least_parties=policy.min_joint_parties,
            least_rows=policy.min_joint_rows,
            end="" if fits_a_message(descent.x.shape[1], descent.pooled.counts.shape[1]) else "unfit",
        )

    def steps(self, offers: Offers) -> Steps[None]:
        fitted = yield from self._descent.steps(self._release, len(offers))
        self._keep(pack({"weights": fitted.weights, "bias": fitted.bias}))

    def _release(self, number: int, exact: Callable[[], Array], sensitivity: float) -> Array:
        seat, store = self._seat, self._store
        if number == len(store.noised_gradients):
            share = measuring.GRADIENTS / gradients.ROUNDS
            noised, noise = self._accountant.spend("gradient", exact(), sensitivity, share)
            part = seat.parts.add(pack({"sum": noised}))
            with store.database.transaction():
                seat.log.add(NoisedGradient(round=number, sensitivity=sensitivity, noise=noise), store.run_id)
                store.noised_gradients = (*store.noised_gradients, part)
        return unpack(seat.parts[store.noised_gradients[number]])[0]["sum"]

    def before_sending(self) -> None:
        self._seat.scheduler.lodge()

    def _keep(self, content: bytes) -> None:
        part = self._seat.parts.add(content)
        with self._store.database.transaction():
            self._store.joint_model, self._store.joint_end = part, "kept"

    def end_as_told(self, party: str, offer: Offer) -> None:
        if not offer.model:
            self._store.joint_end = offer.end
            return
        content = self._seat.roster.peer(party).get_part(offer.model, limits.PART_BYTES)
        if digest(content) != offer.model:
            raise Refused(f"party {party!r} sent another joint model than it offered")
        self._keep(content)
