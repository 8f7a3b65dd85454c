"""A party's data as a private run reads it."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from hmr_common.data.embedding import CACHE_FILE, Embedding
from hmr_common.kinds.encoded_data import describe_encoder
from hmr_common.names import code_key, label_key, label_spelling
from hmr_common.rows import Array, Rows
from hmr_common.schema import Profile, Schema
from hmr_common.settings import PartySettings


class Declared(ABC):
    """The profile rests on the settings and the file's header alone, and each row is read without regard to others.

    A row that cannot be used gets the label "". What is noted about the rows stays with the party.
    """

    profile: Profile
    labels: Array
    sources: Array  # each row's line number or file name
    groups: Array | None  # as in `Dataset`

    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        self._settings, self._notes = settings, notes

    @abstractmethod
    def rows(self, schema: Schema, folder: Path) -> tuple[Rows, Array]:
        """All the rows, and a hash of each one's content. `folder` keeps the embeddings."""

    def _begin_profile(self, images: bool, coded: bool = False) -> Profile:
        settings, key = self._settings, code_key if coded else label_key
        return Profile(
            party=settings.name,
            private=True,
            rows=0,
            classes=tuple(dict.fromkeys(map(label_spelling, settings.classes))),
            aliases={key(old): new for old, new in settings.labels.items()},
            coded_labels=coded,
            encoder=describe_encoder(settings, images) if settings.wants_encoder else None,
        )

    def _embedding(self, folder: Path) -> Embedding:
        assert self.profile.encoder
        settings, cache = self._settings, folder / CACHE_FILE
        return Embedding(
            self.profile.encoder, settings.encoder, cache=cache, threads=settings.threads, device=settings.device
        )

    def _note_unused(self) -> None:
        if unused := int(np.sum(self.labels == "")):
            self._notes.append(
                f"{self._settings.data}: left out {unused:,} of {len(self.labels):,} row(s), "
                "which have no label or which the policy keeps home"
            )
