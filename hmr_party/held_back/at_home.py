"""What a party works out for its own report at the end of a run, and the little of it that goes into totals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hmr_common.measures.borrowing import scale_for
from hmr_common.measures.flattery import Doubts, Flattery
from hmr_common.measures.importance import Importance, importances
from hmr_common.measures.judging import Answers
from hmr_common.measures.scorecard import FINAL, SITE
from hmr_common.model.answering import together
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Measurement
from hmr_common.rows import Array, Rows
from hmr_party.held_back import totalling
from hmr_party.held_back.all_rows import Unseen
from hmr_party.held_back.comparing import least_of_a_class
from hmr_party.rows import times
from hmr_party.rows.local_data import derive_rng
from hmr_party.run.context import Context
from hmr_party.state.own_scores import OwnFindings

_ENOUGH_HELD_BACK = 2000  # rows, with which a verdict needs no others
_SHUFFLED_ROWS = 4000  # times the models that score them, or the training rows if those are more
_LENT_NOISE = 0.3  # in standard errors
_KNOWN_AGAIN = 200
_DOUBT_STEP = 0.05


class OnTrainingRows(NamedTuple):
    out_of_fold: tuple[Array, Unseen] | None  # with the rows' places
    flattery: Flattery | None
    giveaways: Sequence[str]


def _to_lend(context: Context, places: Array, unseen: Unseen) -> tuple[Measurement, ...]:
    """Its gains out of fold, with a little noise, and divided by its scale. No held-back label is in them."""
    counted, policy = unseen[context.may_leave[places]], context.policy
    if not policy.comparisons or len(np.unique(counted.groups)) < policy.min_summary_rows:
        return ()
    if counted.cases < least_of_a_class(policy):
        return ()
    exact, scale = counted.gains(least_of_a_class(policy)), scale_for(counted.cases)
    rng = derive_rng(totalling.secret_of(context.store), "lent", exact, scale)

    def noised(gain: Measurement) -> Measurement:
        error = math.hypot(1, _LENT_NOISE) * gain.error * rng.lognormal(0, _LENT_NOISE / 3)
        return gain.but(value=rng.normal(gain.value, _LENT_NOISE * gain.error) / scale, error=error / scale)

    return tuple(map(noised, exact))


def _importances(context: Context, rows: Rows, answers: Answers, site: Sequence[Published]) -> list[Importance]:
    """Of site.hmr. To keep the run short, few rows are scored, and the model's own risks are the targets."""

    def predict(shuffled: Rows) -> Array:
        return together(context.scorer(shuffled), site).probabilities

    most_rows = max(_SHUFFLED_ROWS, len(context.local.training)) // len(site)
    return importances(rows, context.schema, predict, answers.probabilities, answers.probabilities, most_rows)


def _over_time(context: Context, places: Array, held_back: Unseen) -> dict[str, object]:
    if (all_times := context.local.held_back_times) is None:
        return {}
    when = np.nan_to_num(all_times.values[places], nan=np.nanmin(all_times.values))
    periods = times.periods_of(when)
    spans = [(when[periods == number].min(), when[periods == number].max()) for number in range(periods.max() + 1)]
    return {
        "periods": [[times.in_words(end, all_times.are_dates) for end in span] for span in spans],
        "period_of_each_row": periods.tolist(),
        "independent_rows": times.independent_rows(held_back.answers[FINAL].labels == held_back.labels, when),
    }


def found_at_home(
    context: Context, rows: Rows, places: Array, held_back: Unseen, site: Sequence[Published], training: OnTrainingRows
) -> OwnFindings:
    """`rows` are held back, and `places` say where they stand among all of those."""
    found = {
        "flattery": training.flattery,
        "giveaways": training.giveaways,
        "importances": _importances(context, rows, held_back.answers[SITE], site),
        "trained_on": np.sort(context.local.unique_contents)[:_KNOWN_AGAIN].tolist(),
        **_over_time(context, places, held_back),
    }
    if training.out_of_fold:
        found |= {"lent": _to_lend(context, *training.out_of_fold), "cases": training.out_of_fold[1].cases}
    if training.out_of_fold and len(rows) < _ENOUGH_HELD_BACK:
        all_rows = held_back + training.out_of_fold[1]
        found |= {"all_rows": len(all_rows.labels), "compared": all_rows.compared()}
    return OwnFindings.model_validate(found)


def doubts_to_add(context: Context, at_home: OwnFindings) -> Doubts:
    """They rest on all the training rows, so a party that keeps any of those home adds nothing."""
    if not context.may_leave.all():
        return Doubts()
    doubts, found = Doubts(giveaway=bool(at_home.giveaways)), at_home.flattery
    if found is None:
        return doubts
    near, apart = (_DOUBT_STEP * round(figure / _DOUBT_STEP) for figure in (found.near, found.apart))
    return doubts.but(group=int(found.cause == "group"), time=int(found.cause != "group"), near=near, apart=apart)
