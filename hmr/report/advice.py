"""A result in words, for the terminal and the report alike."""

from hmr.report import answer, baseline, doubts, joint_model, label_coding
from hmr.report.ending import Ending
from hmr.report.records import RunResult
from hmr_common.errors import listing
from hmr_common.measures.judging import AUC
from hmr_common.measures.verdicts import TOO_FEW
from hmr_common.model.bundle import shortfall
from hmr_common.protocol.strategies import STRATEGIES


def not_whole(result: RunResult) -> str:
    return shortfall(result.lacking, result.stale)


def _fall(result: RunResult) -> str:
    """Empty unless the run ended clearly below its start."""
    before, after = result.initial, result.final
    if not (before and after and after.accuracy < before.interval.low):
        return ""
    change = f"from {before.accuracy:.1%} to {after.accuracy:.1%}"
    undo = "--strategy paper --budget 0 gives the models as they were."
    if not result.examples_sent:
        return f"Fitting the models together made the combination worse, {change}. No example was sent. {undo}"
    return f"The exchange made the combination worse, {change}. A larger --budget may restore it; {undo}"


def failings(result: RunResult) -> list[str]:
    """Why the model should not be taken for a success. Two codings of the labels would explain a fall."""
    return list(
        filter(
            None, [*doubts.warnings(result), baseline.warning(result), label_coding.warning(result) or _fall(result)]
        )
    )


def stopped_because(result: RunResult) -> str:
    return Ending.of_result(result).in_words()


def cautions(result: RunResult) -> list[str]:
    return failings(result) + other_cautions(result)


def _came_trained(result: RunResult) -> list[str]:
    names = [party.name for party in result.parties if party.came_trained]
    if not names or result.measured_on != "held_back":
        return []
    return [
        f"The model of {listing(names)} came trained, perhaps on the rows held back. Those rows are left out of "
        "the AUC and the log loss, but flatter the accuracy. For a verdict, compare on rows that no model has seen: "
        "hmr evaluate model.hmr NEW.csv --against own.hmr, or a --new-run with --test NEW.csv."
    ]


def other_cautions(result: RunResult) -> list[str]:
    found = [artefact.text for artefact in result.artefacts if not artefact.declared]
    found += joint_model.warnings(result) + answer.losses(result) + _came_trained(result)
    if result.examples_before_recovery:
        found.append(
            f"{result.examples_before_recovery} of the examples were sent before a recovery. "
            "They count against the budget, and the model may not have learned from them."
        )
    unmeasured = result.unmeasured
    if unmeasured and not result.final:
        found.append("A party went away while the held-back figures were added up, so there are no totals of them.")
    elif unmeasured:
        found.append(
            f"The rows of {', '.join(unmeasured)} were not measured at the end, so no overall figure has them."
        )
    for party in result.parties:
        if not party.present:
            found.append(f"{party.name} was absent at the end; its last published model is used.")
        if party.stale:
            found.append(f"{party.name} could not get the final model of {', '.join(party.stale)}.")
        if party.rows_in_model:
            found.append(f"{party.name} chose to publish a model that holds {party.rows_in_model:,} of its rows.")
    return found


def _share_classes(result: RunResult) -> bool:
    held = [label for party in result.parties for label in party.classes]
    return len(held) >= 2 * len(set(held))


def next_steps(result: RunResult) -> list[str]:
    if result.private:
        joint = "Where the parties share their classes, --joint usually gives a better model under the same guarantee."
        return [
            *([] if result.joint or not _share_classes(result) else [joint]),
            "Closer bounds, declared classes, more rows or a larger --epsilon give a better model.",
            "The same command again spends nothing. A run with --new-run spends its epsilon on top of this one's.",
        ]
    if label_coding.is_suspect(result):
        return ["Compare the parties' labels first. If they are coded differently, no budget or model will help."]
    steps = {
        "budget": ["Run the same command with a larger --budget. It continues from here."],
        "no_violations": ["A larger budget would not be used. To go further, improve the parties' own models or data."],
        "no_progress": ["A larger budget is unlikely to help. Try another --model, and look for mislabelled rows."],
        "policy": [
            "If the parties agree, raise their caps or decide the waiting rows, then raise --budget to continue."
        ],
        "absence": ["Start the absent party, the others and the scheduler again. The run continues."],
    }[result.stop_reason]
    if Ending.of_result(result).declined_gain is not None:
        steps = []  # a budget would send rows for nothing
    if STRATEGIES[result.strategy].retrains:
        steps.append("--strategy tuned is faster, and usually gains more from each row.")
    elif result.joint:
        steps = steps if result.budget else ["The same command with a --budget goes on from here, with examples."]
    else:
        steps.append("If every party allows it, --joint trains one more model from masked sums, and sends no row.")
    return [*_about_the_figures(result), *steps, *_on_all_rows(result)]


def _on_all_rows(result: RunResult) -> list[str]:
    if not result.holdout or result.measured_on != "held_back":
        return []
    return [
        f"This model was trained on {1 - result.holdout:.0%} of the rows. Once you have decided, train on all of them: "
        "give the same command with --holdout 0 --new-run. That run has no verdicts, and this report stays in "
        "versions/."
    ]


def _about_the_figures(result: RunResult) -> list[str]:
    steps = []
    if any(verdict.word == TOO_FEW for verdict in answer.verdicts_by_party(result).values()):
        steps.append(
            "A party that has too few cases in its own report too can settle its verdict on new ones: hmr evaluate "
            "site.hmr NEW.csv --against own.hmr."
        )
    ranked = result.quality.auc_of if result.quality and result.quality.auc_of else []
    if result.measured_on == "held_back" and result.measure == AUC and 2 * len(ranked) < len(result.parties):
        steps.append("Most parties shared no AUC. A --test file gives exact figures and curves.")
    if weighted := [kind.parties for kind in result.left if kind.kind == "class_weights"]:
        steps.append(
            f"With class weights at {listing(weighted[0])}, the probabilities overstate the rare classes. To keep them "
            "true, run without --class-weight, and find more cases with --threshold CLASS=P when you predict."
        )
    if result.final and result.final.rows < 200:
        steps.append(f"Accuracy rests on only {result.final.rows} rows. Try other seeds before relying on it.")
    return steps
