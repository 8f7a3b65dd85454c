"""Whether a party is better off with the run's models than alone, and which file it should use."""

from dataclasses import replace

from hmr.predict.gains import rounded
from hmr.predict.records import Interval
from hmr.report.records import Verdict, WhoseRows
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS, USEFUL_AUC
from hmr_common.measures.scorecard import FINAL, OWN, SITE, Scorecard
from hmr_common.measures.verdicts import GAINS, LOSES, TOO_FEW, finding, word_for
from hmr_common.protocol.messages import Finding

_TRAINED_ON = 2 / 3
NO_VERDICT = "no verdict"
FILES = {OWN: "own.hmr", FINAL: "model.hmr", SITE: "site.hmr"}


def without_figures(word: str, on: WhoseRows, measure: str, why: str = "") -> Verdict:
    use = FILES[OWN] if word == TOO_FEW else None
    return Verdict(
        word=word,
        on=on,
        measure=measure,
        use=use,
        why=why,
        file=None,
        alone=None,
        joined=None,
        gain=None,
        interval=None,
    )


def _described(on: WhoseRows, found: Finding, level: Estimate | None, gain: Estimate | None) -> Verdict:
    use = FILES[found.model if found.word == GAINS else OWN]  # nobody is told to switch without a clear gain
    said = replace(without_figures(found.word, on, found.measure), use=use)
    if level is None or gain is None:
        return replace(said, file=None if found.word == TOO_FEW else FILES[found.model])
    joined = min(max(level.value, 0), 1)  # either may have noise
    alone = min(max(joined - gain.value, 0), 1)
    shown = rounded(gain)
    return replace(
        said,
        file=FILES[found.model],
        alone=round(alone, 4),
        joined=round(joined, 4),
        gain=shown.gain,
        interval=Interval(max(shown.interval.low, -1), min(shown.interval.high, 1)),  # both measures lie in 0..1
    )


def verdict(on: WhoseRows, measure: str, model: str, level: Estimate | None, gain: Estimate | None) -> Verdict:
    """Of that model over the party's own."""
    return _described(on, finding(measure, model, level, gain), level, gain)


def leaning(measure: str, level: Estimate, gain: Estimate) -> Verdict:
    """Of site.hmr, from a gain that borrows from the other parties. Its own level must look better than guessing."""
    word = word_for(gain)
    if word == GAINS and measure == AUC and level.value < USEFUL_AUC and level.low <= 0.5:
        word = TOO_FEW
    why = "Its own rows are too few to settle that, so this verdict leans on what the other parties gain."
    return replace(
        _described("own", Finding(measure=measure, model=SITE, word=word), level, gain), why=why, borrowed=True
    )


def for_a_full_model(said: Verdict) -> Verdict:
    """From a verdict on copies of the own model, which trained on as little as two thirds of its rows.

    What a model lacks falls about as 1 / rows, and so does a gain. That is rough, so the interval's top stays.
    """
    if said.gain is None or said.joined is None or said.interval is None:
        return said
    gain, low = (round(min(value, _TRAINED_ON * value), 4) for value in (said.gain, said.interval.low))
    alone = round(min(max(said.joined - gain, 0), 1), 4)
    return replace(said, gain=gain, alone=alone, interval=Interval(low, said.interval.high))


def on_own_cases(found: Finding, card: Scorecard) -> Verdict:
    """With whatever figures the card has. Those with noise are shown only if they bear the verdict out."""
    level, gain = card.get(found.measure, found.model), card.get(found.measure, found.model, OWN)
    words = {found.word, finding(found.measure, found.model, level, gain).word}
    if len(words) > 1 and words & {GAINS, LOSES}:
        gain = None
    said = _described("own", found, level, gain)
    if found.word == TOO_FEW and gain and gain.low > 0:
        return replace(said, why="It beats its own model on these rows, but is not clearly better than guessing.")
    loss = card.get(LOG_LOSS, found.model, OWN)
    if found.word != LOSES and loss and loss.high < 0:
        return replace(said, why="Its own model's probabilities have a clearly lower log loss.")
    return said
