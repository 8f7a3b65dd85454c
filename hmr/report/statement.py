"""`--check --statement`: one page on what may leave a party, for its privacy officer. It is made from `DISCLOSURES`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from hmr.report import rendering
from hmr_common import __version__, logs
from hmr_common.names import column_key, sorted_labels
from hmr_common.protocol.disclosures.concerns import Concern
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.disclosures.wording import Risk, guarantee_of, risks
from hmr_common.schema import Profile

Party = tuple[Terms, Profile]
_MOST_WORDS = 32  # in a list of names, so that the page stays one page


class _ShortList(NamedTuple):
    """The first names of a list, and how many more there are."""

    shown: list[str]
    more: int


def _shortened(names: Iterable[str], most_words: int = _MOST_WORDS) -> _ShortList:
    names, shown = list(dict.fromkeys(names)), []
    for name in names:
        if (most_words := most_words - len(name.split())) < 0:
            break
        shown.append(name)
    return _ShortList(shown, len(names) - len(shown))


def _risks_of_any(parties: Sequence[Terms]) -> list[Risk]:
    """Where the parties' terms differ, their own pages have the details."""
    found = []
    for concern in Concern:
        each = [risk for terms in parties for risk in risks(terms) if risk.concern is concern]
        if len(each) == len(parties) and len(set(each)) == 1:
            found.append(each[0])
        elif each:
            found.append(replace(each[0], by_recipient=()))
    return found


def _in_two_digits(factor: float) -> str:
    return f"{factor:.2g}" if factor < 99 or factor > 1e9 else f"{float(f'{factor:.2g}'):,.0f}"


def render(
    parties: Sequence[Party], members: Sequence[str] = (), is_assumed: bool = False, on_one_machine: bool = False
) -> str:
    """`is_assumed` if the scheduler did not give the run's settings."""
    everyones, profiles = [terms for terms, _ in parties], [profile for _, profile in parties]
    used = [c.name for profile in profiles for c in profile.columns if c.type not in ("empty", "withheld")]
    named = {*map(column_key, used), *(column_key(profile.label) for profile in profiles)}
    unused = (name for profile in profiles for name in profile.layout if name and column_key(name) not in named)
    found = _risks_of_any(everyones)
    epsilons = [terms.run.privacy_for(terms.policy)[0] for terms in everyones if terms.run.private]
    return rendering.page(
        "statement",
        names=_shortened((profile.party for profile in profiles), _MOST_WORDS // 2),
        others=_shortened((name for name in members if name not in {p.party for p in profiles}), _MOST_WORDS // 3),
        has_dates=any(column.type == "date" for profile in profiles for column in profile.columns),
        several=len(parties) > 1,
        date=logs.now()[:10],
        release=__version__,
        is_assumed=is_assumed,
        run=everyones[0].run,
        policy=everyones[0].policy,
        rows=sum(profile.rows for profile in profiles),
        label=profiles[0].label,
        classes=_shortened(sorted_labels({c for profile in profiles for c in profile.classes}), _MOST_WORDS // 2),
        used=_shortened(used),
        unused=_shortened(unused, _MOST_WORDS // 3),
        risks=found,
        concerns={risk.concern.name for risk in found},
        guarantee=guarantee_of(everyones),
        factor=_in_two_digits(math.exp(max(epsilons, default=0))),
        on_one_machine=on_one_machine,
    )
