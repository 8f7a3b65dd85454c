"""shared.json. Up to format 3, each party gave its own figures, and there were no totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, ndtri

from hmr_common.formats import Fields
from hmr_common.measures.bands import RISKS, Bands, band_of
from hmr_common.measures.estimates import Estimate, mean_of
from hmr_common.measures.judging import ACCURACY, AUC
from hmr_common.measures.scorecard import ALONE, FINAL, OUTSIDER, SITE, WITHOUT, Scorecard
from hmr_common.measures.totals import COMMONEST, HeldBackTotals, Pooled, Right, name_of
from hmr_common.measures.verdicts import finding_on_own_cases
from hmr_common.protocol.messages import Mark, Measurement
from hmr_common.upgrade.settings import without_summaries

# Fields of a tally. Each gave a small party's labels away.
_RETIRED = {"alone_right", "site_right", "commonest", "commonest_rows", "measured_rows", "bands"}


def _right(marks: list[Mark], tallies: dict[str, Fields], parties: list[str]) -> dict[str, float]:
    right = {
        name_of(mark.versions): float(sum(mark.held_back[name].combined_right for name in parties))
        for mark in marks
        if set(parties) <= set(mark.held_back)
    }
    right[FINAL] = right[name_of(marks[-1].versions)]
    alone = [tallies.get(name, {}).get("alone_right") for name in parties]
    return right | ({} if None in alone else {ALONE: sum(filter(None, alone))})


def _pooled(tallies: dict[str, Fields]) -> Iterator[Pooled]:
    found = defaultdict(list)
    for name, tally in tallies.items():
        for each in map(Measurement.model_validate, tally["measurements"]):
            if each.model == WITHOUT:
                each = each.but(model=OUTSIDER, party="")
            if (each.against, each.party) != (WITHOUT, name):
                weight = 1 if each.model in (SITE, OUTSIDER) else tally["measured_rows"]
                estimate = Estimate(each.value, each.error, each.freedom)
                found[each.but(value=0.0, error=0.0, freedom=1)].append((estimate, weight))
    for subject, parts in found.items():
        if mean := mean_of([estimate for estimate, _ in parts], [weight for _, weight in parts]):
            measurement = subject.but(value=mean.value, error=mean.error, freedom=int(min(mean.freedom, 128)))
            yield Pooled(measurement=measurement, parties=len(parts))


def _bands(tallies: dict[str, Fields]) -> Iterator[Bands]:
    """A band had the size, mean and spread of some rows' log odds."""
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(RISKS))))
    for band in (band for tally in tallies.values() for band in tally.get("bands", ())):
        bell = ndtri((np.arange(band["rows"]) + 0.5) / band["rows"])
        chances = expit(band["mean"] + band["spread"] * bell / bell.std())
        counts[band["label"]][int(band["inside"])] += np.bincount(band_of(chances), minlength=len(RISKS))
    for label, (outside, inside) in counts.items():
        yield Bands(label=label, inside=inside.tolist(), outside=outside.tolist(), noise=(0,) * len(RISKS))


def _with_totals(fields: Fields) -> Fields:
    """The totals, and each party's verdict. Its other figures are left to its own report."""
    marks, tallies = [Mark.model_validate(mark) for mark in fields["status"]["marks"]], fields["tallies"]
    parties = [name for name in marks[0].held_back if name in marks[-1].held_back] if marks else []
    if fields["status"]["settings"].get("private") or not parties:
        return fields
    right, commonest = _right(marks, tallies, parties), Counter[str]()
    for tally in (tallies[name] for name in parties if tallies.get(name, {}).get("commonest")):
        commonest[tally["commonest"]] += tally["commonest_rows"]
    right |= {COMMONEST: max(commonest.values())} if commonest else {}
    compared = {name: t for name, t in tallies.items() if t.get("measurements") and not t.get("came_trained")}
    cards = {name: Scorecard.of(map(Measurement.model_validate, t["measurements"])) for name, t in compared.items()}
    totals = HeldBackTotals(
        rows={name: marks[-1].held_back[name].rows for name in parties},
        right={model: Right(rows=rows) for model, rows in right.items()},
        commonest=max(commonest, key=commonest.__getitem__, default=""),
        compared=tuple(name for name, card in cards.items() if card.get(ACCURACY, FINAL)),
        ranked=tuple(name for name, card in cards.items() if card.get(AUC, FINAL)),
        figures=tuple(_pooled(compared)),
        banded=tuple(name for name, tally in compared.items() if tally.get("bands")),
        bands=tuple(_bands(compared)),
    )
    findings = {name: [finding_on_own_cases(card, m) for m in (AUC, ACCURACY)] for name, card in cards.items()}
    retired = {"measurements": (), "balanced_own": None, "balanced_initial": None, "balanced_final": None}
    tallies = {name: tally | retired | {"findings": findings.get(name, ())} for name, tally in tallies.items()}
    return fields | {"tallies": tallies, "totals": totals}


def current_tally(tally: Fields) -> Fields:
    return {key: value for key, value in tally.items() if key not in _RETIRED}


def document(fields: Fields, found: int) -> Fields:
    if found < 4:
        fields = _with_totals(fields)
    status = fields["status"] | {"settings": without_summaries(fields["status"]["settings"])}
    return fields | {"status": status, "tallies": {name: current_tally(t) for name, t in fields["tallies"].items()}}
