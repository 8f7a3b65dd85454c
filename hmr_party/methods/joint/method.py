"""Gates, and a joint model: what a party offers for the rounds, and the version that it makes of their result."""

from dataclasses import replace

from hmr_common.model.joint import Joint
from hmr_common.protocol.messages import JointEnd, Offer, Task
from hmr_common.records import digest
from hmr_party.learners.base import Learner
from hmr_party.masked_sums.rounds import Offers, Work
from hmr_party.masked_sums.shares import Steps
from hmr_party.methods.gates.checking import CheckRows
from hmr_party.methods.gates.method import Gates
from hmr_party.methods.gates.weight import any_gave_a_sample
from hmr_party.methods.joint.fitting import Fitting, Material
from hmr_party.methods.joint.material import material
from hmr_party.models.embedding import joint_axes
from hmr_party.ordinary.at_hand import Models
from hmr_party.ordinary.publishing import NewVersion, publish
from hmr_party.rows.local_data import derive_rng
from hmr_party.run.context import Context
from hmr_party.state.checkpoints import Checkpoints


class GatesAndJoint(Gates):
    def trained_learner(self) -> Learner:
        """A network offers the joint model more features than it offers to gates."""
        learner = super().trained_learner()
        if self.context.schema.has_plain_images:
            learner.setup = replace(learner.setup, joint_axes=joint_axes(len(self.context.roster.members)))
        return learner

    def check_rows(self, models: Models) -> CheckRows:
        """They are scored by the joint model as it was before it trained on them, if the party holds that."""
        check_rows, store = super().check_rows(models), self.context.store
        if self.own.joint and check_rows.scorer.joint_in_place is None and store.joint_end == "kept":
            trial = Checkpoints(self.context.folder).content(store.checkpoint)
            check_rows.scorer.joint_in_place = Joint.from_bytes(trial) if trial else None
        return check_rows

    def joint_work(self, task: Task) -> Work:
        return self.at_hand.give_to(self._work, task)

    def _work(self, task: Task, models: Models) -> Work:
        # A sample could be weighted up to its model's rows, but its few rows would then stand out in every total.
        if any_gave_a_sample(self.context, models):
            return _Work(self.context, None, "sampled")
        check_rows = self.check_rows(models)
        found = material(self.context, self.tuning, models, self.sample, self.out_of_fold_scorer(), check_rows)
        return _Work(self.context, found, "unfit")


class _Work(Work):
    has_check_rows = True

    def __init__(self, context: Context, material: Material | None, without: JointEnd) -> None:
        """`without` says why there is no material, if there is none."""
        self._context, self._material = context, material
        self.offer = _offer(context, material) if material else Offer(end=without)

    def steps(self, offers: Offers) -> Steps[None]:
        context = self._context
        assert self._material
        # A second attempt draws what the first drew, so its totals show nothing new. With other rows, labels or
        # parties, the draws are others too, which blurs the difference.
        terms = [(party, offer.but(run="", key=b"").model_dump()) for party, offer in offers.items()]
        rng = context.secret_rng("joint", terms, context.local.fingerprint, digest(context.may_leave.tobytes()))
        common = derive_rng(context.run.seed, "joint")
        fitted = yield from Fitting(self._material, self.offer, list(offers.values()), rng, common).steps()
        if fitted is None:
            context.store.joint_end = "no_help"
            return

        def note_end() -> None:
            context.store.joint_end = "kept"

        content = fitted.final.to_bytes()
        parts = [content, *context.drafts.made_among(fitted.final.bases)]
        publish(context, NewVersion({"joint": digest(content)}, parts, checkpoint=fitted.trial.to_bytes()), note_end)

    def end_as_told(self, party: str, offer: Offer) -> None:
        """If there is a model, that party's manifest has it, and one is enough."""
        self._context.store.joint_end = offer.end


def _offer(context: Context, material: Material) -> Offer:
    """Counts are rounded down, so that they do not show just how many rows the policy keeps home."""
    least = material.least
    tuning = {name: value for name, value in material.tuning if name.startswith("joint_")}
    rows = len(material.sure_rows) // least * least
    return Offer(
        features=digest(repr((material.sources, tuning)).encode()),
        weight=int(context.may_leave.sum()) // least * least,
        rows=rows,
        check_rows=material.sure_check_rows // least * least if rows else 0,
        least_parties=context.policy.min_joint_parties,
        least_rows=context.policy.min_joint_rows,
    )


METHOD = GatesAndJoint
