"""How good model.hmr is, in words, by the measure that fits the outcome."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from hmr.predict.json_form import ABSENT
from hmr.predict.metrics import wilson
from hmr.predict.records import Accuracy, ClassQuality, ClassRecall, Quality
from hmr.report import numbers
from hmr.report.records import Baseline, PartyResult, RunResult
from hmr.report.verdicts import NO_VERDICT
from hmr_common.errors import listing
from hmr_common.measures.judging import AUC
from hmr_common.measures.scorecard import LEAST_CASES

_NEARLY_ALL = 0.9
_RARE = 0.5  # a rare class has less than this much of an even share of the rows
_RECALL_GAP = 0.2  # accuracy hides a class whose recall is this far under it, even at the top of its interval
_BALANCED_GAP = 0.1  # the same gap, as balanced accuracy shows it with two classes


class QualityAtHand(NamedTuple):
    quality: Quality | None
    whose: str  # words that say so, if the figures are a party's own


def stages_measured(result: RunResult) -> list[str]:
    """The names of the accuracies that any party's entry has, in the order in which they are shown."""
    parties = result.parties
    is_measured = {
        "alone": any(party.alone for party in parties),
        "own": any(party.own for party in parties),
        "initial": any(party.initial for party in parties),
        "final": any(party.final for party in parties),
        "site": any(party.site for party in parties),
    }
    return [stage for stage in is_measured if is_measured[stage]]


def quality_at_hand(result: RunResult) -> QualityAtHand:
    """The shared figures, or else a party's own."""
    shared, own = result.quality, result.own_rows
    has_shared_auc = shared is not None and shared.auc is not None
    if own and own.final.auc is not None and own.verdict.word != NO_VERDICT and not has_shared_auc:
        return QualityAtHand(own.final, "on this party's own rows; ")
    return QualityAtHand(shared, "")


def _rows_measured(result: RunResult, final: Accuracy) -> str:
    if result.measured_on == "test":
        return f"{final.rows:,} test rows"
    but = f" but {listing(result.unmeasured)}" if result.unmeasured else ""
    return f"{'about ' if result.private else ''}{final.rows:,} held-back rows of all the parties{but}"


def _by_accuracy(result: RunResult, final: Accuracy) -> str:
    said = f"{final.accuracy:.1%} with model.hmr ({numbers.span(final.interval, 'accuracy')})"
    alone = f"{result.alone.accuracy:.1%} with one party's model on average, " if result.alone else ""
    return f"Accuracy on {_rows_measured(result, final)}: {alone}{said}."


def _by_auc(result: RunResult, final: Accuracy) -> str:
    quality, everyone = result.quality, len(result.parties)
    if not quality or quality.auc is None:
        if result.measured_on == "test":
            return "The test rows are all of one class, so they give no AUC."
        why = "The noised counts give no AUC" if result.private else "Too few cases were held back to share an AUC"
        return f"{why}. Each party's own report has its own, and a --test file gives one for all."
    rows = _rows_measured(result, final)
    if quality.auc_of is not ABSENT and len(quality.auc_of) < everyone:
        rows = f"the held-back rows of {len(quality.auc_of)} of the {everyone} parties"
    within = " as a mean of the parties' own" if quality.auc_within_parties else ""
    loss = "" if quality.log_loss is None else f" Its log loss is {quality.log_loss:.3f}."
    return (
        f"On {rows}, model.hmr has an AUC of {quality.auc:.3f} ({numbers.span(quality.auc_interval)}){within}, "
        f"where guessing gives 0.5.{loss}"
    )


def _against_the_commonest(plain: Baseline, final: Accuracy) -> str:
    said = (
        f"Always answering {plain.label!r} is right on about {plain.accuracy:.1%} of the rows, and model.hmr on "
        f"{final.accuracy:.1%}."
    )
    return f"{said} With so rare an outcome, accuracy says little." if plain.accuracy >= _NEARLY_ALL else said


def gains(result: RunResult) -> list[str]:
    final = result.final
    if not final:
        return []
    if result.measure != AUC:
        return [_by_accuracy(result, final)]
    lines = [_by_auc(result, final)]
    if result.commonest:
        lines.append(_against_the_commonest(result.commonest, final))
    return lines


def _rarest(result: RunResult) -> ClassQuality | None:
    quality = quality_at_hand(result).quality
    return min(quality.by_class, key=lambda each: each.observed, default=None) if quality else None


def rates(result: RunResult) -> str:
    """Whether the risks are too high or too low on the whole."""
    rarest = _rarest(result)
    if result.measure != AUC or not result.quality or not result.quality.by_class or not rarest:
        return ""
    seen = f"{rarest.observed:.1%} ({numbers.span(rarest.observed_interval, 'accuracy')})"
    return f"Its mean probability for {rarest.label!r} is {rarest.predicted:.1%}, and {seen} of these rows have it."


def what_examples_bought(result: RunResult) -> str:
    """Empty unless this run sent some, and accuracy was measured before them and after."""
    sent = result.examples_in_this_run
    before = [point for point in result.curve if point.examples <= result.examples_sent - sent]
    earlier = [point.accuracy for point in before if point.accuracy is not None]
    if not (sent and result.final and earlier):
        return ""
    examples = "The one example" if sent == 1 else f"The {sent} examples"
    if f"{earlier[-1]:.1%}" == f"{result.final.accuracy:.1%}":
        return f"{examples} left accuracy at {earlier[-1]:.1%}."
    return f"{examples} took accuracy from {earlier[-1]:.1%} to {result.final.accuracy:.1%}."


def _missed_classes(classes: Sequence[ClassRecall], accuracy: float) -> str:
    """The rare classes with poor recall, in words, the worst first."""
    even_share = sum(each.rows for each in classes) / len(classes)
    missed = [
        each
        for each in sorted(classes, key=lambda each: each.recall)
        if LEAST_CASES <= each.rows < _RARE * even_share
        if wilson(round(each.recall * each.rows), each.rows).high < accuracy - _RECALL_GAP
    ]
    if not missed:
        return ""
    more = f", and few of {listing([each.label for each in missed[1:]])}" if missed[1:] else ""
    worst = missed[0]
    return f"model.hmr finds {worst.recall:.0%} of the {worst.rows:,} rows of class {worst.label!r}{more}"


def _remedy(result: RunResult) -> str:
    """Class weights would find more cases too, but they spoil the probabilities."""
    own, commonest = result.own_rows, result.commonest
    if rarest := _rarest(result):
        label, risk = rarest.label, rarest.predicted
    elif commonest and len(result.labels) == 2:
        label, risk = next(each for each in result.labels if each != commonest.label), 1 - commonest.accuracy
    else:
        return "To find more of them, give --threshold CLASS=P when you predict."
    if own and own.decision:
        return "To find more of them, choose a threshold from the table in the party's report."
    file = "site.hmr" if own else "model.hmr"
    flag = shlex.quote(f"{label}={own.site.mean_probabilities.get(label, 0) if own else risk:.2g}")
    return f"To flag every row whose risk is above the average, give --threshold {flag} when you predict with {file}."


def _hidden_by_exact_counts(where: str, measured: Accuracy, classes: Sequence[ClassRecall]) -> str:
    missed = _missed_classes(classes, measured.accuracy)
    balanced = numbers.percent(measured.balanced_accuracy)
    return f"Accuracy hides a rare class{where}: {missed}. Balanced accuracy is {balanced}." if missed else ""


def _hidden_by_totals(quality: Quality | None, final: Accuracy) -> str:
    classes = [
        ClassRecall(label=each.label, rows=each.rows, recall=each.recall, precision=None)
        for each in (quality.by_class if quality else ())
        if each.rows is not ABSENT and each.recall is not ABSENT
    ]
    missed = _missed_classes(classes, final.accuracy) if len(classes) == 2 else ""
    return f"Accuracy hides a rare class: by the shared totals, which have noise, {missed}." if missed else ""


def _hidden_by_balanced_accuracy(parties: Sequence[PartyResult]) -> str:
    rows = 0
    right = balanced_right = 0.0
    for final in (party.final for party in parties):
        if final and final.balanced_accuracy is not None:
            rows += final.rows
            right += final.accuracy * final.rows
            balanced_right += final.balanced_accuracy * final.rows
    if not rows or balanced_right / rows >= wilson(round(right), rows).low - _BALANCED_GAP:
        return ""
    return f"Accuracy hides poor recall of a rare class: balanced accuracy is only about {balanced_right / rows:.0%}."


def _hidden_by_the_commonest(result: RunResult, final: Accuracy) -> str:
    """For where noise has left the totals with no figures by class."""
    commonest, has_classes = result.commonest, bool(result.quality and result.quality.by_class)
    if has_classes or not commonest or len(result.labels) != 2 or not _RARE / 2 > 1 - commonest.accuracy > 0:
        return ""
    # A model that found most of the rare rows would make under half as many errors.
    if 1 - final.accuracy < (1 - commonest.accuracy) / 2:
        return ""
    return f"Accuracy hides a rare class: always answering {commonest.label!r} is right nearly as often."


def rare_class_warning(result: RunResult) -> str:
    """Empty unless accuracy hides a rare class with poor recall. The most exact sign of it is given."""
    final, own = result.final, result.own_rows
    signs = []
    # Shared counts by class leave out small cells, so they would understate a rare class's recall.
    if final and result.measured_on == "test":
        signs.append(_hidden_by_exact_counts("", final, result.classes))
    if own:
        signs.append(_hidden_by_exact_counts(" on this party's own rows", own.final, own.final.classes))
    if final and result.measured_on == "held_back":
        signs.append(_hidden_by_totals(result.quality, final))
        signs.append(_hidden_by_balanced_accuracy(result.parties))
        signs.append(_hidden_by_the_commonest(result, final))
    sign = next(filter(None, signs), "")
    return f"{sign} {_remedy(result)}" if sign else ""
