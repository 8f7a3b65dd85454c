"""result.json: from what the parties shared, and from a test set if there is one."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hmr.predict.combiner import true_labels
from hmr.predict.decision import probabilities
from hmr.predict.metrics import Confusion, among_groups, figure, quality
from hmr.report import baseline, changes, disclosed, joint_model
from hmr.report.snapshots import Snapshots
from hmr_common.errors import InputError, Refused, listing
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.margin import MaxModel
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import HeldBack, Mark, Member, Status
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading
from hmr_party.state.shared import Contribution, Shared

Figures = dict[str, Any]
_TALLIED = {"rows_sent", "rows_received", "rows_in_model", "summary_classes", "epsilon", "delta", "stale"}
_FEWEST_DEVIATIONS = 3  # of the noise; an accuracy on fewer rows than that says nothing


def _mean_figure(right: float, rows: int) -> Figures:
    """A mean over several models' accuracies, which has no interval of its own."""
    return {"accuracy": right / rows, "rows": rows}


class TestSet:
    """Read before the run, so that a fault in it stops everything while no row has been sent."""

    def __init__(self, data: Any, schema: Schema, reading: Reading, notes: list[str]) -> None:
        batches = list(queries(data, schema, reading, notes, labelled=True))
        labels = np.concatenate([np.zeros(0, object), *(b.labels for b in batches if b.labels is not None)])
        if not (labelled := labels != "").any():
            raise InputError(f"the test data, {data}, has no labelled rows")
        self.rows = Rows.join([batch.rows for batch in batches])[labelled]
        self.labels = true_labels(labels[labelled], schema)
        # A private run has no classes until it ends.
        if schema.classes and (unknown := set(self.labels) - set(schema.classes)):
            notes.append(f"no party has the test data's class {listing(sorted(unknown))}; those rows count as wrong")


class _OnTestSet:
    basis = "test"

    def __init__(self, test: TestSet, bundle: Bundle, snapshots: Snapshots, status: Status) -> None:
        schema = bundle.schema
        self._labels, self._classes = true_labels(test.labels, schema), np.array(schema.classes, object)
        self._runtime = LocalRuntime()
        private = status.settings.private  # then no party has a model of its own, and the one model never changes
        self._scorer = Scorer(test.rows, schema, bundle.parts if private else snapshots, self._runtime)
        first = [] if private else snapshots.at(status.marks[0])
        self._alone = {model.manifest.party: self._predict([model]) for model in first}
        self._predicted: dict[int, Array] = {}
        for place, mark in enumerate(status.marks[:-1]):
            try:
                self._predicted[place] = self._predict(bundle.models if private else snapshots.at(mark))
            except Refused:
                continue  # a party that was away at that point did not keep that version
        self._final_scores = self._combined(bundle.models)
        self._final = self._predicted[len(status.marks) - 1] = np.take(self._classes, self._final_scores.labels)

    def _combined(self, models: Sequence[Published]) -> MaxModel:
        self._runtime.keep({base for model in models for base in model.bases})
        return self._scorer.combined(models)

    def _predict(self, models: Sequence[Published]) -> Array:
        return np.take(self._classes, self._combined(models).labels)

    def _figure(self, predicted: Array | None, rows: Array | slice = slice(None)) -> Figures | None:
        labels = self._labels[rows]
        return Confusion().add(labels, predicted[rows]).figure() if len(labels) and predicted is not None else None

    def at(self, place: int) -> Figures | None:
        return self._figure(self._predicted[place]) if place in self._predicted else None

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        rows, alone = np.isin(self._labels, classes), self._alone.get(name)
        stages = {"own": alone, "initial": self._predicted[0], "final": self._final}
        return {key: self._figure(predicted, rows) for key, predicted in stages.items()} | {
            "alone": self._figure(alone),
            "site": None,
        }

    def alone(self) -> Figures | None:
        right = [(predicted == self._labels).sum() for predicted in self._alone.values()]
        return _mean_figure(float(np.mean(right)), len(self._labels)) if right else None

    def quality(self) -> Figures | None:
        classes = list(self._classes[self._final_scores.classes])
        return quality(self._labels, probabilities(self._final_scores.scores), classes)

    def commonest(self, found: Figures | None) -> Figures | None:
        return baseline.of_counts(Counter(self._labels.tolist()), len(self._labels), found["auc"] if found else None)

    def unmeasured(self) -> list[str]:
        return []

    def details(self) -> Figures:
        return Confusion().add(self._labels, self._final).details()


class _OnHeldBackRows:
    basis = "held_back"

    def __init__(self, shared: Shared) -> None:
        self._marks, self._tallies = shared.status.marks, shared.tallies
        self._shared, self._comparable = shared, shared.status.comparable

    def at(self, place: int) -> Figures | None:
        counts = self._comparable(place).values()
        rows = sum(count.rows for count in counts)
        if not rows:
            return None
        confusion = self._confusion() if place == len(self._marks) - 1 else Confusion()
        complete = sum(confusion.counts.values()) == rows
        found = confusion.figure() if complete else figure(sum(count.combined_right for count in counts), rows)
        return self._by_groups(found, self._comparable(place))

    def _by_groups(self, found: Figures, counts: Mapping[str, HeldBack]) -> Figures:
        """The rows of one group tend to be right or wrong together, so the interval counts groups."""
        groups = {name: getattr(self._tallies.get(name), "held_back_groups", None) for name in counts}
        if not any(groups.values()):
            return found
        # A party's mean has a variance in proportion to 1 / groups, and weighs by its rows.
        spread = sum(count.rows**2 / (groups[name] or count.rows) for name, count in counts.items() if count.rows)
        return among_groups(found, found["rows"] ** 2 / spread)

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        def at(mark: Mark, right: str, balanced: str) -> Figures | None:
            count = mark.held_back.get(name)
            known = getattr(self._tallies.get(name), balanced, None)
            if not count or not count.rows:
                return None
            return self._by_groups(figure(getattr(count, right), count.rows, known), {name: count})

        site_right, held_back = (
            getattr(self._tallies.get(name), "site_right", None),
            self._marks[-1].held_back.get(name),
        )
        return {
            "own": at(self._marks[0], "own_right", "balanced_own"),
            "initial": at(self._marks[0], "combined_right", "balanced_initial"),
            "final": at(self._marks[-1], "combined_right", "balanced_final"),
            "alone": None,
            "site": self._by_groups(figure(site_right, held_back.rows), {name: held_back})
            if site_right is not None and held_back and held_back.rows
            else None,
        }

    def alone(self) -> Figures | None:
        """Only if it is known for the very rows that the final accuracy is measured on."""
        counts = self._comparable(-1)
        right = [getattr(self._tallies.get(name), "alone_right", None) for name in counts]
        rows = sum(count.rows for count in counts.values())
        return _mean_figure(sum(filter(None, right)), rows) if rows and None not in right else None

    def quality(self) -> Figures | None:
        """No party shares its scores."""
        return None

    def commonest(self, found: Figures | None) -> Figures | None:
        is_private = self._shared.status.settings.private
        return (baseline.of_noised_counts if is_private else baseline.of_held_back_rows)(self._shared)

    def unmeasured(self) -> list[str]:
        """The parties that were measured at first, and not at the end."""
        return [name for name in self._marks[0].held_back if name not in self._comparable(-1)]

    def _confusion(self) -> Confusion:
        counts: Counter[tuple[str, str]] = Counter()
        tallies = [tally for name, tally in self._tallies.items() if name in self._comparable(-1)]
        for cell in (cell for tally in tallies for cell in tally.confusion):
            counts[cell.label, cell.predicted] += cell.rows
        return Confusion(counts)

    def details(self) -> Figures:
        return self._confusion().details()


class _OnNoisedCounts(_OnHeldBackRows):
    """Each party's counts are drawn once, so every mark has the same."""

    @staticmethod
    def _figure(counts: Collection[HeldBack]) -> Figures | None:
        rows, noise = sum(count.rows for count in counts), math.hypot(*(count.noise for count in counts))
        if rows <= _FEWEST_DEVIATIONS * noise:
            return None
        found = figure(sum(count.combined_right for count in counts), rows)
        share, (low, high) = found["accuracy"], found["interval"]
        # The noise on the right and the wrong count, carried through right / (right + wrong), widens the interval.
        added = 1.96 * noise * math.hypot(share, 1 - share) / rows
        ends = share - math.hypot(share - low, added), share + math.hypot(high - share, added)
        return found | {"interval": (max(ends[0], 0.0), min(ends[1], 1.0))}

    def at(self, place: int) -> Figures | None:
        return self._figure(self._marks[0].held_back.values())

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        own = self._figure([count for party, count in self._marks[0].held_back.items() if party == name])
        return {"own": None, "initial": own, "final": own, "alone": None, "site": None}

    def unmeasured(self) -> list[str]:
        return []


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


def _party(
    member: Member, manifest: Manifest | None, shared: Shared, measured: _OnTestSet | _OnHeldBackRows
) -> Figures:
    tally, contribution = shared.tallies.get(member.name), _of_contribution(shared.released.get(member.name))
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
        **disclosed.of_party(tally),
        **measured.party(member.name, classes),
    }


def build_result(
    shared: Shared, bundle: Bundle, test: TestSet | None = None, snapshots: Snapshots | None = None
) -> Figures:
    status, tallies = shared.status, shared.tallies
    on_own_rows = _OnNoisedCounts if status.settings.private else _OnHeldBackRows
    measured = _OnTestSet(test, bundle, snapshots, status) if test and snapshots else on_own_rows(shared)
    points = [measured.at(place) for place in range(len(status.marks))]
    manifests = {model.manifest.party: model.manifest for model in bundle.models}
    parties = [_party(member, manifests.get(member.name), shared, measured) for member in status.members]
    return {
        "format": 1,
        **status.settings.model_dump(
            include={"strategy", "budget", "seed", "summaries", "private", "epsilon", "appraise", "joint"}
        ),
        "examples_sent": status.spent,
        "rows_disclosed": _rows_disclosed(shared),
        **changes.of_run(shared, bundle.schema),
        "examples_before_recovery": status.lost,
        **disclosed.of_run(status, tallies),
        "free_repairs": status.violations - status.spent,
        "stop_reason": status.stop_reason,
        "promise": status.promise,
        "joint_model": joint_model.figures(shared, bundle),
        "lacking": list(bundle.lacking),
        "stale": list(bundle.stale),
        "measured_on": measured.basis if points[-1] else None,
        "unmeasured": measured.unmeasured(),
        "accuracy": {"initial": points[0] and points[0]["accuracy"], "final": points[-1] and points[-1]["accuracy"]},
        "alone": measured.alone(),
        "initial": points[0],
        "final": points[-1],
        "quality": (of_probabilities := measured.quality()),
        "commonest": measured.commonest(of_probabilities),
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
