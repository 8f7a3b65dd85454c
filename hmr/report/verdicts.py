"""Whether a party is better off with the run's models than alone, and which file it should use."""

from typing import Any

from hmr.predict.gains import GAINS, LOSES, TOO_FEW, as_gain, word_for
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.scorecard import FINAL, OWN, SITE, Scorecard

Figures = dict[str, Any]

NO_VERDICT = "no verdict"
FILES = {OWN: "own.hmr", FINAL: "model.hmr", SITE: "site.hmr"}


def without_figures(word: str, on: str, measure: str, why: str = "") -> Figures:
    use = FILES[SITE if on == "own" else FINAL] if word == TOO_FEW else None
    unknown = dict.fromkeys(("file", "alone", "joined", "gain", "interval"))
    return {"word": word, "on": on, "measure": measure, "use": use, "why": why, **unknown}


def verdict(on: str, measure: str, model: str, level: Estimate | None, gain: Estimate | None) -> Figures:
    """Of that model over the party's own. `on` is `own`, `all` or `test`: the rows behind the figures."""
    if level is None or gain is None:
        return without_figures(TOO_FEW, on, measure)
    word = word_for(gain)
    if word == GAINS and measure == AUC and level.low <= 0.5:  # it beats an unlucky model, and perhaps not guessing
        word = TOO_FEW
    alone = min(max(level.value - gain.value, 0), 1)  # both were rounded when they were shared
    figures = {"alone": round(alone, 4), "joined": round(level.value, 4), **as_gain(gain)}
    return (
        without_figures(word, on, measure)
        | figures
        | {"file": FILES[model], "use": FILES[OWN if word == LOSES else model]}
    )


def on_own_cases(card: Scorecard | None, measure: str) -> Figures:
    """site.hmr is made for these cases. To judge whichever file did better would turn chance into gains."""
    if card is None:
        return without_figures(TOO_FEW, "own", measure)
    lead = card.get(measure, FINAL, SITE)
    model = FINAL if lead and lead.low > 0 else SITE
    found = verdict("own", measure, model, card.get(measure, model), card.get(measure, model, OWN))
    loss = card.get(LOG_LOSS, model, OWN)
    if found["word"] != LOSES and loss and loss.high < 0:
        return found | {"why": "Its own model's probabilities have a clearly lower log loss."}
    return found
