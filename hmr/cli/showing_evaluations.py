"""`hmr evaluate`, as it is shown in a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from hmr.cli.console import out, say, table
from hmr.report import answer, evaluation_page, numbers
from hmr.report.numbers import decimal, percent, span
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS

Figures = dict[str, Any]


def _with_span(value: float | None, interval: Sequence[float] | None, measure: str = "") -> str:
    return numbers.level(value, measure) + (f" ({span(interval, measure)})" if interval else "")


def _show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say()
    out.print(table(headings, rows))


def _show_figures(found: Figures) -> None:
    interval = span(found["interval"], ACCURACY)
    accuracy = [
        f"Accuracy: {found[ACCURACY]:.1%} on {found['rows']:,} rows (95% interval {interval}).",
        f"Balanced accuracy: {found['balanced_accuracy']:.1%}.",
    ]
    auc = "undefined on these labels" if found[AUC] is None else _with_span(found[AUC], found["auc_interval"])
    loss = _with_span(found[LOG_LOSS], found["log_loss_interval"])
    probabilities = [f"AUC: {auc}.", f"Log loss: {loss}. Calibration error: {found['calibration_error']:.3f}."]
    for line in probabilities + accuracy if found["measure"] == AUC else accuracy + probabilities:
        say(line)
    if found["thresholds"]:
        say("The accuracies, recall and precision go by --threshold, for any other model too.")
    for line in evaluation_page.in_words(found):
        say(line)


def _show_classes(found: Figures) -> None:
    ranked = {each["label"]: each for each in found["by_class"]}
    rows = []
    for each in found["classes"]:
        more = ranked.get(each["label"], {})
        counted = each["label"], each["rows"], percent(each["recall"]), percent(each["precision"])
        rates = percent(more.get("observed")), percent(more.get("predicted"))
        rows.append((*counted, decimal(more.get(AUC)), decimal(more.get("average_precision")), *rates))
    _show_table(("class", "rows", "recall", "precision", "AUC", "average precision", "observed", "predicted"), rows)


def _show_subgroups(by: Figures) -> None:
    rates = ["observed", "predicted"] if by["label"] else []
    rows = [
        [each["value"], each["rows"], _with_span(each[AUC], each["auc_interval"]), decimal(each[LOG_LOSS])]
        + [percent(each[key]) for key in (ACCURACY, *rates)]
        for each in by["subgroups"]
    ]
    _show_table((by["column"], "rows", "AUC", "log loss", "accuracy", *(f"{by['label']}, {r}" for r in rates)), rows)


def _show_comparison(against: Figures) -> None:
    rows = [
        (
            numbers.NAMES[measure],
            *(numbers.level(figures[key], measure) for key in ("other", "value")),
            numbers.gain(figures, measure),
            answer.VERSIONS[figures["word"]],
        )
        for measure in (AUC, LOG_LOSS, ACCURACY)
        if (figures := against[measure])
    ]
    _show_table(("", "the other model", "this one", "improvement", "this one is"), rows)
    say(f"The other is {against['model']['kind']}, version {against['model']['version']}.")
    say("Both are scored on the same rows. Improvements in AUC and accuracy are in points.")


def show(found: Figures) -> None:
    _show_figures(found)
    _show_classes(found)
    for by in found["by"]:
        _show_subgroups(by)
    if found["against"]:
        _show_comparison(found["against"])
