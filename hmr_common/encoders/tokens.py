"""Texts as the tokens that an encoder reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hmr_common.encoders.legibility import Piece, is_illegible
from hmr_common.encoders.recipes import MASK, TOKEN_TYPES, TOKENS, TextRecipe
from hmr_common.extras import require
from hmr_common.rows import Array

# Ordinary text has about four characters a token. Leaving the rest unread bounds the time that one text takes.
_MOST_CHARACTERS_A_TOKEN = 64
_CHARACTERS_JUDGED = 500  # a few sentences show a text's script
# SentencePiece's tokens for what it does not know, which its tokenizers do not name, and for the start of a word.
_UNKNOWN, _WORD_START = "<unk>", "\u2581"


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    cut: bool


class Tokenizer:
    def __init__(self, content: bytes, recipe: TextRecipe) -> None:
        require("encoders", "an encoder", "tokenizers")
        import tokenizers

        self._recipe = recipe
        self._tokenizer = tokenizers.Tokenizer.from_buffer(content)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        unknown = getattr(self._tokenizer.model, "unk_token", None) or _UNKNOWN
        self._unknown_id = self._tokenizer.token_to_id(unknown)

    def read(self, text: str) -> Tokens:
        """A text that is too long keeps its start."""
        recipe = self._recipe
        start = text[: recipe.max_length * _MOST_CHARACTERS_A_TOKEN]
        encoding = self._tokenizer.encode(recipe.prompt + start, add_special_tokens=False)
        room = recipe.max_length - self._tokenizer.num_special_tokens_to_add(False)
        cut = len(start) < len(text) or len(encoding) > room
        encoding.truncate(max(room, 1))
        encoding = self._tokenizer.post_process(encoding)
        return Tokens(encoding.ids, encoding.type_ids, cut)

    def cannot_read(self, text: str) -> bool:
        """Whether the text is in a script that this tokenizer has no words for. No text makes it raise an error."""
        start = text[:_CHARACTERS_JUDGED].encode(errors="replace").decode()  # half of a surrogate pair has no UTF-8
        try:
            encoding = self._tokenizer.encode(start, add_special_tokens=False)
        except Exception:  # all that tokenizers raises, for an unknown letter where it has no token for one
            return True
        tokens = zip(encoding.tokens, encoding.ids, encoding.offsets, strict=True)
        pieces = [Piece(*span, number != self._unknown_id) for token, number, span in tokens if token != _WORD_START]
        return is_illegible(start, pieces)

    def inputs(self, batch: Sequence[Tokens]) -> dict[str, Array]:
        shape = (len(batch), max(1, *(len(tokens.ids) for tokens in batch)))
        ids = np.full(shape, self._recipe.pad_id, np.int64)
        mask, types = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for row, tokens in enumerate(batch):
            length = len(tokens.ids)
            ids[row, :length], types[row, :length], mask[row, :length] = tokens.ids, tokens.types, 1
        return {TOKENS: ids, MASK: mask, TOKEN_TYPES: types}


def batches(texts: Sequence[Tokens], most_tokens: int) -> Iterator[list[int]]:
    """The places of texts of like length, so that little of a batch is padding."""
    batch: list[int] = []
    for place in sorted(range(len(texts)), key=lambda place: len(texts[place].ids)):
        if batch and (len(batch) + 1) * len(texts[place].ids) > most_tokens:
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
