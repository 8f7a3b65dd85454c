"""How the models compare on a party's held-back rows. The figures are exact, so only verdicts leave as they are.

They rest only on rows that the policy lets count, and on at least `min_summary_rows` cases. A class needs half as many
to be in an AUC.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hmr_common import logs
from hmr_common.errors import HmrError
from hmr_common.measures.bands import RISKS, band_of
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, Answers, Cases, Judged
from hmr_common.measures.scorecard import (
    ALONE,
    EARLIER,
    FINAL,
    LEAST_CASES,
    OUTSIDER,
    OWN,
    PERIODS,
    RATES,
    SITE,
    WITHOUT,
    Scorecard,
    gains,
    levels,
    on_own_cases,
)
from hmr_common.measures.verdicts import LOSES, finding_on_own_cases, word_for
from hmr_common.model.answering import alone, together, without_each
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.model.versions import earlier_model
from hmr_common.names import lacks_many_classes
from hmr_common.protocol.messages import Finding, Measurement
from hmr_common.rows import Array, Labelled
from hmr_common.settings import Policy
from hmr_party.held_back.totalling import LEAST_PERIOD, banded_classes
from hmr_party.run.context import Context
from hmr_party.state.stores import RunStore

_HARM_STEP = 0.25


def least_of_a_class(policy: Policy) -> int:
    return max(LEAST_CASES, policy.min_summary_rows // 2, policy.min_category_rows)


class Comparison:
    """`data` are held-back rows, `places` where they stand among all of those, and `scorer` scores them.

    `answers` are those of the party's three files, and `models` make up the final one.
    """

    def __init__(
        self,
        context: Context,
        data: Labelled,
        places: Array,
        scorer: Scorer,
        answers: Mapping[str, Answers],
        models: Sequence[Published],
    ) -> None:
        self._context, self._data, self._scorer, self._models = context, data, scorer, models
        self._schema, self._policy = context.schema, context.policy
        self._rows = np.flatnonzero(context.permissions.held_back_may_count()[places])
        self._labels = np.array(self._schema.classes, object)[data.y[self._rows]]
        groups = context.local.held_back_keys[places][self._rows]
        self._cases = Cases(self._labels, groups, least_of_a_class(self._policy))
        self._judged: dict[str, Judged] = {}
        self._without: dict[str, Judged] = {}
        self.final, self.rows = answers[FINAL], len(self._rows)
        self.outsider: Answers | None = None  # of the other parties' models together
        # Figures from the survivors alone would mislead.
        allowed = set(context.local.classes) - {self._schema.classes[y] for y in context.permissions.barred}
        keeps_the_outcome_home = len(allowed) < min(len(context.local.classes), 2)
        self.is_shared = (
            self._policy.comparisons
            and not keeps_the_outcome_home
            and len(set(groups)) >= self._policy.min_summary_rows
        )
        for party, without in without_each(scorer, models):
            if party == context.name:
                self.outsider = without
            if self.is_shared:
                self._without[party] = self._judge(without)
        if self.is_shared:
            self._judged = {model: self._judge(each) for model, each in answers.items()}

    def _judge(self, answers: Answers) -> Judged:
        return self._cases.judge(answers[self._rows])

    @property
    def _measures(self) -> list[str]:
        """Those that a verdict may go by. Rows of one class have no AUC."""
        if len(self._context.local.classes) < 2:
            return [ACCURACY]
        if len(self._schema.classes) == 2:
            return [AUC]
        return [AUC, ACCURACY]

    def _on_own_cases(self) -> list[Measurement]:
        return on_own_cases(self._judged[OWN], self._judged[FINAL], self._judged[SITE])

    def findings(self) -> tuple[Finding, ...]:
        card = Scorecard.of(self._on_own_cases())
        return tuple(finding_on_own_cases(card, measure) for measure in self._measures)

    def harm(self) -> float:
        """The share of its own model's accuracy that the final one clearly loses, where labels may be coded apart."""
        own, gain = self._judged[OWN].level(ACCURACY), self._judged[FINAL].gain_over(self._judged[OWN], ACCURACY)
        assert own and gain
        have_the_same_labels = len({frozenset(model.manifest.classes) for model in self._models}) == 1
        if have_the_same_labels or word_for(gain) != LOSES:
            return 0.0
        return _HARM_STEP * round(-gain.value / own.value / _HARM_STEP)

    def by_itself(self) -> list[Measurement]:
        """What stands beside the verdicts of a party that shows its own figures."""
        own, found = self._judged[OWN], []
        for finding in self.findings():
            judged, model = self._judged[finding.model], finding.model
            found += levels(model, judged, [finding.measure])
            found += gains(model, judged, OWN, own, [finding.measure, LOG_LOSS])
        return list(dict.fromkeys([*found, *self._as_outsider()]))

    def for_the_totals(self) -> list[Measurement]:
        own, final, site = (self._judged[model] for model in (OWN, FINAL, SITE))
        return [
            *levels(FINAL, final),
            *levels(SITE, site),
            *gains(SITE, site, OWN, own),
            *levels(RATES, self._judge(self._rates()), [LOG_LOSS]),
            *self._as_outsider(),
            *self._of_each_party(final),
        ]

    def by_period(self, periods: Array, all_cases: int) -> Iterator[Measurement]:
        """Of model.hmr. `periods` has a number for each of the rows, and `all_cases` counts all that are held back."""
        for number, name in enumerate(PERIODS):
            inside = periods[self._rows] == number
            if self._cases.count(inside) >= max(self._policy.min_summary_rows, LEAST_PERIOD * all_cases):
                cases = Cases(self._labels[inside], self._cases.groups[inside], least_of_a_class(self._policy))
                yield from levels(name, cases.judge(self.final[self._rows[inside]]), [ACCURACY, AUC])

    def _rates(self) -> Answers:
        context, classes = self._context, self._schema.classes
        counts = np.bincount(context.local.training.y[context.permissions.for_statistics], minlength=len(classes))
        # No class is ruled out, and half octaves keep the counts from being worked back from the loss.
        shares = 2 ** (np.rint(2 * np.log2((counts + 0.5) / (counts.max() + 0.5))) / 2)
        return Answers.of(np.tile(shares, (len(self._data), 1)), classes)

    def _holders(self) -> Counter[str]:
        return Counter(label for model in self._models for label in model.manifest.classes)

    def _measures_of_giving(self) -> list[str]:
        """A class that one party alone has shows only in the accuracy."""
        if 1 in self._holders().values():
            return [ACCURACY]
        return [AUC] if len(self._schema.classes) == 2 else [AUC, ACCURACY]

    def _as_outsider(self) -> list[Measurement]:
        """How the others' models do on the party's cases. They must know one of its classes."""
        context, holders, measures = self._context, self._holders(), self._measures_of_giving()
        without = self._without.get(context.name)
        if not without or all(holders[label] < 2 for label in context.local.classes):
            return []
        return levels(OUTSIDER, without, measures) + gains(OUTSIDER, without, FINAL, self._judged[FINAL], measures)

    def _of_each_party(self, final: Judged) -> Iterator[Measurement]:
        """What a party gives is measured on the others' rows, unless some class is at one party alone."""
        has_lone_classes, measures = 1 in self._holders().values(), self._measures_of_giving()
        for party, without in self._without.items():
            if has_lone_classes or party != self._context.name:
                yield from gains(FINAL, final, WITHOUT, without, measures, party)
        for model in self._models:
            if lacks_many_classes(model.manifest.classes, self._schema.classes):
                by_itself = self._judge(alone(self._scorer, model))
                yield from gains(FINAL, final, ALONE, by_itself, [ACCURACY], model.manifest.party)

    def against_earlier(self) -> tuple[int, list[Measurement]]:
        """An update moves no row across the split, so the earlier model has not trained on these rows either."""
        context = self._context
        tallies = (RunStore(context.store.database, run).tally for run in context.store.follows)
        if any(tally and tally.came_trained for tally in tallies):  # except a model that came trained
            return 0, []
        try:
            earlier = (
                earlier_model(context.folder, context.store.earlier_models, self._schema)
                if context.store.follows
                else None
            )
            if earlier is None:
                return 0, []
            scorer = Scorer(self._data.rows, earlier.schema, earlier.parts, context.runtime)
            judged = self._judge(together(scorer, earlier.models))
            return earlier.version, gains(FINAL, self._judged[FINAL], EARLIER, judged)
        except HmrError as error:
            logs.warning("not compared with the earlier model", reason=str(error))
            return 0, []

    def bands(self) -> dict[str, tuple[list[int], list[int]]]:
        """For each class, the rows in each band of its risk, and those of them that are of the class."""
        if self._policy.class_counts is False or self._policy.never_classes:
            return {}
        found = {}
        for label in banded_classes(self._schema.classes):
            bands = band_of(self.final.chance_of(label)[self._rows])
            rows, inside = (np.bincount(each, minlength=len(RISKS)) for each in (bands, bands[self._labels == label]))
            found[label] = rows.tolist(), inside.tolist()
        return found
