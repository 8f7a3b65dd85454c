"""What became of a run's joint model, for result.json and in words."""

from typing import Any

from hmr_common.errors import listing
from hmr_common.measures.judging import ACCURACY
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import with_the_joint_model
from hmr_common.protocol.joint_ends import WITHOUT_A_MODEL
from hmr_party.state.shared import Shared

Figures = dict[str, Any]
_FEW_ROWS = 65  # with those held back, under the default policy


def figures(shared: Shared, bundle: Bundle) -> Figures | None:
    """`used` goes by the model that was delivered."""
    settings = shared.status.settings
    if not settings.joint:
        return None
    holder = with_the_joint_model(bundle.models)
    joint = holder.joint if holder else None
    return {
        "used": settings.private or joint is not None,
        "end": next((tally.joint_end for tally in shared.tallies.values() if tally.joint_end), ""),
        "own_models_weight": joint and joint.trust,
        "check_log_loss": joint and dict(zip(("without", "with"), joint.losses, strict=True)),
    }


def what_it_bought(result: Figures) -> str:
    if not (joint := result.get("joint_model")):
        return ""
    if result["private"]:
        return (
            "The model was trained jointly, from noised gradients. A party's rows and classes below are only those of "
            "the labels that passed the threshold there. Its rows of labels that passed elsewhere were used too."
        )
    if not joint["used"]:
        dropped = f"The joint model was trained and dropped: {WITHOUT_A_MODEL['no_help']}."
        return dropped if joint["end"] == "no_help" else ""
    loss = joint["check_log_loss"]
    said = f"The joint model took the log loss on the check rows from {loss['without']:.3f} to {loss['with']:.3f}"
    # The curve's first points are the bases, the gates, and the joint model.
    before, after = (point["accuracy"] for point in result["curve"][1:3])
    if before is None or after is None or result["measure"] != ACCURACY:
        return f"{said}."
    rows = "test" if result["measured_on"] == "test" else "held-back"
    return f"{said}, and accuracy on the {rows} rows from {before:.1%} to {after:.1%}."


def warnings(result: Figures) -> list[str]:
    """Where the run asked for a joint model, and could not try one."""
    joint = result.get("joint_model")
    if not joint or joint["used"] or joint["end"] == "no_help":
        return []
    why = WITHOUT_A_MODEL.get(joint["end"], "it could not be fetched from the parties that finished it")
    small = [party["name"] for party in result["parties"] if party["rows"] < _FEW_ROWS]
    who = f" Too small to count: {listing(small)}." if small and joint["end"] == "too_few" else ""
    return [f"model.hmr has no joint model: {why}.{who} After any change, --update tries again."]
