"""What may leave, to whom and under which guarantee, in words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hmr_common.errors import listing
from hmr_common.protocol.disclosures.catalogue import CLIENTS, RECEIVERS, Disclosure, allowed
from hmr_common.protocol.disclosures.concerns import Concern
from hmr_common.protocol.disclosures.terms import Terms


def recipients(kind: Disclosure, terms: Terms) -> str:
    """Who may get it under these settings, with the limits that the settings put on rows."""
    policy = terms.policy
    if kind.to == CLIENTS:
        return f"the clients {listing(policy.clients, len(policy.clients))}"
    if kind.to != RECEIVERS:
        return kind.to
    to = listing(policy.receivers, len(policy.receivers)) if policy.receivers else "any other party"
    return f"{to} ({'; '.join(limits_on_rows(terms))})"


def limits_on_rows(terms: Terms) -> list[str]:
    policy = terms.policy
    limits = [f"at most {terms.run.budget:,} records from all the parties together, unless the scheduler raises that"]
    if policy.max_rows is not None:
        limits.append(f"at most {policy.max_rows:,} of its own over all runs")
    if policy.never_classes:
        limits.append(f"none of class {listing(policy.never_classes)}")
    if policy.consent_column:
        limits.append(f"only with consent in the column {policy.consent_column!r}")
    if policy.review:
        limits.append("each after review")
    return limits


def guarantee(parties: Iterable[tuple[float, float]]) -> str:
    """In words, from each party's epsilon and delta."""
    epsilons, deltas = map(set, zip(*parties, strict=True))
    most = "at most " if len(epsilons) > 1 or len(deltas) > 1 else ""
    return (
        f"This run is differentially private for each row of a party's file, with {most}epsilon {max(epsilons):g} "
        f"and delta {max(deltas):g}."
    )


def guarantee_of(parties: Iterable[Terms]) -> str:
    """The guarantee of a run under these settings, or nothing if it is not private."""
    spent = [terms.run.privacy_for(terms.policy) for terms in parties if terms.run.private]
    return guarantee(spent) if spent else ""


def by_concern(kinds: Iterable[Disclosure]) -> dict[Concern, list[Disclosure]]:
    """The gravest first."""
    kinds = list(kinds)
    found = {concern: [kind for kind in kinds if kind.concern is concern] for concern in Concern}
    return {concern: own for concern, own in found.items() if own}


@dataclass(frozen=True)
class Risk:
    """One concern, as it stands under one party's terms."""

    concern: Concern
    level: str
    by_recipient: tuple[tuple[str, str], ...]  # who gets what
    remedy: str


def risks(terms: Terms) -> list[Risk]:
    found = []
    for concern, kinds in by_concern(allowed(terms)).items():
        given: dict[str, list[str]] = {}
        for kind in kinds:
            given.setdefault(recipients(kind, terms), []).append(kind.in_plain_words(terms))
        by_recipient = tuple((to, "; ".join(phrases)) for to, phrases in given.items())
        found.append(Risk(concern, concern.level(terms), by_recipient, concern.remedy(terms)))
    return found


def in_one_line(parties: Sequence[Terms]) -> str:
    concerns = by_concern(kind for terms in parties for kind in allowed(terms))
    names = "; ".join(concern.value.title.lower() for concern in concerns if concern is not Concern.RUNNING)
    return f"{guarantee_of(parties)} May leave a party: {names}. --check says what each is, and who gets it.".lstrip()
