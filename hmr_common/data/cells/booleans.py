"""Columns of true and false, in the spellings that programs and people give them."""

from collections import Counter
from collections.abc import Collection, Sequence

import pyarrow.compute as pc

from hmr_common.data.cells import rules
from hmr_common.data.cells.rules import Arrow
from hmr_common.names import code_key, label_number
from hmr_common.schema import Schema

DIGITS = ("0", "1")
_PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), DIGITS)
TRUTH = {word: truth for pair in _PAIRS for truth, word in enumerate(pair)}
_PAIR_OF = {word: pair for pair in _PAIRS for word in pair}
_MOST_SPELLINGS = 50  # with those of its stray cells
_GLANCE = 1000  # cells


def respelling(booleans: Sequence[str], codes: Sequence[str]) -> dict[str, str]:
    """Map each word for false or true to the column's own, unless it is a code for a missing cell."""
    missing = set(map(code_key, codes))
    return {word: booleans[truth] for word, truth in TRUTH.items() if word not in missing}


def pair_among(categories: Collection[str]) -> tuple[str, ...]:
    """Give the categories' own false and true, if they are one such pair and nothing else."""
    by_key = {code_key(category): category for category in sorted(categories)}
    pair = next((pair for pair in _PAIRS if set(pair) == set(by_key)), ())
    return tuple(by_key[word] for word in pair)


def with_booleans(schema: Schema, known: Sequence[Collection[str]]) -> Schema:
    """A column that is not `typed` does not state its booleans, but its `known` categories show them."""
    pairs = {c.name: pair_among(own) for c, own in zip(schema.texts, known, strict=False) if not c.typed}
    return schema.but(columns=tuple(c.but(booleans=pairs[c.name]) if c.name in pairs else c for c in schema.columns))


def guess_booleans(given: Arrow, codes: Sequence[str]) -> tuple[str, ...]:
    """Give the column's usual spellings of false and true, if it holds nothing else but a few stray words."""
    if len(pc.unique(given[:_GLANCE])) > _MOST_SPELLINGS:
        return ()  # as below, but quicker
    counted = pc.value_counts(given)
    if len(counted) > _MOST_SPELLINGS:
        return ()
    sizes: Counter[str] = Counter()
    spellings = rules.without_missing(counted.field("values"), codes).to_pylist()
    for spelling, size in zip(spellings, counted.field("counts").to_pylist(), strict=True):
        sizes[spelling] += size
    words = sorted((each for each in sizes if each and code_key(each) in TRUTH), key=lambda each: (-sizes[each], each))
    strays = [each for each in sizes if each and each not in words]
    if not words or any(label_number(each) is not None for each in strays):
        return ()
    # Letters of both pairs, such as f and n, are more likely the initials of other words.
    if {("f", "t"), ("n", "y")} <= {_PAIR_OF[code_key(word)] for word in words}:
        return ()
    if sum(sizes[each] for each in strays) > 0.05 * sum(sizes[each] for each in words):
        return ()
    in_its_case = str.upper if words[0].isupper() else str.title if words[0].istitle() else str.lower
    return tuple(map(in_its_case, _PAIR_OF[code_key(words[0])]))
