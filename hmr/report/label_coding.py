"""Whether a poor result looks like the same outcomes under different labels, such as 0/1 here and 1/2 there.

Label sets that differ are the normal case, and a combined model is often somewhat under a party's own, which has fewer
answers to choose from. So neither is a sign by itself. The sign is that two parties' labels compete for the same cases.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import combinations

from hmr.predict.metrics import clearly_above
from hmr.report.records import PartyResult, RunResult
from hmr_common.data.cells.booleans import TRUTH
from hmr_common.errors import listing
from hmr_common.names import label_number, sorted_labels
from hmr_common.protocol.strategies import STRATEGIES

_LEAST_OF_EXPECTED_LOSS = 0.75  # the rest allows for noise, and for cases that only one of the two parties has
_LEAST_UNSHARED = 0.5  # fewer recoded labels cost no more than parties with an unlike mix of classes often lose
_LEAST_STRAY_SHARE = 0.2  # two codings that tie get half the rows each; this allows for an uneven contest
_EXAMPLES_A_CLASS = 5  # by then, examples have begun to part classes that truly differ


def _loss(party: PartyResult) -> float:
    """The share of its own model's accuracy that the combined model loses on the party's cases."""
    if not (party.own and party.final):
        return party.harm or 0.0  # a small party gives only that, roughly, and only if it is clear
    own, final = party.own.accuracy, party.final.accuracy
    return 1 - final / own if own > final else 0.0


def _is_harmed(party: PartyResult) -> bool:
    return clearly_above(party.own, party.final) if party.own and party.final else _loss(party) > 0


def _style(labels: Collection[str]) -> str:
    if all(label_number(label) is not None for label in labels):
        return "numbers"
    return "yes and no" if all(label.lower() in TRUTH for label in labels) else "names"


def _may_be_the_same(ours: set[str], theirs: set[str]) -> bool:
    """Disjoint classes are the usual case. Two codings are as many, and are not both names or both numbers."""
    if ours.isdisjoint(theirs):
        return len(ours) == len(theirs) and {_style(ours), _style(theirs)} not in ({"names"}, {"numbers"})
    return ours != theirs


def _are_linked(ours: set[str], theirs: set[str], label_sets: Collection[Collection[str]]) -> bool:
    """Whether a chain of parties leads from our labels to theirs. A party has one coding, so a chain has too.

    The labels that both sides have are no links, since 1 belongs to 0/1 and to 1/2 alike.
    """
    links = [set(labels) - (ours & theirs) for labels in label_sets]
    reached = ours - theirs
    while further := [labels for labels in links if labels & reached and labels - reached]:
        reached = reached.union(*further)
    return not reached.isdisjoint(theirs)


def _compete(one: PartyResult, other: PartyResult) -> bool:
    """Whether two parties lose about as much as they would if their unshared labels named the same cases.

    The combined model gives a case one label, so it is wrong for one of the two wherever their codes differ. Their
    losses then add up to the share of the cases that are coded differently, whichever party wins.
    """
    ours, theirs = set(one.classes), set(other.classes)
    unshared = len(ours - theirs) / len(ours)
    # Where the sets cannot be matched label for label, or mostly agree, the sign is a whole loss, as 0-4 and 1-5 give.
    expected = unshared if len(ours) == len(theirs) and unshared >= _LEAST_UNSHARED else 1.0
    return _loss(one) + _loss(other) >= _LEAST_OF_EXPECTED_LOSS * expected


def _strays_from_the_test_labels(result: RunResult) -> bool:
    """A test file has one coding, so it measures only that side. The other shows as answers that the file never has."""
    if result.measured_on != "test" or not result.final:
        return False
    in_file = {cell.label for cell in result.confusion}
    strays = sum(cell.rows for cell in result.confusion if cell.predicted not in in_file)
    return strays >= _LEAST_STRAY_SHARE * result.final.rows


def _had_its_chance(result: RunResult) -> bool:
    """Without gates, classes that truly differ compete too, until examples part them. They cannot part two codings."""
    if not STRATEGIES[result.strategy].retrains:
        return True
    enough_sent = result.examples_sent >= _EXAMPLES_A_CLASS * len(result.labels)
    before, after = result.initial, result.final
    return enough_sent and not (before and after and clearly_above(after, before))


def is_suspect(result: RunResult) -> bool:
    """Whether the label sets differ, and the combined model is as far under the parties' own as two codings put it."""
    # A model of one class is always right on its own rows, which is no standard to hold another to.
    measured = [p for p in result.parties if len(p.classes) > 1]
    harmed = {party.name for party in measured if _is_harmed(party)}
    holders = _holders(result)
    if not harmed or len(holders) < 2 or not _had_its_chance(result):
        return False
    pairs = [
        (one, other)
        for one, other in combinations(measured, 2)
        if harmed & {one.name, other.name} and _may_be_the_same(set(one.classes), set(other.classes))
    ]
    pairs = [(one, other) for one, other in pairs if not _are_linked(set(one.classes), set(other.classes), holders)]
    return any(_compete(*pair) for pair in pairs) or (bool(pairs) and _strays_from_the_test_labels(result))


def _holders(result: RunResult) -> dict[tuple[str, ...], list[str]]:
    """The names of the parties that have each set of labels."""
    holders = defaultdict(list)
    for party in result.parties:
        if party.classes:
            holders[tuple(sorted_labels(party.classes))].append(party.name)
    return holders


def warning(result: RunResult) -> str:
    """Empty unless the labels may be coded differently."""
    if not is_suspect(result):
        return ""
    worst = max(result.parties, key=_loss)
    each = "; ".join(f"{listing(labels)} at {listing(names)}" for labels, names in _holders(result).items())
    return (
        f"The parties' labels may be coded differently. They are {each}. On the cases of {worst.name!r}, model.hmr "
        f"loses about {_loss(worst):.0%} of the accuracy of that party's own model. "
        "If two labels mean the same, map one to the other with a party's setting `labels`, or with --relabel OLD=NEW, "
        "and start a new run. Under `hmr run`, that flag applies to every party's file. "
        "If the labels are right, the classes overlap, and a party should use its site.hmr."
    )
