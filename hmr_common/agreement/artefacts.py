"""Columns that tell which party a row came from, and nothing about its case.

A model that learns such a column scores well on the parties' own rows, and badly on new ones. They are found from
the profiles alone, so every party finds the same ones before any row is sent.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Literal

from pydantic import Field

from hmr_common.errors import listing
from hmr_common.names import code_key, label_key
from hmr_common.records import Record
from hmr_common.schema import ColumnProfile, Profile, columns_by_party, labels_are_codes

# Both are in powers of ten, and lie halfway between the tenths that profiles are rounded to.
_LEAST_GAP = 0.75  # about six times: under the ten of millimetres and centimetres, with room for the sites' own cases
_MOST_MISMATCH = 0.55  # between the moves of size and of spread; a site's mix of classes widens its spread this much
_MOST_CAMPS = 4  # that a warning quotes


class Artefact(Record):
    """A column that is empty at some parties, on another scale or spelt otherwise, or a label that they pad unalike."""

    column: str
    parties: tuple[str, ...]  # the odd ones; both sides, where neither is the majority
    kind: Literal["empty", "scale", "label", "categories"]
    factor: float | None = None  # for "scale": roughly what brings the odd parties' values to those of `others`
    others: tuple[str, ...] = ()  # for "scale": the parties that they were compared with; for "label": its spellings
    declared: bool = False  # the parties list the column under `lacks`, so nobody needs a warning
    spellings: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # for "categories", by party

    def in_words(self) -> str:
        if self.kind == "label":
            return (
                f"The labels {listing(self.others)} at {listing(self.parties)} are read as one class. If they are "
                f"different codes, give --type '{self.column}=text'. If they are not, --relabel one as the other."
            )
        key = json.dumps(self.column, ensure_ascii=False)
        if self.kind == "categories":
            each = "; ".join(f"{party!r} has {listing(own, 4)}" for party, own in self.spellings.items())
            return (
                f"The parties have no category of column {self.column!r} in common, or few: {each}. So it tells which "
                "party a row came from, and the reported accuracy may not hold for new rows. If only the spelling "
                f'differs, give a party the setting recode = {{ {key} = {{ OLD = "NEW" }} }}. If the difference is '
                f"real, recode = {{ {key} = {{}} }} says so. Or leave the column out with --ignore."
            )
        if self.factor is None:
            return (
                f"Column {self.column!r} is empty or almost empty at {listing(self.parties)}, so it tells which party "
                "a row came from. Gates ignore it. Leave it out with --ignore, or list it under `lacks` to accept this."
            )
        odd = listing(party for party in self.parties if party not in self.others)
        times = _rough(max(self.factor, 1 / self.factor))
        return (
            f"Column {self.column!r} is about {times:,.0f} times {'smaller' if self.factor > 1 else 'larger'} at {odd} "
            f"than at {listing(self.others)}, so the reported accuracy may not hold for new rows. If the units "
            f"differ, give {odd} the setting scale = {{ {key} = {self.factor:g} }}, with the exact factor. "
            "If they do not, give it a factor of 1. Or leave the column out with --ignore."
        )


def warnings_about(artefacts: Sequence[Artefact]) -> list[str]:
    return [artefact.in_words() for artefact in artefacts if not artefact.declared]


def find_artefacts(profiles: Sequence[Profile]) -> tuple[Artefact, ...]:
    """In the order of the schema's columns. A profile that states no sizes is left out of the comparison of scales."""
    found: list[Artefact] = []
    for by_party in columns_by_party(profiles):
        if all(column.type != "withheld" for column in by_party.values()):
            name = next(iter(by_party.values())).name
            found += [*_empty(name, by_party), *_other_scales(name, by_party), *_other_spellings(name, by_party)]
    return (*found, *_merged_labels(profiles))


def _merged_labels(profiles: Sequence[Profile]) -> Iterator[Artefact]:
    """The first class whose number the parties write differently, as in `0117` and `117`."""
    holders: dict[str, dict[str, str]] = {}
    for profile in profiles:
        for label in profile.classes:
            holders.setdefault(label_key(label), {})[profile.party] = code_key(label).replace(",", ".")
    merged = [by_party for by_party in holders.values() if len(set(by_party.values())) > 1]
    if merged and profiles[0].columns and not labels_are_codes(profiles):
        spellings = tuple(dict.fromkeys(merged[0].values()))
        yield Artefact(column=profiles[0].label, parties=tuple(merged[0]), kind="label", others=spellings)


def _empty(name: str, by_party: Mapping[str, ColumnProfile]) -> Iterator[Artefact]:
    without = [party for party, column in by_party.items() if column.type == "empty" or column.scarce]
    if len(without) == len(by_party):
        return
    for declared in (False, True):
        if parties := tuple(party for party in without if by_party[party].vouched == declared):
            yield Artefact(column=name, parties=parties, kind="empty", declared=declared)


def _other_spellings(name: str, by_party: Mapping[str, ColumnProfile]) -> Iterator[Artefact]:
    """Two parties are linked if they share half of the shorter list of categories. So "unknown" alone is no link."""
    if all(column.booleans or column.type == "empty" for column in by_party.values()):
        return  # their spellings are read alike
    common = {party: set(column.common) for party, column in by_party.items() if column.common}
    camps: list[list[str]] = []
    for party, own in common.items():
        linked = [
            camp
            for camp in camps
            if any(2 * len(own & common[other]) >= min(len(own), len(common[other])) for other in camp)
        ]
        camps = [camp for camp in camps if camp not in linked] + [[*itertools.chain(*linked), party]]
    if len(camps) < 2 or any(by_party[party].vouched for party in common):
        return
    usual = max(camps, key=len)
    is_majority = sum(len(camp) == len(usual) for camp in camps) == 1
    yield Artefact(
        column=name,
        parties=tuple(party for party in common if not (is_majority and party in usual)),
        kind="categories",
        spellings={camp[0]: by_party[camp[0]].common for camp in camps[:_MOST_CAMPS]},
    )


def _other_scales(name: str, by_party: Mapping[str, ColumnProfile]) -> Iterator[Artefact]:
    sizes = {party: column.log_size for party, column in by_party.items() if column.log_size is not None}
    spreads = {party: column.log_spread for party, column in by_party.items() if column.log_spread is not None}
    groups = _groups({party: size for party, size in sizes.items() if party in spreads})
    usual = max(groups, key=len, default=[])
    # The more the usual parties differ among themselves, the further off another must be to stand out.
    variety = sizes[usual[-1]] - sizes[usual[0]] if usual else 0.0
    for group in (group for group in groups if group is not usual):
        odd = [party for party in group if not by_party[party].vouched]
        tied = len(group) == len(usual)
        if not odd or (tied and all(by_party[party].vouched for party in usual)):
            continue
        gap = min(abs(sizes[one] - sizes[other]) for one in odd for other in usual)
        size_moved, spread_moved = (
            median(logs[party] for party in usual) - median(logs[party] for party in odd) for logs in (sizes, spreads)
        )
        # A change of units moves size and spread alike, which a real difference between cases seldom does.
        if gap > _LEAST_GAP + variety and abs(size_moved - spread_moved) < _MOST_MISMATCH:
            yield Artefact(
                column=name,
                parties=tuple(party for party in by_party if party in odd or (tied and party in usual)),
                kind="scale",
                factor=_rough(10**size_moved),
                others=tuple(party for party in by_party if party in usual),
            )


def _groups(sizes: Mapping[str, float]) -> list[list[str]]:
    """The parties from the smallest size to the largest, cut wherever there is a gap."""
    groups: list[list[str]] = []
    for party in sorted(sizes, key=lambda party: sizes[party]):
        if not groups or sizes[party] - sizes[groups[-1][-1]] > _LEAST_GAP:
            groups.append([])
        groups[-1].append(party)
    return groups


def _rough(number: float) -> float:
    return float(f"{number:.2g}")
