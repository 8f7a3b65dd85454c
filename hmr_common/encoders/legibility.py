"""Whether an encoder can read a text, judged by how its tokenizer splits the text.

A tokenizer fails on a script that it has no words for in one of two ways. It gives the unknown token, as the English
one does for Chinese and Thai. Or it spells the words out, as that one does for Russian, Arabic, Hindi and Korean.
Letters are counted rather than tokens: one unknown token can stand for a whole Thai sentence, and an emoji is no word.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

# A tokenizer that knows a script still spells out its rare words and its endings, but not most of a text.
_MOST_LETTERS_LOST = 0.5


class Piece(NamedTuple):
    """The part of a text that one token stands for."""

    start: int
    end: int
    known: bool


def _is_spelt_out(letter: str, tokens: int) -> bool:
    """For a letter that has this many tokens to itself."""
    if letter.isascii():  # codes and abbreviations, which any encoder reads this way
        return False
    name = unicodedata.name(letter, "")
    deserves_a_token = "IDEOGRAPH" in name or "SYLLABLE" in name
    return tokens > 1 or not deserves_a_token


def is_illegible(text: str, pieces: Iterable[Piece]) -> bool:
    """Whether most of the text's letters are unknown to the tokenizer, or are spelt out."""
    letters = {place for place, character in enumerate(text) if character.isalpha()}
    lost: set[int] = set()
    own_tokens: Counter[int] = Counter()
    for piece in pieces:
        # Some tokenizers count the space before a word as a part of it.
        covered = enumerate(text[piece.start : piece.end], piece.start)
        places = [place for place, character in covered if not character.isspace()]
        if not piece.known:
            lost.update(places)
        elif len(places) == 1:
            own_tokens[places[0]] += 1
    lost.update(place for place, tokens in own_tokens.items() if _is_spelt_out(text[place], tokens))
    return len(lost & letters) > _MOST_LETTERS_LOST * len(letters)
