"""What a paired interval says of one model beside another, and so whether a party is better off than alone."""

from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC
from hmr_common.measures.scorecard import FINAL, OWN, SITE, Scorecard
from hmr_common.protocol.messages import Finding

GAINS, NO_DIFFERENCE, LOSES, TOO_FEW = "gains", "no difference", "loses", "too few cases to tell"
GAP_THAT_MATTERS = 0.02  # in accuracy or AUC
_NEGLIGIBLE = 0.005


def word_for(gain: Estimate, unit: float = 1) -> str:
    """`unit` is what the gain is a share of. With many rows, a change can be certain and yet too small to matter."""
    furthest = max(gain.high, -gain.low) / unit
    if furthest <= _NEGLIGIBLE:
        return NO_DIFFERENCE
    if gain.low > 0 or gain.high < 0:
        return GAINS if gain.low > 0 else LOSES
    return NO_DIFFERENCE if furthest <= GAP_THAT_MATTERS else TOO_FEW


def finding(measure: str, model: str, level: Estimate | None, gain: Estimate | None) -> Finding:
    """The verdict on a model that has this level, and this gain over the party's own."""
    word = word_for(gain) if level and gain else TOO_FEW
    if level and word == GAINS and measure == AUC and level.low <= 0.5:
        word = TOO_FEW  # it beats an unlucky model, and perhaps not guessing
    by_much = bool(gain and word == LOSES and gain.high < -GAP_THAT_MATTERS)
    return Finding(measure=measure, model=model, word=word, by_much=by_much)


def finding_on_own_cases(card: Scorecard, measure: str) -> Finding:
    """site.hmr is made for these cases. To judge whichever file did better would turn chance into gains."""
    lead = card.get(measure, FINAL, SITE)
    model = FINAL if lead and lead.low > 0 else SITE
    return finding(measure, model, card.get(measure, model), card.get(measure, model, OWN))
