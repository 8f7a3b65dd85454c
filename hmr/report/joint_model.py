"""What became of a run's joint model, for result.json and in words."""

from hmr.report.records import CheckLogLoss, JointModel, RunResult
from hmr_common.errors import listing
from hmr_common.measures.judging import ACCURACY
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import with_the_joint_model
from hmr_common.protocol.joint_ends import WITHOUT_A_MODEL
from hmr_party.state.shared import Shared

_FEW_ROWS = 65  # with those held back, under the default policy


def of_run(shared: Shared, bundle: Bundle) -> JointModel | None:
    settings = shared.status.settings
    if not settings.joint:
        return None
    holder = with_the_joint_model(bundle.models)
    joint = holder.joint if holder else None
    return JointModel(
        used=settings.private or joint is not None,
        end=next((tally.joint_end for tally in shared.tallies.values() if tally.joint_end), ""),
        own_models_weight=joint.trust if joint else None,
        check_log_loss=CheckLogLoss(without=joint.losses[0], with_joint=joint.losses[1]) if joint else None,
    )


def what_it_bought(result: RunResult) -> str:
    joint = result.joint_model
    if not joint:
        return ""
    if result.private:
        return (
            "The model was trained jointly, from noised gradients. A party's rows and classes below are only those of "
            "the labels that passed the threshold there. Its rows of labels that passed elsewhere were used too."
        )
    loss = joint.check_log_loss
    if not loss:
        dropped = f"The joint model was trained and dropped: {WITHOUT_A_MODEL['no_help']}."
        return dropped if joint.end == "no_help" else ""
    said = f"The joint model took the log loss on the check rows from {loss.without:.3f} to {loss.with_joint:.3f}"
    # The curve's first points are the bases, the gates, and the joint model.
    before, after = (point.accuracy for point in result.curve[1:3])
    if before is None or after is None or result.measure != ACCURACY:
        return f"{said}."
    rows = "test" if result.measured_on == "test" else "held-back"
    return f"{said}, and accuracy on the {rows} rows from {before:.1%} to {after:.1%}."


def warnings(result: RunResult) -> list[str]:
    """Where the run asked for a joint model, and could not try one."""
    joint = result.joint_model
    if not joint or joint.used or joint.end == "no_help":
        return []
    why = WITHOUT_A_MODEL.get(joint.end, "it could not be fetched from the parties that finished it")
    small = [party.name for party in result.parties if party.rows < _FEW_ROWS]
    who = f" Too small to count: {listing(small)}." if small and joint.end == "too_few" else ""
    return [f"model.hmr has no joint model: {why}.{who} After any change, --update tries again."]
