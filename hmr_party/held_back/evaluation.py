"""How the models do on the held-back rows: in full for the party itself, and what it says of that in its tally."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmr_common import limits
from hmr_common.measures.judging import AUC
from hmr_common.measures.scorecard import ALONE, EARLIER, FINAL, INITIAL, OUTSIDER, OWN, SITE
from hmr_common.measures.totals import name_of
from hmr_common.model.answering import alone, together
from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Cell, Measurement, Pledge, Tally, Task
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.held_back import totalling
from hmr_party.held_back.all_rows import Unseen
from hmr_party.held_back.at_home import OnTrainingRows, doubts_to_add, found_at_home
from hmr_party.held_back.blurring import PUBLIC_DOUBT, ROW_NOISE, Blur, doubt_about
from hmr_party.held_back.comparing import Comparison
from hmr_party.rows.local_data import derive_rng
from hmr_party.run.context import Context
from hmr_party.state.entries import Received, RowsInModel, Summarised, VersionPublished, privacy_spent
from hmr_party.state.held_back import ExactFigures, HeldBackStore, Measured
from hmr_party.state.own_scores import OwnFindings, OwnScores, rows_to_keep
from hmr_party.state.stores import FirstMeasurement

SMALLEST_CELL = 5
_STEP = 0.05
_FIRST_POINTS, _LATER_POINTS = 3, 4  # of the curve. With more, the noise on one row's change could be averaged away


def _thinned(versions: Sequence[str]) -> list[str]:
    """The first are the bases, the gates and any joint model. The last of all is the final model."""
    later = versions[_FIRST_POINTS:-1]
    places = np.unique(np.linspace(0, len(later), _LATER_POINTS + 2)[1:-1].astype(int)) if later else ()
    return [*versions[:_FIRST_POINTS], *(later[place] for place in places)]


class HeldBackRows:
    """Never trained on, never sent, and never used to steer the run."""

    def __init__(self, context: Context) -> None:
        held = context.local.held_back
        self._places = np.sort(context.rng("held back").permutation(len(held))[: limits.HELD_BACK_ROWS])
        self._data = held[self._places]
        self._scorer = context.scorer(self._data.rows)
        self._context, self._store = context, context.store
        self._kept = HeldBackStore(self._store)
        self._classes = context.schema.classes
        self._groups = context.local.held_back_keys[self._places]

    def __len__(self) -> int:
        return len(self._data)

    def _predict(self, models: Sequence[Published]) -> Array:
        return self._scorer.combined(models).labels

    def _right_alone(self, model: Published) -> int:
        """By a party's model with no help from the others."""
        classes = class_numbers(self._context.schema, model.manifest)
        return self._right(classes[self._scorer.scores(model).argmax(axis=1)])

    def _right(self, predicted: Array) -> int:
        return int((predicted == self._data.y).sum())

    def _balanced(self, predicted: Array) -> float:
        y = self._data.y
        return float(np.mean([(predicted[y == label] == label).mean() for label in np.unique(y)]))

    def measure(self, task: Task, own: Published, models: Sequence[Published]) -> None:
        """Keep a point of the curve. Nobody is told: two counts in a row can differ by one row's answer."""
        if not len(self):
            return
        combined = self._predict(models)
        measured = Measured(right=self._right(combined), answers=digest(combined.tobytes()))
        with self._store.database.transaction():
            self._kept.curve = self._kept.curve | {name_of(task.versions): measured}
            if self._store.first_measurement is None:
                by_itself = self._predict([own])
                self._store.first_measurement = FirstMeasurement(
                    right=self._right(by_itself),
                    own=self._balanced(by_itself),
                    initial=self._balanced(combined),
                    initial_right=measured.right,
                    alone_right=float(np.mean([self._right_alone(model) for model in models])),
                )

    def _compare(
        self, first: Published, models: Sequence[Published], site: Sequence[Published], training: OnTrainingRows
    ) -> tuple[Comparison, OwnScores]:
        """The scores are for the party's own report, and are never sent."""
        context, name = self._context, self._context.name
        data, places, scorer = self._data, self._places, self._scorer
        if len(kept := rows_to_keep(len(self), len(self._classes), context.rng("own scores"))) < len(self):
            data, places, scorer = data[kept], places[kept], context.scorer(data.rows[kept])
        answers = {OWN: alone(scorer, first), SITE: together(scorer, site), FINAL: together(scorer, models)}
        comparison = Comparison(context, data, places, scorer, answers, models)
        outsider = {OUTSIDER: comparison.outsider} if comparison.outsider else {}
        labels, groups = np.array(self._classes, object)[data.y], context.local.held_back_keys[places]
        start = self._store.first_measurement
        initial = None if not start or start.initial_right is None else (start.initial_right, len(self), start.initial)
        scores = OwnScores.of(self._store.run_id, name, labels, groups, answers | outsider, initial)
        at_home = found_at_home(context, data.rows, places, Unseen(labels, groups, answers), site, training)
        return comparison, replace(scores, at_home=at_home)

    def conclude(
        self,
        task: Task,
        first: Published | None,
        models: Sequence[Published],
        site: Sequence[Published],
        came_trained: bool,
        training: OnTrainingRows,
    ) -> dict[str, object]:
        """Keep the exact figures for the totals. Returns the fields of the tally. `first` is the party's own model."""
        context, start = self._context, self._store.first_measurement
        if not len(self) or not first or not start:
            return {}
        comparison, scores = self._compare(first, models, site, training)
        scores.save(context.folder)
        if len(set(self._groups)) < SMALLEST_CELL:
            return {}
        exact, told, at_home = self._counts(task, start), {}, scores.at_home
        if comparison.is_shared:
            exact = self._with_doubts(exact, at_home)
        # A model that has seen these rows flatters every combination that it is in.
        if is_compared := comparison.is_shared and not came_trained:
            version, against_earlier = comparison.against_earlier()
            periods = np.array(at_home.period_of_each_row)
            by_period = comparison.by_period(periods, len(set(self._groups))) if at_home.periods else ()
            measurements = *comparison.for_the_totals(), *against_earlier, *by_period
            exact = exact.but(measurements=measurements, bands=comparison.bands(), lent=at_home.lent)
            told = {"findings": comparison.findings(), "harm": comparison.harm(), "earlier_version": version}
        self._kept.exact = exact
        pledge, final = self._pledge(task, exact, comparison), self._predict(models)
        if pledge.doubt >= PUBLIC_DOUBT:
            compared = comparison.by_itself() if is_compared else []
            told |= self._own_figures(pledge, compared, start, final, self._predict(site))
        return told | {
            "pledge": pledge,
            "held_back_groups": context.local.held_back_groups,
            "confusion": self._confusion(final) if context.policy.class_counts else (),
        }

    def _with_doubts(self, exact: ExactFigures, at_home: OwnFindings) -> ExactFigures:
        """What `time` says of the rows' likeness rests on all their labels, so it is given only if all may count."""
        context = self._context
        worth = at_home.independent_rows if context.permissions.held_back_may_count().all() else None
        design_effect = len(at_home.period_of_each_row) / worth if worth else 1.0
        doubts = doubts_to_add(context, at_home)
        return exact.but(doubts=doubts, by_time=bool(context.settings.time), design_effect=design_effect)

    def _counts(self, task: Task, start: FirstMeasurement) -> ExactFigures:
        curve = self._kept.curve
        right: dict[str, float] = {name: curve[name].right for name in _thinned(list(curve))}
        right[FINAL] = curve[name_of(task.versions)].right
        if start.initial_right is not None and start.alone_right is not None:
            right[ALONE] = start.alone_right
        return ExactFigures(right=right, class_rows=np.bincount(self._data.y, minlength=len(self._classes)).tolist())

    def _pledge(self, task: Task, exact: ExactFigures, comparison: Comparison) -> Pledge:
        curve, final = self._kept.curve, name_of(task.versions)
        versions = tuple(name for name in curve if name in exact.right)
        training, cases = np.bincount(self._context.local.training.y), len(set(self._groups))
        # It goes by the training rows, or it would count the held-back rows of a class that the policy keeps home.
        expected = len(comparison.final.chosen) * self._context.may_leave.mean()
        compared_rows = SMALLEST_CELL * max(round(expected / SMALLEST_CELL), 1) if exact.measurements else 0
        share_compared = min(compared_rows / len(comparison.final.chosen), 1) or 1
        key = totalling.private_key(self._store, final, exact)
        return Pledge(
            key=key.public_key().public_bytes_raw().hex(),
            final=final,
            rows=len(self),
            cases=cases,
            doubt=doubt_about(comparison.final.probabilities, training, cases * share_compared),
            commonest=self._classes[training.argmax()],
            versions=versions,
            changed=tuple(name for name in versions if curve[name].answers != curve[final].answers),
            earlier_models=self._store.earlier_models,
            compared_rows=compared_rows,
            ranks=any(each.measure == AUC for each in exact.measurements),
            has_earlier=any(each.against == EARLIER for each in exact.measurements),
            bands=bool(exact.bands),
            lends=tuple(each.measure for each in exact.lent),
        )

    def _own_figures(
        self, pledge: Pledge, compared: Sequence[Measurement], start: FirstMeasurement, final: Array, site: Array
    ) -> dict[str, object]:
        """Fields of the tally of a party whose labels are in enough doubt. Even those have noise."""
        right = {OWN: start.right, INITIAL: start.initial_right, FINAL: self._right(final), SITE: self._right(site)}
        rng = derive_rng(totalling.secret_of(self._store), "own figures", right, compared)
        noise = ROW_NOISE * pledge.rows / pledge.cases
        noised = {model: rows + rng.normal(0, noise) for model, rows in right.items() if rows is not None}
        return {
            "right": {model: min(max(round(rows), 0), len(self)) for model, rows in noised.items()},
            "measurements": tuple(Blur(pledge, ()).measurement(exact, rng) for exact in compared),
            "balanced_own": self._roughly(start.own),
            "balanced_initial": self._roughly(start.initial),
            "balanced_final": self._roughly(self._balanced(final)),
        }

    def _confusion(self, predicted: Array) -> tuple[Cell, ...]:
        """A class's small cells are merged into one with an empty `predicted`, or dropped if that is small too.

        Counts are rounded down to whole cells, or subtraction from the shared totals would give the small ones back.
        """
        rows = ~np.isin(self._data.y, self._context.permissions.barred)
        cells = Counter(zip(self._data.y[rows].tolist(), predicted[rows].tolist(), strict=True))
        shared: Counter[tuple[str, str]] = Counter()
        for (label, guess), count in cells.items():
            if count >= SMALLEST_CELL or label != guess:
                shared[self._classes[label], self._classes[guess] if count >= SMALLEST_CELL else ""] += count
        rounded = {cell: count - count % SMALLEST_CELL for cell, count in shared.items()}
        return tuple(Cell(label=a, predicted=b, rows=n) for (a, b), n in sorted(rounded.items()) if n)

    def _roughly(self, balanced: float) -> float | None:
        """One row of a small class moves a balanced accuracy so far that even a rough one shows how that row fared."""
        smallest = min(len(set(self._groups[self._data.y == y])) for y in np.unique(self._data.y))
        return round(round(balanced / _STEP) * _STEP, 2) if smallest >= 1 / _STEP else None


def final_tally(context: Context, own: Published) -> Tally:
    """What the party tells its peers of what it has sent."""
    log, run = context.log, context.store.run_id
    epsilon, delta = privacy_spent(log.entries())
    published = log.of_kind(VersionPublished, run)
    return Tally(
        learner=own.manifest.learner,
        rows_sent=len(log.rows_disclosed(run)),
        rows_received=len(log.of_kind(Received, run)),
        rows_in_model=sum(len(entry.rows) for entry in log.of_kind(RowsInModel, run)),
        summary_classes=sum(entry.classes for entry in log.of_kind(Summarised, run)),
        bases=len({entry.base for entry in published}),
        gates=len({entry.gate for entry in published} - {""}),
        epsilon=epsilon or None,
        delta=delta if epsilon else None,
    )
