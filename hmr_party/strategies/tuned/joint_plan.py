"""What a party offers for the joint rounds under `tuned`, and the version that it makes of their result."""

from functools import partial

from hmr_common.protocol.messages import Offer
from hmr_common.records import digest
from hmr_party.joint.rounds import Offers
from hmr_party.joint.shares import Steps
from hmr_party.rows.local_data import derive_rng
from hmr_party.strategies.base import JointPlan, NewVersion
from hmr_party.strategies.briefing import Briefing
from hmr_party.strategies.tuned.joint_fitting import Fitting, Material


def plan(briefing: Briefing, material: Material | None) -> JointPlan | None:
    if material is None:
        return None
    offer = _offer(briefing, material)
    return JointPlan(offer, partial(_steps, briefing, material, offer))


def _offer(briefing: Briefing, material: Material) -> Offer:
    """Counts are rounded down, so that they do not show just how many rows the policy keeps home."""
    policy, least = briefing.setup.settings.policy, material.least
    tuning = {name: value for name, value in material.tuning if name.startswith("joint_")}
    rows = len(material.sure_rows) // least * least
    return Offer(
        features=digest(repr((material.sources, tuning)).encode()),
        weight=int(briefing.may_leave.sum()) // least * least,
        rows=rows,
        check_rows=material.sure_check_rows // least * least if rows else 0,
        least_parties=policy.min_joint_parties,
        least_rows=policy.min_joint_rows,
    )


def _steps(briefing: Briefing, material: Material, own: Offer, offers: Offers) -> Steps[NewVersion | None]:
    # A second attempt draws what the first drew, so its totals show nothing new. With other rows, labels or parties,
    # the draws are others too, which blurs the difference.
    terms = [(party, offer.but(run="", key=b"").model_dump()) for party, offer in offers.items()]
    rng = briefing.secret_rng("joint", terms, briefing.local.fingerprint, digest(briefing.may_leave.tobytes()))
    common = derive_rng(briefing.run.seed, "joint")
    fitted = yield from Fitting(material, own, list(offers.values()), rng, common).steps()
    if fitted is None:
        return None
    content = fitted.final.to_bytes()
    view = briefing.parts.made_among(fitted.final.bases)
    return NewVersion({"joint": digest(content)}, [content, *view], checkpoint=fitted.trial.to_bytes())
