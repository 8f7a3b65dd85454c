"""`hmr evaluate`: a model on labelled data, by subgroup, and beside another model.

The data is read as a stream. Accuracy, the AUC and the log loss rest on all of it. The rest needs the rows side by
side, so in a very large file it rests on a random sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hmr.predict import costs, subgroups
from hmr.predict.combiner import Combiner, true_labels
from hmr.predict.costs import Costs
from hmr.predict.decision import Decision, probabilities
from hmr.predict.depth import in_depth, with_metrics
from hmr.predict.gains import compared
from hmr.predict.json_form import ABSENT
from hmr.predict.metrics import Confusion, StreamedMetrics, fitting_measure, wilson
from hmr.predict.predictions import Predictor
from hmr.predict.records import (
    Accuracy,
    AgainstModel,
    ClassRecall,
    Comparison,
    DecisionCurve,
    EvaluatedClass,
    EvaluationResult,
    Interval,
    ModelDescription,
    ProbabilityMetrics,
    Quality,
)
from hmr.predict.seen import SeenRows
from hmr_common.data.cells.plan import within_date_limits
from hmr_common.data.dataset import group_keys
from hmr_common.data.readers.columns import missing_codes
from hmr_common.errors import InputError, listing
from hmr_common.locations import Location
from hmr_common.measures.importance import Importance, importances
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, Answers, Cases
from hmr_common.names import column_key
from hmr_common.rows import Array, Rows, scrambled
from hmr_common.settings import Reading

_MOST_SCORES, _MOST_ROWS = 4_000_000, 500_000  # in the sample
_ROWS_TO_SHUFFLE, _SHUFFLED_ROWS = 2000, 40_000  # for each column, and for all together


@dataclass(frozen=True)
class _Scored:
    """Some rows of the file."""

    lots: Array  # a number from 0 to 1 for each, which depends only on its place in the file
    labels: Array  # empty where a row has none
    answers: Answers
    cells: Array  # rows x the columns that were asked for
    rows: Rows

    def without_rows(self) -> "_Scored":
        return replace(self, rows=Rows({"": np.zeros((len(self.lots), 0))}))

    def __getitem__(self, rows: Array) -> "_Scored":
        return _Scored(self.lots[rows], self.labels[rows], self.answers[rows], self.cells[rows], self.rows[rows])

    @staticmethod
    def join(parts: Sequence["_Scored"]) -> "_Scored":
        answers, rows = Answers.join([part.answers for part in parts]), Rows.join([part.rows for part in parts])
        lots, labels = np.concatenate([part.lots for part in parts]), np.concatenate([part.labels for part in parts])
        return _Scored(lots, labels, answers, np.concatenate([part.cells for part in parts]), rows)


@dataclass(frozen=True)
class Evaluation:
    data: Location
    reading: Reading
    thresholds: Mapping[str, str]
    notes: list[str]
    by: Sequence[str] = ()
    group: str | None = None
    costs: Costs | None = None
    with_importances: bool = False
    seen: SeenRows | None = None

    def _scored(self, model: Combiner, keep: Sequence[str] = ()) -> Iterator[_Scored]:
        schema, decision, done = model.schema, Decision(model.schema, self.thresholds), 0
        if keep and schema.image:
            raise InputError("images have no columns, so --by and --group cannot be used on them")
        for found in Predictor(model, self.reading)(self.data, decision, self.notes, keep, labelled=True):
            assert found.query.labels is not None
            labels = true_labels(found.query.labels, schema)
            kept = list(found.query.kept.values()) if keep else []  # images bring their files' names unasked
            cells = np.array(kept, object).reshape(len(keep), len(labels)).T
            lots = scrambled(np.arange(done, done + len(labels), dtype=np.uint64) + np.uint64(1)) / 2.0**64
            done += len(labels)
            answers = replace(Answers.of(found.scores, model.classes), chosen=found.chosen)
            yield _Scored(lots, labels, answers, cells, found.query.rows)

    def of(self, model: Combiner, other: Combiner | None = None) -> EvaluationResult:
        columns = list({column_key(name): name for name in [*self.by, *filter(None, [self.group])]}.values())
        confusion, streamed, unlabelled = Confusion(), StreamedMetrics(model.classes), 0
        most = min(_MOST_ROWS, _MOST_SCORES // len(model.classes))
        kept: list[_Scored] = []
        share, held = 1.0, 0
        to_shuffle: list[_Scored] = []
        for part in self._scored(model, columns):
            unlabelled += int((part.labels == "").sum())
            part = part[part.labels != ""]
            confusion.add(part.labels, part.answers.labels)
            streamed.add(part.labels, part.answers.probabilities)
            if self.seen:
                self.seen.add(part.rows, model.schema)
            if self.with_importances and not model.schema.image:
                joined = _Scored.join([*to_shuffle, part])
                to_shuffle = [joined[np.argsort(joined.lots)[:_ROWS_TO_SHUFFLE]]]
            kept.append(part.without_rows()[part.lots < share])
            held += len(kept[-1].lots)
            while held > most:
                share /= 2
                kept = [each[each.lots < share] for each in kept]
                held = sum(len(each.lots) for each in kept)
        self._check_labels(confusion, unlabelled, model)
        if self.seen and (parties := self.seen.parties):
            self.notes.append(
                f"{self.data} holds the rows that {listing(parties)} trained on, so these figures are too high for new "
                "cases. Evaluate on rows that no party has"
            )
        sample = _Scored.join(kept)
        cells = dict(zip(map(column_key, columns), sample.cells.T, strict=True))
        groups = self._groups(self.group, cells[column_key(self.group)]) if self.group else None
        by = [
            subgroups.of(name, cells[column_key(name)], self.reading, sample.labels, sample.answers, groups)
            for name in self.by
        ]
        merged = [each.column for each in by if [part.value for part in each.subgroups] == [subgroups.OTHERS]]
        if merged:
            self.notes.append(
                f"no value of {listing(merged)} has enough rows for a subgroup; dates may need --day-first"
            )
        if share < 1:
            self.notes.append(
                f"{self.data} is large, so intervals, curves and comparisons rest on {held:,} of its rows"
            )
        against = self._against(model, other, sample, groups) if other else None
        cases = Cases(sample.labels, groups, classes=())
        accuracy = confusion.accuracy()
        if groups is not None:
            accuracy = _counted_by_groups(accuracy, cases, sample)
        quality = _around(in_depth(sample.labels, sample.answers, groups), streamed.metrics())
        commonest = max(confusion.rows_by_class().values()) / accuracy.rows
        return EvaluationResult(
            format=1,
            model=_described(model),
            **vars(accuracy),
            **vars(quality),
            unlabelled=unlabelled,
            classes=[_evaluated_class(each, cases, sample) for each in confusion.classes()],
            confusion=confusion.cells(),
            cases=cases.count(),
            measure=fitting_measure(len(model.classes), commonest, accuracy.accuracy),
            thresholds=dict(self.thresholds),
            sampled_rows=held,
            by=by,
            against=against,
            decision=self._decision(self.costs, model, sample, cases.count()) if self.costs else ABSENT,
            importances=_importances(model, to_shuffle[0]) if to_shuffle else ABSENT,
        )

    def _decision(self, asked: Costs, model: Combiner, sample: _Scored, cases: int) -> DecisionCurve:
        label = costs.rarest(sample.labels, sample.answers)
        if asked.label is not None:
            (label,) = true_labels(np.array([asked.label], object), model.schema)
            if label not in model.classes:
                raise InputError(f"--costs names the class {label!r}, and the model has {listing(model.classes, 20)}")
        if label is None or not 0 < (sample.labels == label).sum() < len(sample.labels):
            raise InputError(f"--costs needs rows both in and outside the class to find, which {self.data} lacks")
        return costs.decide(sample.labels, sample.answers, cases, label, [asked])

    def _groups(self, column: str, cells: Array) -> Array:
        keys = group_keys(pa.array(cells, pa.string()), missing_codes(column, self.reading), str(self.data), self.notes)
        return np.where(keys, keys, np.arange(len(keys), dtype=np.uint64))

    def _check_labels(self, confusion: Confusion, unlabelled: int, model: Combiner) -> None:
        if not confusion.counts:
            raise InputError(f"{self.data} has no labelled rows")
        if unlabelled:
            self.notes.append(f"{self.data}: left out {unlabelled} row(s) with no label")
        if unknown := sorted(set(confusion.rows_by_class()) - set(model.schema.classes)):
            self.notes.append(
                f"{self.data}: the model does not know the class {listing(unknown)}; those rows count as wrong"
            )

    def _against(self, model: Combiner, other: Combiner, sample: _Scored, groups: Array | None) -> AgainstModel:
        """The other model reads the file in its own way, since it may have other columns."""
        parts = [part.without_rows()[np.isin(part.lots, sample.lots)] for part in self._scored(other)]
        theirs = _Scored.join(parts)
        if len(theirs.lots) != len(sample.lots):
            raise InputError(f"the two models find different rows in {self.data}; state its layout with --header")
        spellings = {model.schema.class_key(label): label for label in (*sample.labels, *model.classes)}
        classes = [spellings.get(model.schema.class_key(label), label) for label in theirs.answers.classes]
        if not set(classes) & set(model.classes):
            raise InputError(f"the two models share no class: the other one has {listing(classes)}")
        cases = Cases(sample.labels, groups, classes={*classes, *model.classes})
        ours, judged = cases.judge(sample.answers), cases.judge(replace(theirs.answers, classes=classes))

        def by(measure: str) -> Comparison | None:
            level = ours.level(measure)
            gain = ours.gain_over(judged, measure)
            return compared(measure, level, gain) if level and gain else None

        return AgainstModel(model=_described(other), accuracy=by(ACCURACY), auc=by(AUC), log_loss=by(LOG_LOSS))


def _importances(model: Combiner, some: _Scored) -> list[Importance]:
    def predict(rows: Rows) -> Array:
        return probabilities(np.concatenate([each.scores for each in model(within_date_limits(rows, model.schema))]))

    targets = some.labels[:, None] == np.array(model.classes, object)
    return importances(some.rows, model.schema, predict, some.answers.probabilities, targets, _SHUFFLED_ROWS)


def _described(model: Combiner) -> ModelDescription:
    manifests = [each.manifest for each in model.bundle.models]
    kind = f"the combined model of {len(manifests)} parties"
    if site := next((manifest.party for manifest in manifests if manifest.adaptation), None):
        kind = f"the site model of {site}"
    elif len(manifests) == 1:
        kind = f"the model of {manifests[0].party}"
    bundle = model.bundle
    return ModelDescription(outcome=model.schema.label, kind=kind, version=bundle.version, digest=bundle.digest)


def _moved(interval: Interval | None, start: float | None, end: float | None, most: float) -> Interval | None:
    """The interval of the figure `start`, for when that figure is `end`."""
    if not interval:
        return None
    shift = (end or 0) - (start or 0)
    return Interval(*np.clip(np.add(interval, shift), 0, most).tolist())


def _around(sampled: Quality, exact: ProbabilityMetrics) -> Quality:
    """The exact figures, with the sample's intervals moved to them."""
    return replace(
        with_metrics(sampled, exact),
        auc_interval=_moved(sampled.auc_interval, sampled.auc, exact.auc, most=1),
        log_loss_interval=_moved(sampled.log_loss_interval, sampled.log_loss, exact.log_loss, most=np.inf),
    )


def _counted_by_groups(found: Accuracy, cases: Cases, sample: _Scored) -> Accuracy:
    """The rows of one group tend to be right or wrong together, so the interval counts groups."""
    level = cases.judge(sample.answers).level(ACCURACY)
    assert level
    return replace(found, interval=Interval(*replace(level, value=found.accuracy).within(0, 1)))


def _interval_of_share(share: float, cases: int) -> Interval:
    return wilson(share * cases, cases) if cases else Interval(0.0, 1.0)


def _evaluated_class(found: ClassRecall, cases: Cases, sample: _Scored) -> EvaluatedClass:
    """Its intervals count the sample's groups."""
    inside = cases.count(sample.labels == found.label)
    given = cases.count(sample.answers.labels == found.label)
    return EvaluatedClass(
        label=found.label,
        rows=found.rows,
        recall=found.recall,
        precision=found.precision,
        recall_interval=_interval_of_share(found.recall, inside),
        precision_interval=None if found.precision is None else _interval_of_share(found.precision, given),
        known=found.label in sample.answers.classes,
        cases=inside,
        given=given,
    )
