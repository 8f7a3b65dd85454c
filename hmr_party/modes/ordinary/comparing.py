"""What a party tells its peers of how the models compare on its held-back rows.

The figures rest only on rows that the policy lets count, and on at least `min_summary_rows` cases. A class needs half
as many to be in an AUC, and all of them to have bands. A party with next to no cases of its outcome gives only how much
the log loss falls. That says little by itself, but the mean over many small parties is what shows whether they gain.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hmr_common import limits, logs
from hmr_common.errors import HmrError
from hmr_common.measures import scorecard
from hmr_common.measures.bands import bands_of
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, MEASURES, Answers, Cases, Judged
from hmr_common.measures.scorecard import ALONE, EARLIER, FINAL, OWN, RATES, SITE, WITHOUT, gains, levels
from hmr_common.model.answering import alone, together, without_each
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.model.versions import earlier_model
from hmr_common.names import lacks_many_classes
from hmr_common.protocol.messages import Band, Measurement
from hmr_common.rows import Array, Labelled
from hmr_party.modes.ordinary.context import Context
from hmr_party.state.stores import RunStore

SMALLEST_CELL = 5


def without_odd_rows(y: Array, groups: Array) -> Array:
    """Which rows a shared figure may count. One that took in a few odd cases would show how each of them fared."""
    classes_of_cases = np.unique(np.c_[y, np.unique(groups, return_inverse=True)[1]], axis=0)[:, 0]
    small = np.bincount(classes_of_cases)[y] < SMALLEST_CELL
    return np.asarray(~small | (len(set(groups[small])) >= SMALLEST_CELL))


class Comparison:
    """`data` are held-back rows, `places` where they stand among all of those, and `scorer` scores them."""

    def __init__(self, context: Context, data: Labelled, places: Array, scorer: Scorer) -> None:
        briefing = context.briefing
        self._context, self._data, self._scorer = context, data, scorer
        self._schema, self._policy = briefing.setup.schema, briefing.setup.settings.policy
        self._groups = briefing.local.held_back_keys[places]
        may_count = context.permissions.held_back_may_count()[places]
        self._rows = self._usable(may_count, without_odd_rows)
        # Figures from the survivors alone would mislead. A difference over all the rows tells little of any count.
        self._gains_only = len(set(data.y[self._rows])) < min(len(briefing.local.classes), 2)
        if self._gains_only:
            self._rows = self._usable(may_count, lambda y, groups: np.ones(len(y), bool))
        keeps_a_class_home = self._gains_only and bool(self._policy.never_classes)
        if keeps_a_class_home or len(set(self._groups[self._rows])) < self._policy.min_summary_rows:
            self._rows = self._rows[:0]
        self._labels = np.array(self._schema.classes, object)[data.y[self._rows]]
        least_of_a_class = max(SMALLEST_CELL, self._policy.min_summary_rows // 2, self._policy.min_category_rows)
        self._cases = Cases(self._labels, self._groups[self._rows], least_of_a_class)

    def _usable(self, may_count: Array, counted_among: Callable[[Array, Array], Array]) -> Array:
        """The places of the rows that the figures rest on."""
        counted = counted_among(self._data.y, self._groups)  # by figures that do not go by the policy
        usable = counted & may_count
        if (counted != usable).any():
            # The difference from those figures must rest on enough cases too, so some others are left out as well.
            lacking = self._policy.min_summary_rows - len(set(self._groups[counted & ~usable]))
            keys = self._context.briefing.secret_rng("left out").permutation(np.unique(self._groups[usable]))
            usable &= ~np.isin(self._groups, keys[: max(lacking, 0)])
        rows = np.flatnonzero(usable)
        return np.asarray(rows[counted_among(self._data.y[rows], self._groups[rows])])

    def _judge(self, answers: Answers) -> Judged:
        return self._cases.judge(answers[self._rows])

    def for_the_tally(
        self, own: Answers, final: Answers, site: Answers, models: Sequence[Published]
    ) -> dict[str, object]:
        if not len(self._rows) or not self._policy.comparisons:
            return {}
        judged = self._judge(final)
        earlier_version, measurements = self._against_earlier(judged, [LOG_LOSS] if self._gains_only else MEASURES)
        if self._gains_only:
            measurements += gains(SITE, self._judge(site), OWN, self._judge(own), [LOG_LOSS])
        else:
            measurements += scorecard.on_own_cases(self._judge(own), judged, self._judge(site))
            measurements += levels(RATES, self._judge(self._rates()), [LOG_LOSS])
            measurements += self._of_each_party(judged, models)
        return {
            "measured_rows": SMALLEST_CELL * round(len(self._rows) / SMALLEST_CELL),
            "measurements": tuple(map(scorecard.fit_to_share, measurements)),
            "bands": () if self._gains_only else tuple(self._bands(final[self._rows])),
            "earlier_version": earlier_version,
        }

    def _rates(self) -> Answers:
        briefing, classes = self._context.briefing, self._schema.classes
        counts = np.bincount(briefing.local.training.y[briefing.for_statistics], minlength=len(classes))
        # No class is ruled out, and half octaves keep the counts from being worked back from the loss.
        shares = 2 ** (np.rint(2 * np.log2((counts + 0.5) / (counts.max() + 0.5))) / 2)
        return Answers.of(np.tile(shares, (len(self._data), 1)), classes)

    def _of_each_party(self, final: Judged, models: Sequence[Published]) -> Iterator[Measurement]:
        for party, answers in without_each(self._scorer, models):
            without = self._judge(answers)
            yield from gains(FINAL, final, WITHOUT, without, [AUC, ACCURACY], party)
            if party == self._context.briefing.name:
                yield from levels(WITHOUT, without, [AUC, ACCURACY], party)
        for model in models:
            if lacks_many_classes(model.manifest.classes, self._schema.classes):
                by_itself = self._judge(alone(self._scorer, model))
                yield from gains(FINAL, final, ALONE, by_itself, [ACCURACY], model.manifest.party)

    def _against_earlier(self, final: Judged, measures: Sequence[str]) -> tuple[int, list[Measurement]]:
        """An update moves no row across the split, so the earlier model has not trained on these rows either."""
        seat = self._context.seat
        tallies = (RunStore(seat.store.database, run).tally for run in seat.store.follows)
        if any(tally and tally.came_trained for tally in tallies):  # except a model that came trained
            return 0, []
        try:
            earlier = (
                earlier_model(seat.folder, seat.store.earlier_models, self._schema) if seat.store.follows else None
            )
            if earlier is None:
                return 0, []
            scorer = Scorer(self._data.rows, earlier.schema, earlier.parts, seat.runtime)
            return earlier.version, gains(
                FINAL, final, EARLIER, self._judge(together(scorer, earlier.models)), measures
            )
        except HmrError as error:
            logs.warning("not compared with the earlier model", reason=str(error))
            return 0, []

    def _bands(self, final: Answers) -> Iterator[Band]:
        classes, least = self._schema.classes, self._policy.min_summary_rows
        if self._policy.class_counts is False or len(classes) > limits.BANDED_CLASSES:
            return
        for label in classes[1:] if len(classes) == 2 else classes:  # of two, one says it all
            chances, inside, groups = final.chance_of(label), self._labels == label, self._cases.groups
            of_class = bands_of(label, True, chances[inside], groups[inside], least)
            of_others = bands_of(label, False, chances[~inside], groups[~inside], least)
            # One side without the other would skew the curves, unless the party has no such rows at all.
            own = set(self._context.briefing.local.classes)
            if (of_class or label not in own) and (of_others or own == {label}):
                yield from of_class + of_others
