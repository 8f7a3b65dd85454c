"""The joint rounds of a private run, made durable.

Each round's noise is drawn once. The noised sum is committed with its entry in the log, and the scheduler holds the
log's head before it leaves. So rounds that begin again send what was stored, and spend nothing.
"""

import math
from collections.abc import Sequence

from hmr_common import limits
from hmr_common.errors import InputError, Refused
from hmr_common.model.arrays import pack, unpack
from hmr_common.protocol.messages import Offer
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.masked_sums.rounds import Offers, Work
from hmr_party.masked_sums.shares import Steps
from hmr_party.methods.private import measuring
from hmr_party.methods.private.gradients import Descent
from hmr_party.methods.private.means import NoisedMeans
from hmr_party.methods.private.statistics import NoisedStatistics
from hmr_party.policy.noise import Accountant
from hmr_party.run.context import Context
from hmr_party.state.entries import Noised, NoisedGradient

_RECIPE = 2  # stored with each sum. It changes with what the rounds add up, so that no sum is taken for another
_USUAL_BUDGET = 0.9  # what a party's statistics leave of its privacy budget
_LEAST_BUDGET = 0.2


def _accountant_of(statistics: NoisedStatistics) -> Accountant:
    return measuring.for_training(statistics.epsilon, statistics.delta, is_joint=True)


class PrivateWork(Work):
    has_check_rows = False

    def __init__(
        self,
        context: Context,
        descent: Descent,
        own: NoisedStatistics,
        everyones: Sequence[NoisedStatistics],
        accountant: Accountant,
    ) -> None:
        self._context, self._store, self._descent, self._accountant = context, context.store, descent, accountant
        noises = [_accountant_of(each).noise(1, _USUAL_BUDGET) for each in everyones]
        self._means = NoisedMeans(self._release, descent.pooled.counts.sum(), len(everyones), math.hypot(*noises))
        self._first = sum(
            unpack(context.parts[part])[1].get("recipe") != _RECIPE for part in context.store.noised_gradients
        )
        self._next = self._first
        self._budget = self._budget_left(own)
        accountant.left = self._budget + 1e-9  # the rounds' shares add up to that, but for rounding
        self.offer = Offer(
            features=digest(repr((_RECIPE, sorted(context.store.all_statistics.items()))).encode()),
            rows=max(round(own.rows), 1),
            least_parties=context.policy.min_joint_parties,
            least_rows=context.policy.min_joint_rows,
        )

    def _budget_left(self, own: NoisedStatistics) -> float:
        """By the log: the share that neither the statistics have spent, nor any sums of another recipe."""
        log, run = self._context.log, self._store.run_id
        steps = [(step["sensitivity"], step["noise"]) for entry in log.of_kind(Noised, run) for step in entry.steps]
        steps += [(entry.sensitivity, entry.noise) for entry in log.of_kind(NoisedGradient, run)[: self._first]]
        left = 1 - sum(_accountant_of(own).share_of(sensitivity, noise) for sensitivity, noise in steps)
        if left < _LEAST_BUDGET:
            raise InputError(
                "most of this run's epsilon went to other joint rounds, which did not end. End the run with the HMR "
                "that began it, or start a new one with --new-run, which spends epsilon again"
            )
        return left

    def steps(self, offers: Offers) -> Steps[None]:
        self._next = self._first
        self._keep(pack((yield from self._descent.steps(self._means))))

    def _release(self, exact: Array, sensitivity: float, share: float) -> Array:
        context, store, number = self._context, self._store, self._next
        self._next += 1
        if number == len(store.noised_gradients):
            noised, noise = self._accountant.spend("gradient", exact, sensitivity, share * self._budget)
            part = context.parts.add(pack({"sum": noised}, recipe=_RECIPE))
            with store.database.transaction():
                context.log.add(NoisedGradient(round=number, sensitivity=sensitivity, noise=noise), store.run_id)
                store.noised_gradients = (*store.noised_gradients, part)
        return unpack(context.parts[store.noised_gradients[number]])[0]["sum"]

    def before_sending(self) -> None:
        self._context.scheduler.lodge()

    def _keep(self, content: bytes) -> None:
        part = self._context.parts.add(content)
        with self._store.database.transaction():
            self._store.joint_model, self._store.joint_end = part, "kept"

    def end_as_told(self, party: str, offer: Offer) -> None:
        if not offer.model:
            self._store.joint_end = offer.end
            return
        content = self._context.roster.peer(party).get_part(offer.model, limits.PART_BYTES)
        if digest(content) != offer.model:
            raise Refused(f"party {party!r} sent another joint model than it offered")
        self._keep(content)
