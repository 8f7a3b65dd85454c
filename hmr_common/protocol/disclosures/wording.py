"""What may leave, to whom and under which guarantee, in words."""

from collections.abc import Iterable, Sequence

from hmr_common.errors import listing
from hmr_common.protocol.disclosures.catalogue import CLIENTS, RECEIVERS, Disclosure, allowed, described
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.strategies import PRIVATE, STRATEGIES


def conditions(kind: Disclosure) -> str:
    """When it may leave: in which runs, and under which settings. The threat model's table gives this."""
    strategies = [f"`{name}`" for name, outline in STRATEGIES.items() if kind.key in outline.discloses]
    if len(strategies) == len(STRATEGIES):
        runs = "any run" if kind.key in PRIVATE.discloses else "an ordinary run"
    else:
        runs = " or ".join([*strategies, *(["a private run"] if kind.key in PRIVATE.discloses else [])])
    return f"{runs}, with {kind.when}" if kind.when else runs


def recipients(kind: Disclosure, terms: Terms) -> str:
    """Who may get it under these settings, with the limits that the settings put on rows."""
    policy = terms.policy
    if kind.to == CLIENTS:
        return f"the clients {listing(policy.clients, len(policy.clients))}"
    if kind.to != RECEIVERS:
        return kind.to
    limits = [f"at most {terms.run.budget:,} examples from all the parties together"]
    if policy.max_rows is not None:
        limits.append(f"at most {policy.max_rows:,} of its rows over all runs")
    if policy.never_classes:
        limits.append(f"none of class {listing(policy.never_classes)}")
    if policy.consent_column:
        limits.append("only with consent")
    if policy.review:
        limits.append("each after review")
    to = listing(policy.receivers, len(policy.receivers)) if policy.receivers else "any other party"
    return f"{to} ({'; '.join(limits)})"


def guarantee(parties: Iterable[tuple[float, float]]) -> str:
    """In words, from each party's epsilon and delta."""
    epsilons, deltas = map(set, zip(*parties, strict=True))
    most = "at most " if len(epsilons) > 1 or len(deltas) > 1 else ""
    return (
        f"This run is differentially private for each row of a party's file, with {most}epsilon {max(epsilons):g} "
        f"and delta {max(deltas):g}."
    )


def promise(parties: Iterable[Terms]) -> str:
    """The guarantee of a run under these settings, or nothing if it is not private."""
    spent = [terms.run.privacy_for(terms.policy) for terms in parties if terms.run.private]
    return guarantee(spent) if spent else ""


def in_one_line(parties: Sequence[Terms]) -> str:
    kinds = described(kind.key for terms in parties for kind in allowed(terms))
    names = "; ".join(kind.name for kind in kinds)
    return f"{promise(parties)} May leave a party: {names}. --check says what each is, and who gets it.".lstrip()
