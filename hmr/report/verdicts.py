"""Whether a party is better off with the run's models than alone, and which file it should use."""

from dataclasses import replace

from hmr.predict.gains import rounded
from hmr.predict.records import Interval
from hmr.report.records import Verdict, WhoseRows
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import LOG_LOSS
from hmr_common.measures.scorecard import FINAL, OWN, SITE, Scorecard
from hmr_common.measures.verdicts import GAINS, LOSES, TOO_FEW, finding
from hmr_common.protocol.messages import Finding

NO_VERDICT = "no verdict"
FILES = {OWN: "own.hmr", FINAL: "model.hmr", SITE: "site.hmr"}


def without_figures(word: str, on: WhoseRows, measure: str, why: str = "") -> Verdict:
    use = FILES[SITE if on == "own" else FINAL] if word == TOO_FEW else None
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
    use = FILES[OWN if found.word == LOSES else found.model]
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


def on_own_cases(found: Finding, card: Scorecard) -> Verdict:
    """With whatever figures the card has. Those with noise are shown only if they bear the verdict out."""
    level, gain = card.get(found.measure, found.model), card.get(found.measure, found.model, OWN)
    words = {found.word, finding(found.measure, found.model, level, gain).word}
    if len(words) > 1 and words & {GAINS, LOSES}:
        gain = None
    said = _described("own", found, level, gain)
    loss = card.get(LOG_LOSS, found.model, OWN)
    if found.word != LOSES and loss and loss.high < 0:
        return replace(said, why="Its own model's probabilities have a clearly lower log loss.")
    return said
