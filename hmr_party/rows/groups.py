"""Values of `group` that name no group, and groups so large that lots alone would hold back the wrong share."""

from dataclasses import dataclass

import numpy as np

from hmr_common.rows import Array, key_of
from hmr_party.rows import holdout

_WORDS = (
    *("unknown", "unk", "not known", "unspecified", "not specified", "undefined", "unassigned", "unidentified"),
    *("not available", "not applicable", "not recorded", "no id", "anonymous", "anon", "blank", "empty", "tbd"),
)
_NINES = ["9" * digits for digits in range(1, 19)]
# The first are placeholders on any row. The second may be real ids, so it takes many rows to tell.
_PLAIN = (*_WORDS, "-1", *(f"-{nines}" for nines in _NINES), *_NINES[4:])
_DOUBTFUL = (*("0" * digits for digits in range(1, 19)), *_NINES[1:4])
_TIMES_THE_LARGEST = 3  # a doubtful code has this many times the rows of any real group,
_FEWEST_OTHERS = 10  # of which there are this many. Among fewer, 0 may well be the largest site.
_LARGE_SHARE = 0.05  # of the rows. Such a group is a site or a batch, which other parties may have too.
_TIMES_THE_MEDIAN = 5
_TOLERANCE = 0.5  # of the share asked for: with 20%, lots may give 10% to 30%


def _by_key(values: tuple[str, ...]) -> dict[int, str]:
    """As `group_keys` hashes them."""
    return {key_of(value.encode()): value for value in values}


def _sizes(groups: Array) -> dict[int, int]:
    keys, sizes = np.unique(groups[groups != 0], return_counts=True)
    return dict(zip(keys.tolist(), sizes.tolist(), strict=True))


@dataclass(frozen=True)
class Grouping:
    """How the values of the column `name` decide a split. What a person should know of that is added to `notes`.

    With `rows_alone`, as under differential privacy, no row has a say in the side of another.
    """

    name: str
    rows_alone: bool
    notes: list[str]

    def without_placeholders(self, groups: Array | None) -> Array:
        """`Dataset.groups`, with 0 for each row whose value only says that its group is not known."""
        assert groups is not None
        sizes, placeholders, doubtful = _sizes(groups), _by_key(_PLAIN), _by_key(_DOUBTFUL)
        real = [size for key, size in sizes.items() if key not in placeholders and key not in doubtful]
        if not self.rows_alone and len(real) >= _FEWEST_OTHERS:
            least = _TIMES_THE_LARGEST * max(real)
            placeholders |= {key: code for key, code in doubtful.items() if sizes.get(key, 0) > least}
        found = [key for key in placeholders if key in sizes]
        for key in found:
            self.notes.append(
                f"--group {self.name!r} is {placeholders[key]!r} in {sizes[key]:,} row(s), or "
                f"{sizes[key] / len(groups):.0%}. That is taken for a placeholder, so each is a group of its own. "
                "If it names a real group, give that group another name"
            )
        named = np.where(np.isin(groups, np.array(found, np.uint64)), np.uint64(0), groups)
        self._note_dominant(named)
        return named

    def _note_dominant(self, groups: Array) -> None:
        """A placeholder can be any value, and then only its owner can tell it from a real group."""
        sizes = sorted(_sizes(groups).values())
        if len(sizes) < 2 or sizes[-1] < 2 * _LARGE_SHARE * len(groups):
            return
        if sizes[-1] > _TIMES_THE_MEDIAN * np.median(sizes[:-1]):
            self.notes.append(
                f"{sizes[-1] / len(groups):.0%} of the rows have one value of --group {self.name!r}, so they stay "
                f"together, on one side. If that value is a placeholder, give --missing '{self.name}=VALUE'"
            )

    def held_back(self, together: Array, share: float, seed: int) -> Array:
        """The rows of the groups that the lots give, or of other whole groups if those are far from that share."""
        lots = holdout.lots(together, seed)
        drawn = np.asarray(lots < share)
        if self.rows_alone or _is_near(drawn, share):
            return drawn
        chosen = _groups_to_fill(together, lots, share)
        moved = np.unique(together[chosen != drawn], return_counts=True)[1]
        if moved.max(initial=0) > _LARGE_SHARE * len(together):
            self.notes.append(
                f"lots would hold back {drawn.mean():.0%} of the rows, so whole groups of {self.name!r} were chosen "
                f"by size too, to come near {share:.0%}. If another party has the same groups, it may train on one "
                "that is held back here"
            )
        return chosen

    def foresee(self, groups: Array, share: float, seed: int) -> None:
        """Add the notes before the rows are read. Those with no group then draw their lots by their place."""
        together = holdout.together(np.arange(len(groups), dtype=np.uint64), self.without_placeholders(groups))
        self.note_share(self.held_back(together, share, seed), share)

    def note_share(self, held: Array, share: float, is_update: bool = False) -> None:
        """Call this with the final split, which a rare class or an earlier run may have had a say in."""
        if _is_near(held, share):
            return
        if not held.any():
            found = "no group is held back, so this party's accuracy is not measured"
        else:
            found = f"{held.mean():.0%} of the rows are held back, where {share:.0%} was asked for"
        if is_update:
            why = "an update moves no row across the split. --new-run makes a new one"
        else:
            why = (
                f"the rows of one value of --group {self.name!r} stay on one side. Name a column with smaller groups, "
                "or measure on other rows with --test"
            )
        self.notes.append(f"{found}: {why}")


def _is_near(held: Array, share: float) -> bool:
    return bool(abs(held.sum() - share * len(held)) <= _TOLERANCE * share * len(held))


def _groups_to_fill(together: Array, lots: Array, share: float) -> Array:
    """Groups are taken in the order of their lots, each if it brings the total nearer to the share.

    Those that would be most of the held-back rows come last, since a figure from one group says little.
    """
    _, first, group, sizes = np.unique(together, return_index=True, return_inverse=True, return_counts=True)
    taken, room = np.zeros(len(sizes), bool), share * len(together)
    for number in np.lexsort((lots[first], sizes > room / 2)):
        if sizes[number] < 2 * room:
            taken[number] = True
            room -= sizes[number]
    return np.asarray(taken[group])
