"""result.json: from what the parties shared, and from a test set if there is one."""

from dataclasses import replace

from hmr.predict.json_form import ABSENT
from hmr.predict.metrics import fitting_measure
from hmr.predict.records import Accuracy
from hmr.report import changes, disclosed, joint_model
from hmr.report.evidence import Evidence
from hmr.report.on_held_back_rows import OnHeldBackRows, OnNoisedCounts
from hmr.report.on_test_rows import OnTestSet, TestSet
from hmr.report.records import (
    AccuracyChange,
    Baseline,
    CurvePoint,
    Deliveries,
    PartyResult,
    RunResult,
    Seconds,
    SiteArtefact,
)
from hmr.report.snapshots import Snapshots
from hmr_common.agreement.artefacts import Artefact
from hmr_common.measures.flattery import Doubts
from hmr_common.measures.judging import MEASURES
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import UNMEASURED
from hmr_common.protocol.messages import Mark, Member, Tally
from hmr_party.state.shared import Shared


def _rows_disclosed(shared: Shared) -> int:
    """A party that was away at the end has not said how many rows it sent, so each of its grants counts as one."""
    status, tallies = shared.status, shared.tallies
    reported = sum(tally.rows_sent for tally in tallies.values())
    if status.grants or not status.spent:
        return reported + sum(spent for sender, spent in status.grants.items() if sender not in tallies)
    # The first release's scheduler counts only deliveries, and one example may make two.
    deliveries = sum(flow.examples for flow in status.flows if flow.sender not in tallies)
    return reported + min(deliveries, max(status.spent - reported, 0))


def _party(
    member: Member, bundle: Bundle, shared: Shared, measured: OnTestSet | OnHeldBackRows, evidence: Evidence
) -> PartyResult:
    name = member.name
    tally = shared.tallies.get(name)
    released = shared.released.get(name)
    models = () if shared.status.settings.private else bundle.models
    model = next((model for model in models if model.manifest.party == name), None)
    holder = released or (model.manifest if model else None)
    classes = list(holder.classes) if holder else []
    stages = measured.party(name, classes)
    party = PartyResult(
        name=name,
        rows=released.rows if released else member.rows,
        present=member.present,
        classes=classes,
        model=model.manifest.learner if model else None,
        stand_in_agreement=model.manifest.agreement if model and model.manifest.agreement != UNMEASURED else None,
        run_epsilon=released.epsilon if released else ABSENT,
        run_delta=released.delta if released else ABSENT,
        rows_sent_all_runs=tally.rows_sent_all_runs if tally else None,
        published=disclosed.published(model, tally, bundle.parts) if model else None,
        came_trained=bool(tally and tally.came_trained),
        own=stages.own,
        initial=stages.initial,
        final=stages.final,
        alone=stages.alone,
        site=stages.site,
        verdict=evidence.verdict(name),
        gives=evidence.gives(name),
        as_outsider=evidence.as_outsider(name),
    )
    return _with_tally(party, tally) if tally else party


def _with_tally(party: PartyResult, tally: Tally) -> PartyResult:
    return replace(
        party,
        rows_sent=tally.rows_sent,
        rows_received=tally.rows_received,
        rows_in_model=tally.rows_in_model,
        summary_classes=tally.summary_classes,
        epsilon=tally.epsilon,
        delta=tally.delta,
        stale=list(tally.stale),
        harm=tally.harm,
    )


def _share_right(measured: Accuracy | Baseline | None) -> float | None:
    return measured.accuracy if measured else None


def _curve_point(mark: Mark, measured: Accuracy | None) -> CurvePoint:
    return CurvePoint(
        examples=mark.examples,
        violations=mark.violations,
        seconds=mark.seconds,
        bytes_sent=mark.bytes_sent,
        accuracy=_share_right(measured),
        interval=measured.interval if measured else None,
    )


def _site_artefact(artefact: Artefact) -> SiteArtefact:
    return SiteArtefact(
        column=artefact.column,
        parties=list(artefact.parties),
        kind=artefact.kind,
        factor=artefact.factor,
        others=list(artefact.others),
        declared=artefact.declared,
        spellings={party: list(spellings) for party, spellings in artefact.spellings.items()},
        text=artefact.in_words(),
    )


def build_result(
    shared: Shared,
    bundle: Bundle,
    test: TestSet | None = None,
    snapshots: Snapshots | None = None,
    earlier: Bundle | None = None,
) -> RunResult:
    """The result that all the parties have. `earlier` is the model before an update, to be scored on the test set."""
    status = shared.status
    settings = status.settings
    on_test = OnTestSet(test, bundle, snapshots, status, earlier) if test and snapshots else None
    measured = on_test or (OnNoisedCounts if settings.private else OnHeldBackRows)(shared, bundle.schema.classes)
    points = [measured.at(place) for place in range(len(status.marks))]
    initial, final = points[0], points[-1]
    quality = measured.quality()
    commonest = measured.commonest(quality)
    confusion = measured.confusion()
    measure = fitting_measure(len(bundle.schema.classes), _share_right(commonest), _share_right(final))
    evidence = Evidence(shared, bundle, measure, on_test.scorecard if on_test else None)
    totals = shared.totals or HeldBackTotals()
    left = disclosed.kinds_that_left(shared)
    return RunResult(
        format=1,
        outcome=bundle.schema.label,
        date=shared.date or None,
        digest=bundle.digest,
        measure=measure,
        strategy=settings.strategy,
        budget=settings.budget,
        seed=settings.seed,
        summaries=any(each.kind == "summary" for each in left),
        holdout=settings.holdout,
        private=settings.private,
        epsilon=settings.epsilon,
        appraise=settings.appraise,
        joint=settings.joint,
        examples_sent=status.spent,
        rows_disclosed=_rows_disclosed(shared),
        version=status.earlier_models + 1,
        changes=changes.of_update(shared, bundle.schema),
        dropped=list(status.dropped),
        examples_before_recovery=status.lost,
        rows_disclosed_all_runs=disclosed.rows_in_all_runs(shared),
        left=left,
        left_incomplete=disclosed.with_incomplete_logs(shared),
        free_repairs=status.violations - status.spent,
        stop_reason=status.stop_reason,
        expected_gain=status.promise,
        joint_rounds=status.joint_rounds,
        joint_model=joint_model.of_run(shared, bundle),
        lacking=list(bundle.lacking),
        stale=list(bundle.stale),
        measured_on=measured.basis if final else None,
        unmeasured=measured.unmeasured(),
        accuracy=AccuracyChange(initial=_share_right(initial), final=_share_right(final)),
        alone=measured.alone(),
        initial=initial,
        final=final,
        quality=quality,
        commonest=commonest,
        mean_gain={each: evidence.mean_gain(each) for each in MEASURES},
        as_outsider=evidence.mean_as_outsider(),
        against_earlier=evidence.against_earlier(earlier.version if earlier else 0),
        curve=[_curve_point(mark, point) for mark, point in zip(status.marks, points, strict=True)],
        seconds=Seconds(train=status.seconds_train, exchange=status.seconds_exchange),
        bytes_sent=status.bytes_sent,
        parties=[_party(member, bundle, shared, measured, evidence) for member in status.members],
        artefacts=[_site_artefact(artefact) for artefact in shared.artefacts],
        flows=[Deliveries(sender=flow.sender, receiver=flow.receiver, examples=flow.examples) for flow in status.flows],
        classes=confusion.classes(),
        confusion=confusion.cells(),
        doubts=ABSENT if totals.doubts == Doubts() else totals.doubts,
        by_time=totals.by_time or ABSENT,
        over_time=evidence.over_time() or ABSENT,
    )
