"""`hmr evaluate`: a model on labelled data, by subgroup, and beside another model.

The data is read as a stream. Accuracy, the AUC and the log loss rest on all of it. The rest needs the rows side by
side, so in a very large file it rests on a random sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hmr.predict import subgroups
from hmr.predict.combiner import Combiner, true_labels
from hmr.predict.decision import Decision
from hmr.predict.depth import in_depth
from hmr.predict.gains import compared
from hmr.predict.metrics import Confusion, Quality, fitting_measure, wilson
from hmr.predict.predictions import Predictor
from hmr_common.data.dataset import group_keys
from hmr_common.data.readers.columns import missing_codes
from hmr_common.errors import InputError, listing
from hmr_common.locations import Location
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, MEASURES, Answers, Cases
from hmr_common.names import column_key
from hmr_common.rows import Array, scrambled
from hmr_common.settings import Reading

Figures = dict[str, Any]
_MOST_SCORES, _MOST_ROWS = 4_000_000, 500_000  # in the sample


@dataclass(frozen=True)
class _Scored:
    """Some rows of the file."""

    lots: Array  # a number from 0 to 1 for each, which depends only on its place in the file
    labels: Array  # empty where a row has none
    answers: Answers
    cells: Array  # rows x the columns that were asked for

    def __getitem__(self, rows: Array) -> "_Scored":
        return _Scored(self.lots[rows], self.labels[rows], self.answers[rows], self.cells[rows])

    @staticmethod
    def join(parts: Sequence["_Scored"]) -> "_Scored":
        answers = Answers(
            parts[0].answers.classes,
            np.concatenate([part.answers.probabilities for part in parts]),
            np.concatenate([part.answers.chosen for part in parts]),
        )
        lots, labels = np.concatenate([part.lots for part in parts]), np.concatenate([part.labels for part in parts])
        return _Scored(lots, labels, answers, np.concatenate([part.cells for part in parts]))


@dataclass(frozen=True)
class Evaluation:
    data: Location
    reading: Reading
    thresholds: Mapping[str, str]
    notes: list[str]
    by: Sequence[str] = ()
    group: str | None = None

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
            yield _Scored(lots, labels, replace(Answers.of(found.scores, model.classes), chosen=found.chosen), cells)

    def of(self, model: Combiner, other: Combiner | None = None) -> Figures:
        columns = list({column_key(name): name for name in [*self.by, *filter(None, [self.group])]}.values())
        confusion, quality, unlabelled = Confusion(), Quality(model.classes), 0
        most = min(_MOST_ROWS, _MOST_SCORES // len(model.classes))
        kept: list[_Scored] = []
        share, held = 1.0, 0
        for part in self._scored(model, columns):
            unlabelled += int((part.labels == "").sum())
            part = part[part.labels != ""]
            confusion.add(part.labels, part.answers.labels)
            quality.add(part.labels, part.answers.probabilities)
            kept.append(part[part.lots < share])
            held += len(kept[-1].lots)
            while held > most:
                share /= 2
                kept = [each[each.lots < share] for each in kept]
                held = sum(len(each.lots) for each in kept)
        self._check_labels(confusion, unlabelled, model)
        sample = _Scored.join(kept)
        cells = dict(zip(map(column_key, columns), sample.cells.T, strict=True))
        groups = self._groups(self.group, cells[column_key(self.group)]) if self.group else None
        found = {"format": 1, "model": _named(model), **confusion.figure(), "unlabelled": unlabelled}
        found |= confusion.details() | _around(in_depth(sample.labels, sample.answers, groups), quality.figures())
        found |= _counted_by_groups(found, sample, groups)
        by = [
            subgroups.of(name, cells[column_key(name)], self.reading, sample.labels, sample.answers, groups)
            for name in self.by
        ]
        if merged := [each["column"] for each in by if [s["value"] for s in each["subgroups"]] == [subgroups.OTHERS]]:
            self.notes.append(
                f"no value of {listing(merged)} has enough rows for a subgroup; dates may need --day-first"
            )
        if share < 1:
            self.notes.append(
                f"{self.data} is large, so intervals, curves and comparisons rest on {held:,} of its rows"
            )
        against = self._against(model, other, sample, groups) if other else None
        commonest = max(each["rows"] for each in found["classes"]) / found["rows"]
        measure = fitting_measure(len(model.classes), commonest, found[ACCURACY])
        return found | {
            "measure": measure,
            "thresholds": dict(self.thresholds),
            "sampled_rows": held,
            "by": by,
            "against": against,
        }

    def _groups(self, column: str, cells: Array) -> Array:
        keys = group_keys(pa.array(cells, pa.string()), missing_codes(column, self.reading), str(self.data), self.notes)
        return np.where(keys, keys, np.arange(len(keys), dtype=np.uint64))

    def _check_labels(self, confusion: Confusion, unlabelled: int, model: Combiner) -> None:
        if not confusion.counts:
            raise InputError(f"{self.data} has no labelled rows")
        if unlabelled:
            self.notes.append(f"{self.data}: left out {unlabelled} row(s) with no label")
        if unknown := sorted(set(confusion.by_class()) - set(model.schema.classes)):
            self.notes.append(
                f"{self.data}: the model does not know the class {listing(unknown)}; those rows count as wrong"
            )

    def _against(self, model: Combiner, other: Combiner, sample: _Scored, groups: Array | None) -> Figures:
        """The other model reads the file in its own way, since it may have other columns."""
        parts = [part[np.isin(part.lots, sample.lots)] for part in self._scored(other)]
        theirs = _Scored.join(parts)
        if len(theirs.lots) != len(sample.lots):
            raise InputError(f"the two models find different rows in {self.data}; state its layout with --header")
        spellings = {model.schema.class_key(label): label for label in (*sample.labels, *model.classes)}
        classes = [spellings.get(model.schema.class_key(label), label) for label in theirs.answers.classes]
        if not set(classes) & set(model.classes):
            raise InputError(f"the two models share no class: the other one has {listing(classes)}")
        cases = Cases(sample.labels, groups, classes={*classes, *model.classes})
        ours, judged = cases.judge(sample.answers), cases.judge(replace(theirs.answers, classes=classes))
        found: Figures = {"model": _named(other)}
        for measure in MEASURES:
            level, gain = ours.level(measure), ours.gain_over(judged, measure)
            found[measure] = level and gain and compared(measure, level, gain)
        return found


def _named(model: Combiner) -> Figures:
    manifests = [each.manifest for each in model.bundle.models]
    kind = f"the combined model of {len(manifests)} parties"
    if site := next((manifest.party for manifest in manifests if manifest.adaptation), None):
        kind = f"the site model of {site}"
    elif len(manifests) == 1:
        kind = f"the model of {manifests[0].party}"
    return {"outcome": model.schema.label, "kind": kind, "version": model.bundle.version, "digest": model.bundle.digest}


def _around(sampled: Figures, exact: Figures) -> Figures:
    """The exact figures, with the sample's intervals moved to them."""
    found = sampled | exact
    for measure, most in ((AUC, 1), (LOG_LOSS, np.inf)):
        interval, moved = sampled[f"{measure}_interval"], (exact[measure] or 0) - (sampled[measure] or 0)
        found[f"{measure}_interval"] = interval and np.clip(np.add(interval, moved), 0, most).tolist()
    return found


def _counted_by_groups(found: Figures, sample: _Scored, groups: Array | None) -> Figures:
    """The intervals of accuracy, recall and precision. The rows of one group tend to be right or wrong together."""
    cases, said = Cases(sample.labels, groups, classes=()), sample.answers.labels

    def interval(share: float | None, rows: Array) -> tuple[float, float] | None:
        count = cases.count(rows)
        return None if share is None else wilson(share * count, count) if count else (0.0, 1.0)

    classes = [
        each
        | {"recall_interval": interval(each["recall"], sample.labels == each["label"])}
        | {"precision_interval": interval(each["precision"], said == each["label"])}
        | {"known": each["label"] in sample.answers.classes}
        | {"cases": cases.count(sample.labels == each["label"]), "given": cases.count(said == each["label"])}
        for each in found["classes"]
    ]
    if groups is None:
        return {"classes": classes, "cases": cases.count()}
    level = cases.judge(sample.answers).level(ACCURACY)
    assert level
    return {
        "classes": classes,
        "cases": cases.count(),
        "interval": replace(level, value=found[ACCURACY]).within(0, 1),
    }
