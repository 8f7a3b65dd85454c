"""The figures from one set of rows, by which a report compares models. A party's tally carries its own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hmr_common.measures.estimates import Estimate, mean_of
from hmr_common.measures.judging import MEASURES, Judged
from hmr_common.protocol.messages import Measurement

# The models that a measurement can name. These go on the wire, so they never change.
OWN = "own"  # the first model of the party whose rows they are
FINAL = "final"  # model.hmr
SITE = "site"  # site.hmr
RATES = "rates"  # gives every row the classes' shares
EARLIER = "earlier"  # model.hmr before an update
WITHOUT = "without"  # model.hmr without the model of `party`
ALONE = "alone"  # the model of `party` by itself

LEAST_CASES = 5  # of a class, for it to count in a comparison of AUCs
_MOST_FREEDOM = 128  # more would hardly narrow an interval
_STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)


def _measurement(estimate: Estimate, **about: str) -> Measurement:
    freedom = int(min(estimate.freedom, _MOST_FREEDOM))
    return Measurement(value=estimate.value, error=estimate.error, freedom=freedom, **about)


def fit_to_share(exact: Measurement) -> Measurement:
    """With no more digits than its error warrants. More would help someone who knows the rows to find their labels."""
    step = max((step for step in _STEPS if step <= exact.error / 2), default=_STEPS[0])
    quarter_octaves = round(4 * math.log2(max(exact.error, _STEPS[0] / 3)))  # at least the error of that rounding
    return exact.but(
        value=round(step * round(exact.value / step), 3),
        error=round(2 ** (quarter_octaves / 4), 5),
        freedom=2 ** round(math.log2(exact.freedom)),
    )


def levels(model: str, judged: Judged, measures: Iterable[str] = MEASURES, party: str = "") -> list[Measurement]:
    found = {measure: judged.level(measure) for measure in measures}
    return [_measurement(level, measure=measure, model=model, party=party) for measure, level in found.items() if level]


def gains(
    model: str, judged: Judged, against: str, other: Judged, measures: Iterable[str] = MEASURES, party: str = ""
) -> list[Measurement]:
    found = {measure: judged.gain_over(other, measure) for measure in measures}
    about = {"model": model, "against": against, "party": party}
    return [_measurement(gain, measure=measure, **about) for measure, gain in found.items() if gain]


def on_own_cases(own: Judged, final: Judged, site: Judged) -> list[Measurement]:
    """What a party's verdict rests on."""
    return [
        *levels(OWN, own),
        *levels(FINAL, final),
        *levels(SITE, site),
        *gains(FINAL, final, OWN, own),
        *gains(SITE, site, OWN, own),
        *gains(FINAL, final, SITE, site),
    ]


@dataclass(frozen=True)
class Scorecard:
    rows: int
    estimates: dict[tuple[str, str, str, str], Estimate]

    @staticmethod
    def of(rows: int, measurements: Sequence[Measurement]) -> "Scorecard":
        return Scorecard(
            rows,
            {(m.measure, m.model, m.against, m.party): Estimate(m.value, m.error, m.freedom) for m in measurements},
        )

    def get(self, measure: str, model: str, against: str = "", party: str = "") -> Estimate | None:
        """A model's level, or with `against` its gain over another."""
        return self.estimates.get((measure, model, against, party))


def pooled(cards: Iterable[Scorecard], measure: str, model: str, against: str = "", party: str = "") -> Estimate | None:
    """Over the rows of all the cards that have it."""
    found = [(estimate, card.rows) for card in cards if (estimate := card.get(measure, model, against, party))]
    return mean_of([estimate for estimate, _ in found], [rows for _, rows in found])
