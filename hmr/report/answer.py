"""Whether to join, in words: the verdicts, and what each party gives."""

from collections import Counter

from hmr.predict.records import Gain, Interval
from hmr.report import baseline, numbers
from hmr.report.records import MeanGain, RunResult, Verdict, WhoseRows
from hmr.report.verdicts import NO_VERDICT
from hmr_common.errors import listing
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.verdicts import GAINS, LOSES, NO_DIFFERENCE, TOO_FEW

ROWS: dict[WhoseRows, str] = {
    "own": "its own cases",
    "others": "the other parties' cases",
    "all": "all the parties' cases",
    "test": "the test rows",
}
VERSIONS = {GAINS: "better", LOSES: "worse", NO_DIFFERENCE: "no different", TOO_FEW: "not clearly different"}
_READINGS = {
    GAINS: "That is a clear gain.",
    LOSES: "That is a clear loss.",
    NO_DIFFERENCE: "That is no real change.",
    TOO_FEW: "That could be chance.",
}
_WIDEST_INTERVAL = 0.5
_PERHAPS_NOISE = "That may only mean that the parties' own models fit noise: see the warning."
_COUNTED = {  # said of one party, and of several
    GAINS: ("gains", "gain"),
    NO_DIFFERENCE: ("sees no difference", "see no difference"),
    LOSES: ("loses", "lose"),
    TOO_FEW: ("has too few cases to tell", "have too few cases to tell"),
    NO_VERDICT: ("gets no verdict", "get no verdict"),
}


def _by(found: Gain, measure: str) -> str:
    """With its unit. A log loss is better when it falls, so its change is the opposite of the gain."""
    if measure == LOG_LOSS:
        change = Gain(gain=-found.gain, interval=Interval(-found.interval.high, -found.interval.low))
        return f"a change of {numbers.gain(change, measure)}"
    return f"{'a gain' if found.gain > 0 else 'a change'} of {numbers.gain(found, measure)} points"


def verdicts_by_party(result: RunResult) -> dict[str, Verdict]:
    """Of the parties that have one."""
    return {party.name: party.verdict for party in result.parties if party.verdict}


def in_all(result: RunResult) -> str:
    verdicts = verdicts_by_party(result).values()
    counts = Counter(verdict.word for verdict in verdicts)
    if not counts:
        return ""
    each = [f"{counts[word]} {forms[counts[word] > 1]}" for word, forms in _COUNTED.items() if counts[word]]
    each += ["none is shown to lose"] if counts[TOO_FEW] and not counts[LOSES] else []
    may_know_more = any(said.word == TOO_FEW and said.on == "own" and not said.rows for said in verdicts)
    more = " A party's own report may be surer." if may_know_more and not result.by_time else ""
    if counts[GAINS] == counts.total() > 1:
        return f"All {counts.total()} parties gain."
    if counts[TOO_FEW] == counts.total():
        return f"No party has enough cases for a clear verdict, and none is shown to lose.{more}"
    listed = ", and ".join(filter(None, [", ".join(each[:-1]), each[-1]]))
    return f"Of {counts.total()} {'party' if counts.total() == 1 else 'parties'}, {listed}.{more}"


def _on_average(mean: MeanGain, measure: str, everyone: int, may_be_useless: bool) -> str:
    """Even on shuffled labels the log loss falls, since a mix of models is less sure than each of them."""
    change = f"shows {_by(mean, measure)}"
    if mean.alone is not None:
        joined = mean.alone + (-mean.gain if measure == LOG_LOSS else mean.gain)
        levels = f"{numbers.level(mean.alone, measure)} alone to {numbers.level(joined, measure)}"
        change = f"goes from {levels}, {_by(mean, measure)}"
    among = "" if mean.parties == everyone else f", at the {mean.parties} parties that could be measured"
    reading = _PERHAPS_NOISE if may_be_useless and mean.word == GAINS else _READINGS[mean.word]
    return f"its {numbers.NAMES[measure]} {change}{among}. {reading}"


def _is_informative(mean: MeanGain) -> bool:
    """The totals of a few small parties are mostly noise."""
    return mean.word != TOO_FEW or mean.interval.high - mean.interval.low <= _WIDEST_INTERVAL


def on_average(result: RunResult) -> str:
    """Left out where parties join for classes that they lack, since their own cases then say little."""
    verdicts = verdicts_by_party(result).values()
    if any(verdict.on == "all" for verdict in verdicts):
        return ""
    measures = [AUC, LOG_LOSS] if result.measure == AUC else [result.measure]
    means = {measure: mean for measure in measures if (mean := result.mean_gain[measure])}
    # A mean over a few of the parties would speak for those with the most cases, which gain least.
    said = [
        _on_average(mean, measure, len(verdicts), bool(baseline.warning(result)))
        for measure, mean in means.items()
        if 2 * mean.parties >= len(verdicts) and (measure == LOG_LOSS or _is_informative(mean))
    ]
    sentences = [f"With site.hmr, {each}" if each is said[0] else each[0].upper() + each[1:] for each in said]
    return " ".join(["Take the average party on its own cases.", *sentences]) if said else ""


def for_own_party(result: RunResult) -> str:
    """The verdict in a party's own result. A private run's shared entries have none."""
    own = result.own_rows
    if not own:
        return ""
    return _of_party(own.party, result.party(own.party).verdict or own.verdict)


def _of_party(name: str, verdict: Verdict) -> str:
    said = f"{name} {_COUNTED[verdict.word][0]}."
    if verdict.known_gain:
        alone = numbers.level(verdict.alone, verdict.measure)
        joined = numbers.level(verdict.joined, verdict.measure)
        said += (
            f" On {ROWS[verdict.on]}, {numbers.NAMES[verdict.measure]} goes from {alone} alone to {joined} with "
            f"{verdict.file}, {_by(verdict.known_gain, verdict.measure)}."
        )
    use = f"It should {'use' if verdict.word == GAINS else 'keep'} {verdict.use}." if verdict.use else ""
    return " ".join(filter(None, [said, verdict.why, use]))


def whose_figures(result: RunResult) -> str:
    """Why some verdicts stand without figures, and why the figures differ from a party's own."""
    if result.measured_on == "test" or result.private:
        return ""
    return (
        "A small party's figures would give its labels away, so it shares its verdict, and they count only in totals. "
        "Shared figures have a little noise, which their intervals allow for. A party's own report is exact, "
        "and its verdict there may rest on more rows, so that is the one to go by."
    )


def what_the_verdicts_leave_open(result: RunResult) -> list[str]:
    verdicts, said = verdicts_by_party(result).values(), []
    if any(verdict.on != "own" and verdict.word == GAINS for verdict in verdicts):
        said.append(
            "That gain is on cases from all the sites, with classes that a party may lack. "
            "If it meets only its own cases, its site.hmr or own.hmr may do better."
        )
    if any(verdict.word == TOO_FEW for verdict in verdicts):
        cause = "Under --time, only a party's latest rows can judge it. " if result.by_time else ""
        said.append(f"{cause}New cases can settle an open verdict: hmr evaluate site.hmr NEW_DATA --against own.hmr")
    return said


def why_no_verdicts(result: RunResult) -> str:
    if verdicts_by_party(result) or result.own_rows:
        return ""
    if not result.holdout:
        return "No party has a verdict, since no rows were held back. A run with --holdout 0.2 gives each one."
    return "Whether a party did better than alone is not shared. Its own report says so, in parties/NAME."


def why_nothing_is_left_out(result: RunResult) -> str:
    """Why the report cannot say what each party gives. Empty if it can, or there is nobody to give to."""
    if len(result.parties) < 2 or any(party.gives or party.as_outsider for party in result.parties):
        return ""
    cannot = "So this report cannot say what each party gives, or how the model would do at a site that took no part"
    if result.private:
        return f"Scoring the model without each party would spend more epsilon. {cannot}."
    if result.joint_model and result.joint_model.used:
        return f"No party can be taken out of the joint model. {cannot}. A run without --joint can."
    return ""


def as_outsider(result: RunResult) -> str:
    mean = result.as_outsider
    if not mean:
        return ""
    without = numbers.level(mean.without, mean.measure)
    joined = numbers.level(mean.with_own, mean.measure)
    return (
        f"With a party's model left out, the rest have {numbers.NAMES[mean.measure]} {without} on its cases "
        f"({numbers.span(mean.interval, mean.measure)}), against {joined} with it. That mean over "
        f"{mean.parties} of the parties is a guide for a site that took no part."
    )


def against_earlier(result: RunResult) -> str:
    earlier = result.against_earlier
    comparisons = earlier.by_measure() if earlier else {}
    if not earlier or not comparisons:
        return ""
    measure = result.measure if result.measure in comparisons else next(iter(comparisons))
    found = comparisons[measure]
    rows = f"the held-back rows of {listing(earlier.parties)}" if earlier.parties else "the test rows"
    before = numbers.level(found.other, measure)
    now = numbers.level(found.value, measure)
    change = "shows" if found.value is None else f"goes from {before} to {now},"
    return (
        f"Beside version {earlier.version}, this one is {VERSIONS[found.word]}. On {rows}, "
        f"{numbers.NAMES[measure]} {change} {_by(found, measure)}."
        + (" These figures have noise." if earlier.parties else "")
    )


def losses(result: RunResult) -> list[str]:
    return [
        f"A party does better alone. {_of_party(name, verdict)}"
        for name, verdict in verdicts_by_party(result).items()
        if verdict.word == LOSES
    ]
