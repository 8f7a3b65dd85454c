"""A result in words, for the terminal and the report alike."""

from typing import Any

from hmr.report import answer, baseline, joint_model, label_coding
from hmr_common.errors import listing
from hmr_common.measures.judging import AUC
from hmr_common.measures.verdicts import TOO_FEW
from hmr_common.model.bundle import shortfall
from hmr_common.protocol.strategies import STRATEGIES
from hmr_common.protocol.votes import LEAST_PROMISE

Figures = dict[str, Any]

STOPPED = {
    "budget": "the budget is spent",
    "no_violations": "nothing is left to mend: the combination gets every row that was checked right",
    "no_progress": "more examples would not buy accuracy: the remaining errors are not ones that sending a row mends",
    "policy": "the rows that would help are held back by a party's policy or review",
    "released": "every party has made its one release, and the model is made from those",
    "absence": "a party did not answer, and the others had nothing more to send",
}


def not_whole(result: Figures) -> str:
    return shortfall(result.get("lacking", ()), result.get("stale", ()))


def _fall(result: Figures) -> str:
    """Empty unless the run ended clearly below its start."""
    before, after = result["initial"], result["final"]
    if not (before and after and after["accuracy"] < before["interval"][0]):
        return ""
    change = f"from {before['accuracy']:.1%} to {after['accuracy']:.1%}"
    undo = "--strategy paper --budget 0 gives the models as they were."
    if not result["examples_sent"]:
        return f"Fitting the models together made the combination worse, {change}. No example was sent. {undo}"
    return f"The exchange made the combination worse, {change}. A larger --budget may restore it; {undo}"


def failings(result: Figures) -> list[str]:
    """Why the model should not be taken for a success. Two codings of the labels would explain a fall."""
    return list(filter(None, [baseline.warning(result), label_coding.warning(result) or _fall(result)]))


def _was_not_begun(result: Figures) -> bool:
    promise = result.get("promise")
    return bool(result.get("appraise") and promise is not None and promise < LEAST_PROMISE)


def stopped_because(result: Figures) -> str:
    if _was_not_begun(result):
        gain = "under 0.1" if result["promise"] < 0.001 else f"about {100 * result['promise']:.1f}"
        sent = "no more were" if result["examples_sent"] else "none was"
        return f"examples would not pay, so {sent} sent: a budget would be likely to buy {gain} points of accuracy"
    if result.get("joint") and not result["budget"] and not result["private"]:
        return "a joint run sends no example unless it is given a --budget"
    if result["stop_reason"] == "budget" and result["examples_sent"] < result["budget"]:
        return "what is left of the budget is too little for a batch that a receiver could learn from"
    if result["stop_reason"] == "no_progress" and not result["examples_sent"]:
        return "no party had a batch of errors that examples would mend, so none was sent"
    return STOPPED[result["stop_reason"]]


def cautions(result: Figures) -> list[str]:
    return failings(result) + other_cautions(result)


def _came_trained(result: Figures) -> list[str]:
    names = [party["name"] for party in result["parties"] if party["came_trained"]]
    if not names or result["measured_on"] != "held_back":
        return []
    return [
        f"The model of {listing(names)} came trained, perhaps on the rows held back. Those rows are left out of "
        "the AUC and the log loss, but flatter the accuracy. For a verdict, give a --test file of rows that no model "
        "has seen, or set trained = false and pass --update."
    ]


def other_cautions(result: Figures) -> list[str]:
    found = [artefact["text"] for artefact in result.get("artefacts", ()) if not artefact["declared"]]
    found += joint_model.warnings(result) + answer.losses(result) + _came_trained(result)
    if lost := result.get("examples_before_recovery"):
        found.append(
            f"{lost} of the examples were sent before a recovery. They count against the budget, "
            "and the model may not have learned from them."
        )
    if (unmeasured := result.get("unmeasured")) and not result["final"]:
        found.append("A party went away while the held-back figures were added up, so there are no totals of them.")
    elif unmeasured:
        found.append(
            f"The rows of {', '.join(unmeasured)} were not measured at the end, so no overall figure has them."
        )
    for party in result["parties"]:
        if not party["present"]:
            found.append(f"{party['name']} was absent at the end; its last published model is used.")
        if party.get("stale"):
            found.append(f"{party['name']} could not get the final model of {', '.join(party['stale'])}.")
        if party.get("rows_in_model"):
            found.append(f"{party['name']} chose to publish a model that holds {party['rows_in_model']:,} of its rows.")
    return found


def _share_classes(result: Figures) -> bool:
    held = [label for party in result["parties"] for label in party["classes"]]
    return len(held) >= 2 * len(set(held))


def next_steps(result: Figures) -> list[str]:
    if result["private"]:
        joint = "Where the parties share their classes, --joint usually gives a better model under the same guarantee."
        return [
            *([] if result["joint"] or not _share_classes(result) else [joint]),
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
    }[result["stop_reason"]]
    if _was_not_begun(result):
        steps = []  # a budget would send rows for nothing
    if STRATEGIES[result["strategy"]].retrains:
        steps.append("--strategy tuned is faster, and usually gains more from each row.")
    elif result.get("joint"):
        steps = steps if result["budget"] else ["The same command with a --budget goes on from here, with examples."]
    elif not result["summaries"]:
        steps.append("If every party allows it, --joint trains one more model from masked sums, and sends no row.")
        if not _share_classes(result):
            steps.append("If every party allows it, --summaries shares class statistics, often in place of any rows.")
    return [*_about_the_figures(result), *steps]


def _about_the_figures(result: Figures) -> list[str]:
    steps = []
    if any(party["verdict"]["word"] == TOO_FEW for party in answer.with_verdicts(result)):
        steps.append(
            "A party with too few cases can settle its verdict on new ones: hmr evaluate site.hmr NEW.csv --against "
            "own.hmr. A larger --holdout narrows the intervals too, but leaves fewer rows to train on."
        )
    ranked = (result["quality"] or {}).get("auc_of", ())
    if (result["measured_on"], result["measure"]) == ("held_back", AUC) and 2 * len(ranked) < len(result["parties"]):
        steps.append("Most parties shared no AUC. A --test file gives exact figures and curves.")
    if weighted := [kind["parties"] for kind in result["left"] if kind["kind"] == "class_weights"]:
        steps.append(
            f"With class weights at {listing(weighted[0])}, the probabilities overstate the rare classes. To keep them "
            "true, run without --class-weight, and find more cases with --threshold CLASS=P when you predict."
        )
    if result["final"] and result["final"]["rows"] < 200:
        steps.append(f"Accuracy rests on only {result['final']['rows']} rows. Try other seeds before relying on it.")
    return steps
