"""The note on a column of prose that the encoder cannot read."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from hmr_common.errors import HmrError
from hmr_common.rows import Array

if TYPE_CHECKING:
    from hmr_common.encoders.embedder import Embedder

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A few messages from abroad are normal in any column. One text in five is a loss that shows in the accuracy.
_SHARE_THAT_MATTERS = 0.2


class UnreadableTexts:
    """Counts them by column, over the batches of one file."""

    def __init__(self, embedder: "Embedder") -> None:
        self._embedder = embedder
        self._texts: Counter[str] = Counter()
        self._unreadable: dict[str, float] = {}

    def add(self, columns: Mapping[str, Array]) -> None:
        """It never stops its caller: an encoder that does not load is reported where the rows are embedded."""
        for name, cells in columns.items():
            texts = [text for text in cells if text.strip()]
            self._texts[name] += len(texts)
            with suppress(HmrError):
                estimate = self._embedder.unreadable_share(texts) * len(texts)
                self._unreadable[name] = self._unreadable.get(name, 0.0) + estimate

    def notes(self, source: object) -> list[str]:
        """One for each column that has too many."""
        shares = {name: count / self._texts[name] for name, count in self._unreadable.items() if count}
        return [
            f"{source}, column {name!r}: the encoder {self._embedder.spec.name} cannot read about {share:.0%} of the "
            f"texts. Most of their letters are unknown to it, or in no word that it knows. {self._remedy()}"
            for name, share in shares.items()
            if share >= _SHARE_THAT_MATTERS
        ]

    def _remedy(self) -> str:
        """A model keeps its encoder, so the remedy is a new run even when the note comes from predicting."""
        # A copy in a folder goes by the folder's name, which has no owner.
        if self._embedder.spec.name in (MULTILINGUAL, MULTILINGUAL.partition("/")[2]):
            return "Start a new run with another --encoder at every party, one that was trained on their language"
        return f"Start a new run with --encoder {MULTILINGUAL} at every party"
