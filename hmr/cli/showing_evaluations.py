"""`hmr evaluate`, as it is shown in a terminal."""

import shlex
from collections.abc import Iterable, Sequence

from hmr.cli.console import out, say, table
from hmr.predict.records import AgainstModel, Breakdown, ClassQuality, DecisionCurve, EvaluationResult, Interval
from hmr.report import answer, evaluation_page, numbers
from hmr.report.numbers import decimal, percent, span
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS


def _with_span(value: float | None, interval: Interval | None, measure: str = "") -> str:
    return numbers.level(value, measure) + (f" ({span(interval, measure)})" if interval else "")


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say()
    out.print(table(headings, rows))


def _show_figures(found: EvaluationResult) -> None:
    interval = span(found.interval, ACCURACY)
    accuracy = [
        f"Accuracy: {found.accuracy:.1%} on {found.rows:,} rows (95% interval {interval}).",
        f"Balanced accuracy: {percent(found.balanced_accuracy)}.",
    ]
    auc = "undefined on these labels" if found.auc is None else _with_span(found.auc, found.auc_interval)
    loss = _with_span(found.log_loss, found.log_loss_interval)
    probabilities = [f"AUC: {auc}.", f"Log loss: {loss}. Calibration error: {decimal(found.calibration_error)}."]
    for line in probabilities + accuracy if found.measure == AUC else accuracy + probabilities:
        say(line)
    if found.thresholds:
        say("The accuracies, recall and precision go by --threshold, for any other model too.")
    for line in evaluation_page.in_words(found):
        say(line)


def _cells_of(quality: ClassQuality | None) -> list[str]:
    if quality is None:
        return [numbers.UNKNOWN] * 4
    ranking = decimal(quality.auc), decimal(quality.average_precision)
    return [*ranking, percent(quality.observed), percent(quality.predicted)]


def _show_classes(found: EvaluationResult) -> None:
    ranked = {each.label: each for each in found.by_class}
    rows = []
    for each in found.classes:
        counted = each.label, each.rows, percent(each.recall), percent(each.precision)
        rows.append((*counted, *_cells_of(ranked.get(each.label))))
    _show_table(("class", "rows", "recall", "precision", "AUC", "average precision", "observed", "predicted"), rows)


def _show_subgroups(by: Breakdown) -> None:
    headings = [by.column, "rows", "AUC", "log loss", "accuracy"]
    if by.label:
        headings += [f"{by.label}, observed", f"{by.label}, predicted"]
    rows = []
    for each in by.subgroups:
        figures = _with_span(each.auc, each.auc_interval), decimal(each.log_loss), percent(each.accuracy)
        rates = [percent(each.observed), percent(each.predicted)] if by.label else []
        rows.append((each.value, each.rows, *figures, *rates))
    _show_table(headings, rows)


def _show_comparison(against: AgainstModel, model: object, other: object) -> None:
    comparisons = against.by_measure()
    rows = [
        (
            numbers.NAMES[measure],
            numbers.level(comparison.other, measure),
            numbers.level(comparison.value, measure),
            numbers.gain(comparison, measure),
            answer.VERSIONS[comparison.word],
        )
        for measure in (AUC, LOG_LOSS, ACCURACY)
        if (comparison := comparisons.get(measure))
    ]
    _show_table(("", "the other model", "this one", "improvement", "this one is"), rows)
    say(f"This one is {model}. The other is {other}: {against.model.kind}, version {against.model.version}.")
    say("Both are scored on the same rows. Improvements in AUC and accuracy are in points.")


def _show_decision(decision: DecisionCurve, classes: int) -> None:
    (found,) = decision.thresholds
    flag = shlex.quote(f"{decision.label}={found.threshold:g}")
    say(
        f"\nIf a miss costs {found.miss_cost:g} and a false alarm {found.alarm_cost:g}, predict with --threshold {flag}"
    )
    if classes > 2:
        say(f"That is for finding {decision.label!r}. For another class, give --costs CLASS=MISS,ALARM.")
    if decision.recalibrated:
        say("The probabilities are clearly off on these rows, and that threshold allows for it.")
    false_alarms = "{:.0f} ({:.0f} to {:.0f})".format(found.false_alarms, *found.false_alarms_interval)
    misses = "{:.0f} ({:.0f} to {:.0f})".format(found.misses, *found.misses_interval)
    say(
        f"In 1,000 rows like these, expect {found.alarms:.0f} alarms, of which {false_alarms} are false, and {misses} "
        f"misses among {1000 * decision.rate:.0f} cases."
    )
    cost, without = numbers.amount(found.cost), numbers.amount(found.cost_without)
    say(f"That costs {cost}, against {without} for flagging every row or none.")


def show(found: EvaluationResult, model: object, other: object) -> None:
    """`model` and `other` are as the command named them."""
    _show_figures(found)
    _show_classes(found)
    for by in found.by:
        _show_subgroups(by)
    if found.against:
        _show_comparison(found.against, model, other)
    if found.decision:
        _show_decision(found.decision, len(found.classes))
    if found.importances:
        _show_table(
            ("column", "rise in log loss if shuffled"), [(c.column, f"{c.rise:.3f}") for c in found.importances]
        )
