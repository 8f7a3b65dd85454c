"""How good model.hmr is, in words, by the measure that fits the outcome."""

import shlex
from collections.abc import Sequence
from typing import Any

from hmr.predict.metrics import wilson
from hmr.report import baseline, disclosed, numbers
from hmr.report.verdicts import NO_VERDICT
from hmr_common.errors import listing
from hmr_common.measures.judging import AUC

Figures = dict[str, Any]

_RARE = 0.5  # a rare class has less than this much of an even share of the rows
_RECALL_GAP = 0.2  # accuracy hides a class whose recall is this far under it, even at the top of its interval
_BALANCED_GAP = 0.1  # the same gap, as balanced accuracy shows it with two classes


def _mean(figures: Sequence[Figures], key: str) -> float:
    return float(sum(each[key] * each["rows"] for each in figures) / sum(each["rows"] for each in figures))


def stages_measured(result: Figures) -> list[str]:
    return [stage for stage in ("alone", "own", "initial", "final", "site") if any(p[stage] for p in result["parties"])]


def quality_at_hand(result: Figures) -> tuple[Figures | None, str]:
    """The shared figures, or else a party's own, with words that say so."""
    shared, own = result["quality"], result.get("own_rows")
    if (
        own
        and own["final"][AUC] is not None
        and own["verdict"]["word"] != NO_VERDICT
        and not (shared and shared[AUC] is not None)
    ):
        return own["final"], "on this party's own rows; "
    return shared, ""


def _rows_measured(result: Figures) -> str:
    if result["measured_on"] == "test":
        return f"{result['final']['rows']:,} test rows"
    but = f" but {listing(result['unmeasured'])}" if result.get("unmeasured") else ""
    return f"{'about ' if result['private'] else ''}{result['final']['rows']:,} held-back rows of all the parties{but}"


def _by_accuracy(result: Figures) -> str:
    final = result["final"]
    said = f"{final['accuracy']:.1%} with model.hmr ({numbers.span(final['interval'], 'accuracy')})"
    alone = f"{result['alone']['accuracy']:.1%} with one party's model on average, " if result["alone"] else ""
    return f"Accuracy on {_rows_measured(result)}: {alone}{said}."


def _by_auc(result: Figures) -> str:
    quality, everyone = result["quality"], len(result["parties"])
    if not quality or quality[AUC] is None:
        if result["measured_on"] == "test":
            return "The test rows are all of one class, so they give no AUC."
        why = "The noised counts give no AUC" if result["private"] else "Too few cases were held back to share an AUC"
        return f"{why}. Each party's own report has its own, and a --test file gives one for all."
    rows = _rows_measured(result)
    if len(quality.get("auc_of", result["parties"])) < everyone:
        rows = f"the held-back rows of {len(quality['auc_of'])} of the {everyone} parties"
    within = " as a mean of the parties' own" if quality.get("auc_within_parties") else ""
    loss = "" if quality["log_loss"] is None else f" Its log loss is {quality['log_loss']:.3f}."
    return (
        f"On {rows}, model.hmr has an AUC of {quality[AUC]:.3f} ({numbers.span(quality['auc_interval'])}){within}, "
        f"where guessing gives 0.5.{loss}"
    )


def _against_the_commonest(result: Figures) -> str:
    if not (plain := result["commonest"]):
        return ""
    said = (
        f"Always answering {plain['label']!r} is right on {plain['accuracy']:.1%} of the rows, and model.hmr on "
        f"{result['final']['accuracy']:.1%}."
    )
    return f"{said} With so rare an outcome, accuracy says little." if baseline.has_a_rare_outcome(plain) else said


def gains(result: Figures) -> list[str]:
    if not result["final"]:
        return []
    lines = [_by_auc(result), _against_the_commonest(result)] if result["measure"] == AUC else [_by_accuracy(result)]
    return list(filter(None, lines))


def _rarest(result: Figures) -> Figures | None:
    by_class = (quality_at_hand(result)[0] or {}).get("by_class", ())
    return min(by_class, key=lambda each: each["observed"], default=None)


def rates(result: Figures) -> str:
    """Whether the risks are too high or too low on the whole."""
    if result["measure"] != AUC or not (result["quality"] or {}).get("by_class") or not (rarest := _rarest(result)):
        return ""
    seen = f"{rarest['observed']:.1%} ({numbers.span(rarest['observed_interval'], 'accuracy')})"
    return (
        f"It predicts {rarest['label']!r} for {rarest['predicted']:.1%} of these rows on average, and {seen} have it."
    )


def what_examples_bought(result: Figures) -> str:
    """Empty unless this run sent some, and accuracy was measured before them and after."""
    sent = disclosed.examples_in_this_run(result)
    measured = [point for point in result["curve"] if point["accuracy"] is not None]
    earlier = [point["accuracy"] for point in measured if point["examples"] <= result["examples_sent"] - sent]
    if not (sent and result["final"] and earlier):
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


def _remedy(result: Figures) -> str:
    """Class weights would find more cases too, but they spoil the probabilities."""
    if not (rarest := _rarest(result)):
        return "To find more of them, give --threshold CLASS=P when you predict."
    own = result.get("own_rows")
    file, risk = (
        ("site.hmr", own["site"]["mean_probabilities"].get(rarest["label"], 0))
        if own
        else ("model.hmr", rarest["predicted"])
    )
    flag = shlex.quote(f"{rarest['label']}={risk:.2g}")
    return f"To flag every row whose risk is above the average, give --threshold {flag} when you predict with {file}."


def rare_class_warning(result: Figures) -> str:
    """Empty unless accuracy hides a rare class with poor recall."""
    remedy = _remedy(result)
    exact = []  # shared counts by class leave out small cells, so they would understate a rare class's recall
    if result["measured_on"] == "test":
        exact.append(("", result["final"] | {"classes": result["classes"]}))
    if own := result.get("own_rows"):
        exact.append((" on this party's own rows", own["final"]))
    for where, figure in exact:
        if missed := _missed_classes(figure["classes"], figure["accuracy"]):
            balanced = figure["balanced_accuracy"]
            return f"Accuracy hides a rare class{where}: {missed}. Balanced accuracy is {balanced:.1%}. {remedy}"
    banded = (result["quality"] or {}).get("by_class", ()) if result["measured_on"] == "held_back" else ()
    if len(banded) == 2 and (missed := _missed_classes(banded, result["final"]["accuracy"])):
        return f"Accuracy hides a rare class: by the shared totals, {missed}. {remedy}"
    finals = [p["final"] for p in result["parties"] if p["final"] and p["final"]["balanced_accuracy"] is not None]
    if result["measured_on"] == "held_back" and finals:
        balanced, rows = _mean(finals, "balanced_accuracy"), sum(each["rows"] for each in finals)
        least_accuracy, _ = wilson(round(_mean(finals, "accuracy") * rows), rows)
        if balanced < least_accuracy - _BALANCED_GAP:
            return (
                f"Accuracy hides poor recall of a rare class: balanced accuracy is only about {balanced:.0%}. {remedy}"
            )
    return ""
