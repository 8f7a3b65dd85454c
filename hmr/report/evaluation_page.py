"""`hmr evaluate --report`: a page that an outside site can send back. No figure on it rests on a handful of rows."""

from dataclasses import replace

from hmr.predict.costs import is_a_handful
from hmr.predict.curves import LEAST_ROWS
from hmr.predict.records import ClassQuality, DecisionCurve, EvaluatedClass, EvaluationResult
from hmr.report import answer, charts, numbers, rendering
from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.measures.judging import ACCURACY, AUC


def _slope(found: EvaluationResult) -> str:
    if not found.calibration_slope_interval:
        return ""
    low, high = found.calibration_slope_interval
    reading = "which fits a slope of 1"
    if high < 1 or low > 1:
        reading = f"so the probabilities {'are too extreme' if high < 1 else 'are too cautious'}"
    return f"Calibration slope: {found.calibration_slope:.2f} ({low:.2f} to {high:.2f}), {reading}."


def _rates(rarer: ClassQuality) -> str:
    low, high = rarer.observed_interval
    reading = "so the risks are too high" if rarer.predicted > high else "so the risks are too low"
    seen = numbers.span(rarer.observed_interval, ACCURACY)
    return (
        f"Class {rarer.label!r}: {rarer.observed:.1%} observed ({seen}) against "
        f"{rarer.predicted:.1%} predicted, {'which agree' if low <= rarer.predicted <= high else reading}."
    )


def _precision(rarer: ClassQuality) -> str:
    return (
        f"Average precision for it: {rarer.average_precision:.3f} "
        f"({numbers.span(rarer.average_precision_interval)}), where guessing gives {rarer.observed:.3f}."
    )


def in_words(found: EvaluationResult) -> list[str]:
    """What the figures mean. It names only classes that have enough rows."""
    lines, drawn = [], {curve.label for curve in found.curves}
    commonest = max(found.classes, key=lambda each: each.rows)
    if found.measure == AUC and drawn:
        lines.append(f"Always naming the commonest class is right on {commonest.rows / found.rows:.1%}.")
        rarest = min((each for each in found.by_class if each.label in drawn), key=lambda each: each.observed)
        lines += [_rates(rarest), _precision(rarest)]
    return list(filter(None, [*lines, _slope(found)]))


def _shown_classes(found: EvaluationResult) -> list[EvaluatedClass]:
    """Those that the model knows, with enough cases in and outside them."""
    ranked = {each.label for each in found.by_class}
    return [
        each for each in found.classes if each.label in ranked and LEAST_ROWS <= each.cases <= found.cases - LEAST_ROWS
    ]


def _shown_decision(found: EvaluationResult, classes: set[str]) -> DecisionCurve | None:
    decision, rows = found.decision, found.sampled_rows
    if not decision or decision.label not in classes:
        return None
    return None if is_a_handful(round(decision.thresholds[0].alarms * rows / 1000), rows) else decision


def render(found: EvaluationResult) -> str:
    if found.cases < LEAST_ROWS:
        raise InputError(f"a page needs {LEAST_ROWS} labelled cases, or it would show how single ones fared")
    if not any(each.known for each in found.classes):
        raise InputError("the model knows none of the file's labels, so no page was written; map them with --relabel")
    classes = _shown_classes(found)
    names = {each.label for each in classes}
    shown = replace(found, curves=[curve for curve in found.curves if curve.label in names])
    if found.against and not classes:
        shown = replace(shown, against=replace(found.against, auc=None))
    return rendering.page(
        "evaluation",
        e=shown,
        date=logs.now()[:10],
        classes=classes,
        quality_of={each.label: each for each in found.by_class},
        has_auc=bool(classes),
        remarks=in_words(shown),
        drawn=charts.of_quality(shown, with_precision=True),
        decision=_shown_decision(found, names),
        charts=charts,
        words=answer.VERSIONS,
        least=LEAST_ROWS,
    )
