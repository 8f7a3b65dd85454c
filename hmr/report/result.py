"""result.json: from what the parties shared, and from a test set if there is one."""

from typing import Any

from hmr.predict.metrics import fitting_measure
from hmr.report import changes, disclosed, joint_model
from hmr.report.evidence import Evidence
from hmr.report.on_held_back_rows import OnHeldBackRows, OnNoisedCounts
from hmr.report.on_test_rows import OnTestSet, TestSet
from hmr.report.snapshots import Snapshots
from hmr_common.model.bundle import Bundle
from hmr_common.protocol.messages import Member
from hmr_party.state.shared import Contribution, Shared

Figures = dict[str, Any]
_TALLIED = {"rows_sent", "rows_received", "rows_in_model", "summary_classes", "epsilon", "delta", "stale", "harm"}


def _of_contribution(contribution: Contribution | None) -> Figures:
    if contribution is None:
        return {}
    terms = {"run_epsilon": contribution.epsilon, "run_delta": contribution.delta}
    return {"rows": contribution.rows, "classes": list(contribution.classes), **terms}


def _rows_disclosed(shared: Shared) -> int:
    """A party that was away at the end has not said how many rows it sent, so each of its grants counts as one."""
    status, tallies = shared.status, shared.tallies
    reported = sum(tally.rows_sent for tally in tallies.values())
    if status.grants or not status.spent:
        return reported + sum(spent for sender, spent in status.grants.items() if sender not in tallies)
    # The first release's scheduler counts only deliveries, and one example may make two.
    deliveries = sum(flow.examples for flow in status.flows if flow.sender not in tallies)
    return reported + min(deliveries, max(status.spent - reported, 0))


def _party(member: Member, bundle: Bundle, shared: Shared, measured: OnTestSet | OnHeldBackRows) -> Figures:
    tally, contribution = shared.tallies.get(member.name), _of_contribution(shared.released.get(member.name))
    is_private = shared.status.settings.private
    model = next((model for model in bundle.models if model.manifest.party == member.name and not is_private), None)
    manifest = model.manifest if model else None
    classes = list(manifest.classes) if manifest else contribution.get("classes", [])
    return {
        "name": member.name,
        "rows": member.rows,
        "present": member.present,
        "classes": classes,
        "model": manifest and manifest.learner,
        "stand_in_agreement": manifest and manifest.agreement,
        **(tally.model_dump(include=_TALLIED) if tally else {}),
        **contribution,
        **disclosed.of_party(tally, model, bundle.parts),
        "came_trained": bool(tally and tally.came_trained),
        **measured.party(member.name, classes),
    }


def build_result(
    shared: Shared,
    bundle: Bundle,
    test: TestSet | None = None,
    snapshots: Snapshots | None = None,
    earlier: Bundle | None = None,
) -> Figures:
    """`earlier` is the model before an update, to be scored on the test set."""
    status, tallies = shared.status, shared.tallies
    on_test = OnTestSet(test, bundle, snapshots, status, earlier) if test and snapshots else None
    measured = on_test or (OnNoisedCounts if status.settings.private else OnHeldBackRows)(shared, bundle.schema.classes)
    points = [measured.at(place) for place in range(len(status.marks))]
    quality = measured.quality()
    commonest = measured.commonest(quality)
    shares = (figure["accuracy"] if figure else None for figure in (commonest, points[-1]))
    measure = fitting_measure(len(bundle.schema.classes), *shares)
    evidence = Evidence(shared, bundle, measure, on_test.scorecard if on_test else None)
    parties = [_party(member, bundle, shared, measured) | evidence.of_party(member.name) for member in status.members]
    return {
        "format": 1,
        "outcome": bundle.schema.label,
        "date": shared.date or None,
        "digest": bundle.digest,
        "measure": measure,
        **status.settings.model_dump(
            include={"strategy", "budget", "seed", "summaries", "private", "epsilon", "appraise", "joint", "holdout"}
        ),
        "examples_sent": status.spent,
        "rows_disclosed": _rows_disclosed(shared),
        **changes.of_run(shared, bundle.schema),
        "examples_before_recovery": status.lost,
        **disclosed.of_run(status, tallies),
        "free_repairs": status.violations - status.spent,
        "stop_reason": status.stop_reason,
        "promise": status.promise,
        "joint_rounds": status.joint_rounds,
        "joint_model": joint_model.figures(shared, bundle),
        "lacking": list(bundle.lacking),
        "stale": list(bundle.stale),
        "measured_on": measured.basis if points[-1] else None,
        "unmeasured": measured.unmeasured(),
        "accuracy": {"initial": points[0] and points[0]["accuracy"], "final": points[-1] and points[-1]["accuracy"]},
        "alone": measured.alone(),
        "initial": points[0],
        "final": points[-1],
        "quality": quality,
        "commonest": commonest,
        "mean_gain": evidence.mean_gain(),
        "as_outsider": evidence.mean_as_outsider(),
        "against_earlier": evidence.against_earlier(earlier.version if earlier else 0),
        "curve": [
            mark.model_dump(include={"examples", "violations", "seconds", "bytes_sent"})
            | {"accuracy": point and point["accuracy"], "interval": point and point["interval"]}
            for mark, point in zip(status.marks, points, strict=True)
        ],
        "seconds": {"train": status.seconds_train, "exchange": status.seconds_exchange},
        "bytes_sent": status.bytes_sent,
        "parties": parties,
        "artefacts": [artefact.model_dump() | {"text": artefact.in_words()} for artefact in shared.artefacts],
        "flows": [flow.model_dump() for flow in status.flows],
        **measured.details(),
    }
