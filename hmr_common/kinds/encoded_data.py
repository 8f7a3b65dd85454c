"""A party's prose or photographs, which become rows through a pretrained encoder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hmr_common.data.dataset import Dataset
from hmr_common.data.embedding import CACHE_FILE, Embedding
from hmr_common.data.images.image_set import Images
from hmr_common.data.unreadable import UnreadableTexts
from hmr_common.errors import InputError
from hmr_common.rows import Array, Rows
from hmr_common.schema import EncoderSpec, Profile, Schema
from hmr_common.settings import PartySettings


def describe_encoder(settings: PartySettings, images: bool) -> EncoderSpec:
    """It rests on the settings alone, and may download the encoder."""
    from hmr_common.encoders.embedder import describe
    from hmr_common.encoders.origins import DEFAULT_FOR_PROSE

    if not images:
        if "prose" not in settings.types.values():
            raise InputError(f"{settings.data}: --encoder needs a column of free text; name it with --type COL=prose")
        return describe(settings.encoder or DEFAULT_FOR_PROSE, "prose")
    if settings.encoder is None:
        raise InputError(f"{settings.data} holds images, which have no column to read as prose; see --encoder")
    return describe(settings.encoder, "images", max(settings.image_size or (0,)))


def note_unreadable_prose(
    columns: Mapping[str, Array], spec: EncoderSpec, settings: PartySettings, notes: list[str]
) -> None:
    """Name each of a party's prose columns that the encoder cannot read. It embeds nothing, and only adds notes."""
    unreadable = UnreadableTexts(Embedding(spec, settings.encoder).embedder)
    unreadable.add(columns)
    notes.extend(unreadable.notes(settings.data))


class Encoded(Dataset):
    """Nothing is embedded until there is a schema. After `keep_in`, the vectors outlast the process."""

    def __init__(self, raw: Dataset, settings: PartySettings, notes: list[str]) -> None:
        self._raw, self._source, self._notes = raw, settings.data, notes
        self.labels, self.sources, self.consent, self.layout = raw.labels, raw.sources, raw.consent, raw.layout
        self.groups, self.times, self.left_out = raw.groups, raw.times, raw.left_out
        spec = describe_encoder(settings, isinstance(raw, Images))
        note_unreadable_prose(raw.prose(), spec, settings, notes)
        self._embedding = Embedding(spec, settings.encoder, threads=settings.threads, device=settings.device)
        self._done: tuple[Schema, Rows, Array] | None = None

    def keep_in(self, folder: Path) -> None:
        self._embedding.cache = folder / CACHE_FILE

    def keep_home(self, sources: Array) -> None:
        self._raw.keep_home(sources)
        self.consent = self._raw.consent

    def profile(self, party: str) -> Profile:
        return self._raw.profile(party).but(encoder=self._embedding.spec)

    def prose(self) -> dict[str, Array]:
        return self._raw.prose()

    def _embedded(self, schema: Schema) -> tuple[Schema, Rows, Array]:
        from hmr_common.kinds.table import TableKind

        if self._done is None or self._done[0] != schema:
            if isinstance(self._raw, Images):
                self._done = schema, *self._raw.embedded(schema, self._embedding)
            else:
                rows = self._raw.rows(schema)
                self._done = schema, self._embedding.of_prose(rows), TableKind(schema).row_keys(rows)
                self._embedding.note_cut_texts(self._source, self._notes)
            self._embedding = replace(self._embedding)  # frees the encoder, which is the largest thing in memory
        return self._done

    def rows(self, schema: Schema) -> Rows:
        return self._embedded(schema)[1]

    def content_keys(self, schema: Schema) -> Array:
        """A vector's last digits depend on the rows that it was embedded beside, so these are of the raw rows."""
        return self._embedded(schema)[2]
