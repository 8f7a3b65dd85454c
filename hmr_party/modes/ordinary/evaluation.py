"""How the models do on the held-back rows, reduced to what the policy shares, and in full for the party itself."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hmr_common import limits
from hmr_common.measures.scorecard import FINAL, OWN, SITE
from hmr_common.model.answering import alone, together
from hmr_common.model.parts import Published
from hmr_common.model.scoring import class_numbers
from hmr_common.protocol.messages import Cell, HeldBack, Tally
from hmr_common.rows import Array
from hmr_party.modes.ordinary.comparing import SMALLEST_CELL, Comparison, without_odd_rows
from hmr_party.modes.ordinary.context import Context
from hmr_party.state.entries import Received, RowsInModel, Summarised, VersionPublished, privacy_spent
from hmr_party.state.own_scores import OwnScores, rows_to_keep
from hmr_party.state.stores import FirstMeasurement

_STEP = 0.05


def _roughly(share: float) -> float:
    return round(round(share / _STEP) * _STEP, 2)


class HeldBackRows:
    """Never trained on, never sent, and never used to steer the run."""

    def __init__(self, context: Context) -> None:
        held = context.briefing.local.held_back
        self._places = np.sort(context.briefing.rng("held back").permutation(len(held))[: limits.HELD_BACK_ROWS])
        self._data = held[self._places]
        self._scorer = context.briefing.scorer(self._data.rows)
        self._context, self._store = context, context.seat.store
        self._classes = context.briefing.setup.schema.classes
        self._groups = context.briefing.local.held_back_keys[self._places]
        self._counted = without_odd_rows(self._data.y, self._groups)

    def __len__(self) -> int:
        return len(self._data)

    def predict(self, models: Sequence[Published]) -> Array:
        return self._scorer.combined(models).labels

    def _scores_alone(self, model: Published) -> tuple[Array, Array]:
        """What a party's model says with no help from the others: its scores, and their classes."""
        return self._scorer.scores(model), class_numbers(self._context.briefing.setup.schema, model.manifest)

    def _mean_right_alone(self, models: Sequence[Published]) -> float:
        each = [self.right(classes[scores.argmax(axis=1)]) for scores, classes in map(self._scores_alone, models)]
        return float(np.mean(each))

    def right(self, predicted: Array) -> int:
        return int((predicted == self._data.y)[self._counted].sum())

    def balanced(self, predicted: Array) -> float:
        y = self._data.y
        return float(np.mean([(predicted[y == label] == label).mean() for label in np.unique(y)]))

    def measure(self, own: Published, models: Sequence[Published]) -> HeldBack | None:
        if not self._counted.any():
            return None
        combined, first = self.predict(models), self._store.first_measurement
        if first is None:
            alone_right = self._mean_right_alone(models)
            alone = self.predict([own])
            first = FirstMeasurement(
                right=self.right(alone),
                own=self.balanced(alone),
                initial=self.balanced(combined),
                alone_right=alone_right,
            )
            self._store.first_measurement = first
        return HeldBack(rows=int(self._counted.sum()), combined_right=self.right(combined), own_right=first.right)

    def compare(self, models: Sequence[Published], site: Sequence[Published]) -> dict[str, object]:
        """Fields of the tally. The scores behind them are kept for the party's own report, and never sent."""
        context, first = self._context, self._context.first_model()
        if not len(self) or not first:
            return {}
        data, places, scorer = self._data, self._places, self._scorer
        if len(kept := rows_to_keep(len(self), len(self._classes), context.briefing.rng("own scores"))) < len(self):
            data, places, scorer = data[kept], places[kept], context.briefing.scorer(data.rows[kept])
        answers = {OWN: alone(scorer, first), SITE: together(scorer, site), FINAL: together(scorer, models)}
        labels, groups = np.array(self._classes, object)[data.y], context.briefing.local.held_back_keys[places]
        OwnScores.of(self._store.run_id, context.briefing.name, labels, groups, answers).save(context.seat.folder)
        comparison = Comparison(context, data, places, scorer)
        return comparison.for_the_tally(answers[OWN], answers[FINAL], answers[SITE], models)

    def against_the_commonest(self) -> dict[str, object]:
        """Fields of the tally, by which a model is compared with a constant answer. None rests on a few rows."""
        label = int(np.bincount(self._context.briefing.local.training.y).argmax())
        has_it = self._data.y[self._counted] == label
        if len(set(self._groups[self._counted][has_it])) < SMALLEST_CELL:
            return {}
        count = int(has_it.sum())
        if self._context.briefing.setup.settings.policy.class_counts:  # less its cells, it would give the small ones
            count = min(SMALLEST_CELL * round(count / SMALLEST_CELL), len(has_it))
        return {"commonest": self._classes[label], "commonest_rows": count}

    def confusion(self, predicted: Array) -> tuple[Cell, ...]:
        """A class's small cells are merged into one with an empty `predicted`, or dropped if that is small too.

        Counts are rounded down to whole cells, or subtraction from the shared totals would give the small ones back.
        """
        rows = self._counted & ~np.isin(self._data.y, self._context.permissions.barred)
        cells = Counter(zip(self._data.y[rows].tolist(), predicted[rows].tolist(), strict=True))
        shared: Counter[tuple[str, str]] = Counter()
        for (label, guess), count in cells.items():
            if count >= SMALLEST_CELL or label != guess:
                shared[self._classes[label], self._classes[guess] if count >= SMALLEST_CELL else ""] += count
        rounded = {cell: count - count % SMALLEST_CELL for cell, count in shared.items()}
        return tuple(Cell(label=a, predicted=b, rows=n) for (a, b), n in sorted(rounded.items()) if n)

    def fit_to_share(self, balanced: float) -> float | None:
        """Beside the accuracy, an exact balanced accuracy gives the classes' sizes away, and how each of them fared."""
        if min(len(set(self._groups[self._data.y == y])) for y in np.unique(self._data.y)) < SMALLEST_CELL:
            return None
        return _roughly(balanced)


def final_tally(
    context: Context, own: Published, held_back: HeldBackRows, models: Sequence[Published], site: Sequence[Published]
) -> Tally:
    """What the party tells its peers at the end of a run."""
    log, run = context.seat.log, context.seat.store.run_id
    epsilon, delta = privacy_spent(log.entries())
    published = log.of_kind(VersionPublished, run)
    tally = Tally(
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
    tally = tally.but(**held_back.compare(models, site))
    if (first := context.seat.store.first_measurement) is None:
        return tally
    predicted = held_back.predict(models)
    return tally.but(
        **held_back.against_the_commonest(),
        alone_right=first.alone_right,
        held_back_groups=context.briefing.local.held_back_groups,
        site_right=held_back.right(held_back.predict(site)),
        balanced_own=held_back.fit_to_share(first.own),
        balanced_initial=held_back.fit_to_share(first.initial),
        balanced_final=held_back.fit_to_share(held_back.balanced(predicted)),
        confusion=held_back.confusion(predicted) if context.briefing.setup.settings.policy.class_counts else (),
    )
