"""What may leave the parties, and what did, as it is shown in a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from hmr.cli.console import say
from hmr_common.protocol.disclosures.catalogue import Disclosure, allowed, described
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.disclosures.wording import promise, recipients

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
    lines = {terms.party.name: [(recipients(kind, terms), kind) for kind in allowed(terms)] for terms in parties}
    show(f"Under {settings}, a run lets this leave {{}}:", lines)
    say(f"Nothing else leaves. {promise(parties)}".rstrip())
