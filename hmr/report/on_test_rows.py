"""A run's figures from a test file."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmr.predict.combiner import true_labels
from hmr.predict.depth import in_depth, with_metrics
from hmr.predict.metrics import Confusion, probability_metrics
from hmr.predict.records import Accuracy, Quality
from hmr.report import baseline
from hmr.report.on_held_back_rows import Stages
from hmr.report.records import Baseline, MeanAccuracy, MeasuredOn
from hmr.report.snapshots import Snapshots
from hmr_common.data.cells.plan import within_date_limits
from hmr_common.devices import scoring_device
from hmr_common.errors import InputError, Refused, listing
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.measures.judging import Answers, Cases, Judged
from hmr_common.measures.scorecard import ALONE, EARLIER, FINAL, LEAST_CASES, WITHOUT, Scorecard, gains, levels
from hmr_common.model.answering import of_some, together, without_each
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import Status
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading

_MOST_COMPARED_ROWS = 100_000  # two models for each party are compared on them


class TestSet:
    """Read before the run, so that a fault in it stops everything while no row has been sent."""

    def __init__(self, data: object, schema: Schema, reading: Reading, notes: list[str], device: str = "cpu") -> None:
        self.device = device  # as it was asked for
        batches = list(queries(data, schema, reading, notes, labelled=True))
        labels = np.concatenate([np.zeros(0, object), *(b.labels for b in batches if b.labels is not None)])
        if not (labelled := labels != "").any():
            raise InputError(f"the test data, {data}, has no labelled rows")
        self.rows = Rows.join([batch.rows for batch in batches])[labelled]
        self.labels = true_labels(labels[labelled], schema)
        # A private run has no classes until it ends.
        if schema.classes and (unknown := set(self.labels) - set(schema.classes)):
            notes.append(f"no party has the test data's class {listing(sorted(unknown))}; those rows count as wrong")


class OnTestSet:
    basis: MeasuredOn = "test"

    def __init__(
        self, test: TestSet, bundle: Bundle, snapshots: Snapshots, status: Status, earlier: Bundle | None
    ) -> None:
        """`earlier` is the model before an update."""
        schema = bundle.schema
        self._labels = true_labels(test.labels, schema)
        # The parties have ended by now, so all the cores are free.
        self._runtime = LocalRuntime(os.cpu_count() or 1, device=scoring_device(test.device, schema.has_plain_images))
        private = status.settings.private  # then no party has a model of its own, and the one model never changes
        rows = within_date_limits(test.rows, schema)
        self._scorer = Scorer(rows, schema, bundle.parts if private else snapshots, self._runtime)
        self._compared = np.random.default_rng(0).permutation(len(self._labels))[:_MOST_COMPARED_ROWS]
        self._cases = Cases(self._labels[self._compared], least=LEAST_CASES, classes=schema.classes)
        self._alone: dict[str, Array] = {}
        rivals: dict[tuple[str, str], Judged] = {}
        for model in [] if private else snapshots.at(status.marks[0]):
            # A party's gain is over its real model, and not over a stand-in.
            own = snapshots.own_model(model.manifest.party) if model.manifest.agreement is not None else None
            scorer = Scorer(rows, schema, own.parts, self._runtime) if own else self._scorer
            answers = of_some(scorer, own.models if own else [model])
            self._alone[model.manifest.party] = answers.labels
            rivals[ALONE, model.manifest.party] = self._judge(answers)
        self._predicted: dict[int, Array] = {}
        for place, mark in enumerate(status.marks[:-1]):
            try:
                self._predicted[place] = self._answers(bundle.models if private else snapshots.at(mark)).labels
            except Refused:
                continue  # a party that was away at that point did not keep that version
        self._final_answers = self._answers(bundle.models)
        self._final = self._predicted[len(status.marks) - 1] = self._final_answers.labels
        for party, answers in without_each(self._scorer, bundle.models):
            rivals[WITHOUT, party] = self._judge(answers)
        if earlier:
            scorer = Scorer(within_date_limits(test.rows, earlier.schema), earlier.schema, earlier.parts, self._runtime)
            rivals[EARLIER, ""] = self._judge(together(scorer, earlier.models))
        self.scorecard = self._scorecard(rivals)

    def _answers(self, models: Sequence[Published]) -> Answers:
        self._runtime.keep({base for model in models for base in model.bases})
        return together(self._scorer, models)

    def _judge(self, answers: Answers) -> Judged:
        return self._cases.judge(answers[self._compared])

    def _scorecard(self, rivals: dict[tuple[str, str], Judged]) -> Scorecard:
        final = self._judge(self._final_answers)
        measurements = levels(FINAL, final)
        for (model, party), rival in rivals.items():
            measurements += gains(FINAL, final, model, rival, party=party)
        return Scorecard.of(measurements)

    def _accuracy(self, predicted: Array | None, rows: Array | slice = slice(None)) -> Accuracy | None:
        labels = self._labels[rows]
        return Confusion().add(labels, predicted[rows]).accuracy() if len(labels) and predicted is not None else None

    def at(self, place: int) -> Accuracy | None:
        return self._accuracy(self._predicted.get(place))

    def party(self, name: str, classes: Sequence[str]) -> Stages:
        of_its_classes = np.isin(self._labels, classes)
        alone = self._alone.get(name)
        return Stages(
            own=self._accuracy(alone, of_its_classes),
            initial=self._accuracy(self._predicted[0], of_its_classes),
            final=self._accuracy(self._final, of_its_classes),
            alone=self._accuracy(alone),
        )

    def alone(self) -> MeanAccuracy | None:
        right = [(predicted == self._labels).sum() for predicted in self._alone.values()]
        rows = len(self._labels)
        return MeanAccuracy(accuracy=float(np.mean(right)) / rows, rows=rows) if right else None

    def quality(self) -> Quality | None:
        answers = self._final_answers
        metrics = probability_metrics(self._labels, answers.probabilities, answers.classes)
        quality = with_metrics(in_depth(self._labels, answers), metrics)
        return replace(quality, rates_log_loss=baseline.entropy(self._labels))

    def commonest(self, quality: Quality | None) -> Baseline | None:
        return baseline.of_counts(Counter(self._labels.tolist()), len(self._labels), quality)

    def unmeasured(self) -> list[str]:
        return []

    def confusion(self) -> Confusion:
        return Confusion().add(self._labels, self._final)
