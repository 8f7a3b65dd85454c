"""The figures from one set of rows, by which a report compares models."""

from collections.abc import Iterable
from dataclasses import dataclass

from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import MEASURES, Judged
from hmr_common.protocol.messages import Measurement

# The models that a measurement can name. These go on the wire, so they never change.
OWN = "own"  # the first model of the party whose rows they are
FINAL = "final"  # model.hmr
SITE = "site"  # site.hmr
INITIAL = "initial"  # the first models, combined unchanged
OUTSIDER = "outsider"  # model.hmr without the model of the party whose rows they are
RATES = "rates"  # gives every row the classes' shares
EARLIER = "earlier"  # model.hmr before an update
WITHOUT = "without"  # model.hmr without the model of `party`
ALONE = "alone"  # the model of `party` by itself
PERIODS = tuple(f"period {number}" for number in range(1, 5))  # model.hmr on each quarter of the latest rows

LEAST_CASES = 5  # of a class, for it to count in a comparison of AUCs
_MOST_FREEDOM = 128  # more would hardly narrow an interval

Subject = tuple[str, str, str, str]  # what a measurement is of: its measure, model, `against` and party


def subject_of(measurement: Measurement) -> Subject:
    return measurement.measure, measurement.model, measurement.against, measurement.party


def _measurement(estimate: Estimate, **about: str) -> Measurement:
    freedom = int(min(estimate.freedom, _MOST_FREEDOM))
    return Measurement(value=estimate.value, error=estimate.error, freedom=freedom, **about)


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
    estimates: dict[Subject, Estimate]

    @staticmethod
    def of(measurements: Iterable[Measurement]) -> "Scorecard":
        return Scorecard({subject_of(m): Estimate(m.value, m.error, m.freedom) for m in measurements})

    def get(self, measure: str, model: str, against: str = "", party: str = "") -> Estimate | None:
        """A model's level, or with `against` its gain over another."""
        return self.estimates.get((measure, model, against, party))
