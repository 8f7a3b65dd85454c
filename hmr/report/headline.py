"""The first things said of a result: what a party gains over what it had, and whether accuracy misleads."""

from collections.abc import Sequence
from typing import Any

from hmr.predict.metrics import wilson
from hmr.report import disclosed
from hmr_common.errors import listing

Figures = dict[str, Any]
MODEL_NAMES = {"own": "its own model", "final": "model.hmr", "site": "site.hmr"}

_RARE = 0.5  # a rare class has less than this much of an even share of the rows
_RECALL_GAP = 0.2  # accuracy hides a class whose recall is this far under it, even at the top of its interval
_BALANCED_GAP = 0.1  # the same gap, as balanced accuracy shows it with two classes
_REMEDY = "Try --class-weight balanced when you run, or --threshold CLASS=P when you predict."


def _mean(figures: Sequence[Figures], key: str) -> float:
    return float(sum(each[key] * each["rows"] for each in figures) / sum(each["rows"] for each in figures))


def own_cases(result: Figures) -> dict[str, float]:
    """Each model's accuracy on the held-back rows of the party that would use it, over all the parties."""
    parties = [party for party in result["parties"] if party["own"] and party["final"]]
    if result["measured_on"] != "held_back" or not parties:
        return {}
    known = [model for model in MODEL_NAMES if all(party[model] for party in parties)]
    return {model: _mean([party[model] for party in parties], "accuracy") for model in known}


def gains(result: Figures) -> list[str]:
    if not (final := result["final"]):
        return []
    but = f" but {listing(result['unmeasured'])}" if result.get("unmeasured") else ""
    basis = "test rows" if result["measured_on"] == "test" else f"held-back rows of all the parties{but}"
    if result["private"] and result["measured_on"] == "held_back":
        low, high = final["interval"]
        return [f"Accuracy on about {final['rows']:,} {basis}: {final['accuracy']:.1%} ({low:.1%} to {high:.1%})."]
    alone = f"{result['alone']['accuracy']:.1%} with one party's model on average, " if result["alone"] else ""
    lines = [f"Accuracy on {final['rows']:,} {basis}: {alone}{final['accuracy']:.1%} with model.hmr."]
    if own := own_cases(result):
        each = ", ".join(f"{accuracy:.1%} with {MODEL_NAMES[model]}" for model, accuracy in own.items())
        lines.append(f"On a party's own cases, on average: {each}.")
    return lines


def what_examples_bought(result: Figures) -> str:
    """Empty unless this run sent some, and accuracy was measured before them and after."""
    sent = disclosed.examples_in_this_run(result)
    earlier = [point["accuracy"] for point in result["curve"] if point["examples"] <= result["examples_sent"] - sent]
    if not (sent and result["final"] and earlier) or earlier[-1] is None:
        return ""
    examples = "The one example" if sent == 1 else f"The {sent} examples"
    return f"{examples} took accuracy from {earlier[-1]:.1%} to {result['final']['accuracy']:.1%}."


def _missed_classes(classes: Sequence[Figures], accuracy: float) -> str:
    """The rare classes with poor recall, in words, the worst first."""
    even_share = sum(each["rows"] for each in classes) / len(classes)
    missed = [
        each
        for each in sorted(classes, key=lambda each: each["recall"])
        if each["rows"] < _RARE * even_share
        if wilson(round(each["recall"] * each["rows"]), each["rows"])[1] < accuracy - _RECALL_GAP
    ]
    if not missed:
        return ""
    more = f", and few of {listing([each['label'] for each in missed[1:]])}" if missed[1:] else ""
    worst = missed[0]
    return f"model.hmr finds {worst['recall']:.0%} of the {worst['rows']:,} rows of class {worst['label']!r}{more}"


def rare_class_warning(result: Figures) -> str:
    """Empty unless accuracy hides a rare class with poor recall."""
    remedy = "Try --threshold CLASS=P when you predict." if result.get("private") else _REMEDY
    exact = []  # shared counts by class leave out small cells, so they would understate a rare class's recall
    if result["measured_on"] == "test":
        exact.append(("", result["final"] | {"classes": result["classes"]}))
    if own := result.get("own_rows"):
        exact.append((" on this party's own rows", own["final"]))
    for where, figure in exact:
        if missed := _missed_classes(figure["classes"], figure["accuracy"]):
            balanced = figure["balanced_accuracy"]
            return f"Accuracy hides a rare class{where}: {missed}. Balanced accuracy is {balanced:.1%}. {remedy}"
    finals = [p["final"] for p in result["parties"] if p["final"] and p["final"]["balanced_accuracy"] is not None]
    if result["measured_on"] == "held_back" and finals:
        balanced, rows = _mean(finals, "balanced_accuracy"), sum(each["rows"] for each in finals)
        least_accuracy, _ = wilson(round(_mean(finals, "accuracy") * rows), rows)
        if balanced < least_accuracy - _BALANCED_GAP:
            return (
                f"Accuracy hides poor recall of a rare class: balanced accuracy is only about {balanced:.0%}. "
                f"Each party's own report shows its classes. {_REMEDY}"
            )
    return ""
