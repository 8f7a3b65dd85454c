"""The joint rounds of an ordinary run: what the party offers, and how it publishes the result."""

from hmr_common.protocol.messages import JointEnd, Offer
from hmr_common.records import digest
from hmr_party.joint.rounds import Offers, Work, fits_a_message
from hmr_party.joint.shares import Steps
from hmr_party.modes.ordinary.context import Context
from hmr_party.modes.ordinary.own_model import OwnModel
from hmr_party.rows.local_data import derive_rng
from hmr_party.strategies.base import NewVersion
from hmr_party.strategies.tuned.joint.fitting import Fitting, Material


class OrdinaryWork(Work):
    has_check_rows = True

    def __init__(self, context: Context, own_model: OwnModel, material: Material | None) -> None:
        self._context, self._own_model, self._material = context, own_model, material
        self.offer = Offer(end="unfit")
        if material and fits_a_message(material.x.shape[1], len(context.briefing.setup.schema.classes)):
            self.offer = self._offer(material)

    def _offer(self, material: Material) -> Offer:
        """Counts are rounded down, so that they do not show how many rows the policy keeps home."""
        briefing, least = self._context.briefing, material.least
        policy, by_class = briefing.setup.settings.policy, material.distinct_by_class()
        tuning = {name: value for name, value in material.tuning if name.startswith("joint_")}
        rows = int(by_class[by_class >= least].sum()) // least * least
        return Offer(
            features=digest(repr((material.sources, tuning)).encode()),
            weight=len(briefing.local.training),
            rows=rows,
            check_rows=len(material.check.y) // least * least if rows else 0,
            least_parties=policy.min_joint_parties,
            least_rows=policy.min_joint_rows,
        )

    def steps(self, offers: Offers) -> Steps[None]:
        briefing, material = self._context.briefing, self._material
        assert material
        # A second attempt draws what the first drew, so its totals show nothing new. With other rows or parties, the
        # draws are others too, which blurs the difference.
        terms = [(party, offer.but(run="", key=b"").model_dump()) for party, offer in offers.items()]
        rng = briefing.secret_rng("joint", terms, digest(briefing.may_leave.tobytes()))
        common = derive_rng(briefing.run.seed, "joint")
        fitted = yield from Fitting(material, self.offer, list(offers.values()), rng, common).steps()
        if fitted is None:
            return self.end_without_a_model("no_help")
        content = fitted.final.to_bytes()
        view = briefing.parts.made_among([source.base for source in material.sources])
        new = NewVersion({"joint": digest(content)}, [content, *view], checkpoint=fitted.trial.to_bytes())
        return self._own_model.publish(new, lambda: self.end_without_a_model("kept"))

    def end_without_a_model(self, end: JointEnd) -> None:
        self._context.seat.store.joint_end = end

    def end_as_told(self, party: str, offer: Offer) -> None:
        """If there is a model, that party's manifest has it, and one is enough."""
        self.end_without_a_model(offer.end)
