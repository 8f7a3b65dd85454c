"""The joint rounds of an ordinary run: the strategy's plan, and the commit of its result."""

from hmr_common.protocol.messages import Offer
from hmr_party.joint.rounds import Offers, Work
from hmr_party.joint.shares import Steps
from hmr_party.modes.ordinary.own_model import OwnModel
from hmr_party.state.stores import RunStore
from hmr_party.strategies.base import JointPlan


class OrdinaryWork(Work):
    has_check_rows = True

    def __init__(self, store: RunStore, own_model: OwnModel, plan: JointPlan | None) -> None:
        self._store, self._own_model, self._plan = store, own_model, plan
        self.offer = plan.offer if plan else Offer(end="unfit")

    def steps(self, offers: Offers) -> Steps[None]:
        assert self._plan
        new = yield from self._plan.steps(offers)

        def note_end() -> None:
            self._store.joint_end = "kept" if new else "no_help"

        if new:
            self._own_model.publish(new, note_end)
        else:
            note_end()

    def end_as_told(self, party: str, offer: Offer) -> None:
        """If there is a model, that party's manifest has it, and one is enough."""
        self._store.joint_end = offer.end
