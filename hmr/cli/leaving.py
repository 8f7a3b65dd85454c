"""What may leave the parties, and what did, as it is shown in a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from hmr.cli.console import say
from hmr_common.protocol.disclosures.catalogue import Disclosure, described
from hmr_common.protocol.disclosures.concerns import Concern
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.disclosures.wording import Risk, guarantee_of, risks

Line = tuple[str, Disclosure]  # who gets it, and what it is


def _show_lines(lines: Iterable[Line]) -> None:
    by_recipient: dict[str, list[Disclosure]] = {}
    for to, kind in lines:
        by_recipient.setdefault(to, []).append(kind)
    for to, kinds in by_recipient.items():
        say(f"  To {to}:")
        for kind in kinds:
            say(f"    - {kind.name}: {kind.what}")


def show(heading: str, parties: Mapping[str, Sequence[Line]]) -> None:
    """Each line once, under the parties that it is true of. `heading` has {} for their names."""
    owners: dict[tuple[str, str], list[str]] = {}
    for name, lines in parties.items():
        for to, kind in lines:
            owners.setdefault((to, kind.key), []).append(name)
    groups: dict[tuple[str, ...], list[Line]] = {}
    for (to, key), names in owners.items():
        groups.setdefault(tuple(names), []).append((to, described([key])[0]))
    for group in sorted(groups, key=len, reverse=True):
        who = "each party" if len(group) == len(parties) > 1 else ", ".join(group)
        say("\n" + heading.format(who))
        _show_lines(groups[group])


def show_allowed(parties: Sequence[Terms], settings: str = "these settings") -> None:
    """Each line once, under the parties that it is true of, and the gravest first."""
    owners: dict[Risk, list[str]] = {}
    for terms in parties:
        for risk in risks(terms):
            owners.setdefault(risk, []).append(terms.party.name)
    say(f"\nUnder {settings}, a run lets this leave, with the gravest risk first.")
    for risk in sorted(owners, key=lambda risk: list(Concern).index(risk.concern)):
        who = "each party" if len(owners[risk]) == len(parties) > 1 else ", ".join(owners[risk])
        say(f"\n{risk.concern.value.title} ({risk.level} risk), from {who}. {risk.concern.value.danger}".rstrip())
        for to, what in risk.by_recipient:
            say(f"  To {to}: {what}.")
        say(f"  What removes it: {risk.remedy}")
    say(f"\nNo other kind of thing leaves. {guarantee_of(parties)}".rstrip())
