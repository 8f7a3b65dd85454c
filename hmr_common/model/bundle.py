"""model.hmr: a zip of the schema and each party's published parts. It holds no pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from hmr_common import limits
from hmr_common.errors import InputError, Refused, listing
from hmr_common.formats import Format, Stored
from hmr_common.graphs.runtime import Parts
from hmr_common.model.columns import ColumnFacts, categories_in
from hmr_common.model.parts import Manifest, Published
from hmr_common.protocol.fields import Digest, Short
from hmr_common.records import digest
from hmr_common.scales import Scales
from hmr_common.schema import Schema
from hmr_common.storage import files
from hmr_common.storage.archives import check_members

if TYPE_CHECKING:
    from hmr_common.protocol.messages import Version

INDEX = "model.json"
MODEL_FILE = "model.hmr"
_SAMPLE_BYTES = 1 << 16
FileName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_.]{0,40}$")]


class Index(Stored):
    """Its digest is the model's, and is worked out from its fields. So the way that it is written must not change."""

    FORMAT = Format(2)
    OMITS_DEFAULTS = True

    schema_digest: Digest
    manifests: tuple[Digest, ...] = Field(min_length=1, max_length=limits.PARTIES)
    lacking: tuple[Short, ...] = ()
    stale: tuple[Short, ...] = ()
    version: int = Field(default=1, ge=1)
    encoder_files: dict[FileName, Digest] = Field(default_factory=dict)

    def _format_number(self) -> int:
        is_whole_first_version = not (self.lacking or self.stale or self.encoder_files) and self.version == 1
        return 1 if is_whole_first_version else 2


def _compression_for(content: bytes) -> int:
    """A network's weights shrink by under a tenth, and are the slowest to try. So a sixteenth is tried first."""
    sample = memoryview(content)[len(content) // 2 :][: min(len(content) // 16, _SAMPLE_BYTES)]
    is_dense = len(sample) > 1000 and len(zlib.compress(sample, 1)) > 0.85 * len(sample)
    return zipfile.ZIP_STORED if is_dense else zipfile.ZIP_DEFLATED


def shortfall(lacking: Sequence[str], stale: Sequence[str]) -> str:
    """In words, how a model differs from the run's final one. Empty if it does not."""
    faults = [f"lacks the model of {listing(lacking)}"] if lacking else []
    faults += [f"does not hold the final version of the model of {listing(stale)}"] if stale else []
    if not faults:
        return ""
    return (
        f"This model is not whole: it {', and '.join(faults)}. "
        "Take the model.hmr of a party that gave no such warning, or continue the run with a larger --budget."
    )


def check_manifest(manifest: Manifest, schema: Schema) -> Manifest:
    if manifest.schema_digest != schema.digest:
        raise Refused("the model was made for another schema")
    if len(set(manifest.classes)) != len(manifest.classes) or not set(manifest.classes) <= set(schema.classes):
        raise Refused("the model's classes are not among the agreed ones")
    if not {len(manifest.embedding_names), len(manifest.embedding_spread)} <= {0, manifest.embedding_width}:
        raise Refused("the description of the model's embedding does not match its width")
    if not {len(manifest.class_weights), len(manifest.offsets)} <= {0, len(manifest.classes)}:
        raise Refused("the model's class weights or offsets do not match its classes")
    return manifest


class _StoredParts:
    """The parts in a model file. One is unpacked only when something names it."""

    def __init__(self, archive: zipfile.ZipFile, file_bytes: int) -> None:
        check_members(archive, file_bytes)
        most = min(max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * file_bytes), 16 * limits.PART_BYTES)
        if sum(member.file_size for member in archive.infolist()) > most:
            raise Refused(f"it unpacks to more than the limit for a file of its size, {most // limits.MB:,} MB")
        self._archive = archive
        self.taken: dict[str, bytes] = {}

    def entry(self, name: str, most_bytes: int) -> bytes:
        member = self._archive.getinfo(name)
        if member.file_size > most_bytes:
            raise Refused("a part unpacks to more than the limit")
        with self._archive.open(member) as file:
            return file.read(member.file_size)  # with no size, it would unpack everything before it cut it short

    def __getitem__(self, part: str) -> bytes:
        if part not in self.taken:
            if digest(content := self.entry(f"parts/{part}", limits.PART_BYTES)) != part:
                raise KeyError(part)
            self.taken[part] = content
        return self.taken[part]


@dataclass(frozen=True)
class Bundle:
    """A combined model. Every manifest in it is for its schema, and every part that they name is there."""

    schema: Schema
    models: Sequence[Published]
    parts: Parts
    lacking: tuple[str, ...] = ()  # parties of the run that have no model here
    stale: tuple[str, ...] = ()  # parties whose model here is not their final one
    encoder_files: Mapping[str, bytes] = field(default_factory=dict)  # where the file holds its encoder
    version: int = 1  # rises with each model that the same members make

    @staticmethod
    def of_one_base(schema: Schema, base: bytes, scales: Scales | None = None, **fields: Any) -> "Bundle":
        """Make a model of one party with no gate. `fields` are those of its manifest."""
        parts = {digest(base): base}
        facts = ColumnFacts.of(scales, [categories_in(digest(base), parts, schema)])
        manifest = Manifest(schema_digest=schema.digest, base=digest(base), columns=facts.digest, **fields)
        return Bundle(schema, [Published(manifest)], parts | {facts.digest: facts.to_bytes()})

    def compared_with(self, final: Sequence["Version"]) -> "Bundle":
        """The same, marked with how it differs from the versions that the run ended with."""
        held = {model.manifest.party: model.manifest.digest for model in self.models}
        lacking = tuple(version.party for version in final if version.party not in held)
        stale = tuple(each.party for each in final if each.party in held and held[each.party] != each.manifest)
        return replace(self, lacking=lacking, stale=stale)

    @property
    def shortfall(self) -> str:
        return shortfall(self.lacking, self.stale)

    @property
    def bases(self) -> list[str]:
        """The digests of all the graphs that it runs."""
        return list(dict.fromkeys(base for model in self.models for base in model.bases))

    @property
    def column_facts(self) -> list[ColumnFacts]:
        return [model.column_facts(self.schema, self.parts) for model in self.models]

    @property
    def categories(self) -> list[set[str]]:
        """For each text column, the spellings that any party's model looks for."""
        columns = zip(*(facts.categories for facts in self.column_facts), strict=True)
        return [set[str]().union(*column) for column in columns]

    @property
    def digest(self) -> str:
        """It covers all that decides an answer. Every party's copy has the same, with or without the encoder."""
        return self._index().digest

    def _index(self) -> Index:
        manifests = tuple(model.manifest.digest for model in self.models)
        index = Index(schema_digest=self.schema.digest, manifests=manifests, lacking=self.lacking, stale=self.stale)
        return index.but(version=self.version)

    def to_bytes(self) -> bytes:
        index = self._index().but(encoder_files={name: digest(content) for name, content in self.encoder_files.items()})
        documents = [self.schema, *(model.manifest for model in self.models)]
        needed = {part for model in self.models for part in model.scoring_parts}
        entries = chain(  # one part at a time, since all of them together are several times the size of the file
            [(INDEX, index.to_bytes()), *((f"parts/{each.digest}", each.to_bytes()) for each in documents)],
            ((f"parts/{part}", self.parts[part]) for part in sorted(needed)),
            {f"parts/{part}": self.encoder_files[name] for name, part in index.encoder_files.items()}.items(),
        )
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, content in entries:
                # The default date is fixed, so the same model is always the same bytes.
                archive.writestr(zipfile.ZipInfo(name), content, _compression_for(content), compresslevel=1)
        return file.getvalue()

    def save(self, path: Path) -> None:
        if any(len(content) > limits.PART_BYTES for content in self.encoder_files.values()):
            raise InputError(
                f"the encoder is over {limits.PART_BYTES // limits.MB} MB, too large for a model file. "
                "Copy its folder beside the model, and give that to --encoder"
            )
        files.write(path, self.to_bytes())

    @staticmethod
    def load(path: Path) -> "Bundle":
        path = path / MODEL_FILE if path.is_dir() else path
        try:
            return Bundle.from_bytes(files.read(path), path)
        except MemoryError:
            raise InputError(f"there is not enough memory to open {path}; free some, or use a larger machine") from None

    @staticmethod
    def from_bytes(content: bytes, source: object) -> "Bundle":
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                stored = _StoredParts(archive, len(content))
                index = Index.from_bytes(stored.entry(INDEX, limits.MANIFEST_BYTES), source)
                bundle = Bundle.of(index, stored, source)
                if len(archive.infolist()) > len(stored.taken) + 1:
                    raise Refused("it holds parts that no model uses")
            return replace(bundle, parts=stored.taken)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
            raise InputError(f"{source} is not a model.hmr file, or is cut short") from None
        except KeyError:
            raise InputError(f"{source} is damaged: a part is missing or does not match its digest") from None
        except Refused as refusal:
            raise InputError(f"{source} is damaged: {refusal}") from None

    @staticmethod
    def of(index: Index, parts: Parts, source: object) -> "Bundle":
        schema = Schema.from_bytes(parts[index.schema_digest], source)
        manifests = [check_manifest(Manifest.from_bytes(parts[each], source), schema) for each in index.manifests]
        models = [Published.load(manifest, parts) for manifest in manifests]
        for model in models:
            for part in model.scoring_parts:
                parts[part]  # fails if it is missing
            if model.manifest.columns:
                model.column_facts(schema, parts)  # fails if they do not fit
            if model.joint and model.joint.classes[-1] >= len(schema.classes):
                raise Refused("the joint model's classes are not among the agreed ones")
        held = {name: parts[part] for name, part in index.encoder_files.items()}
        return Bundle(schema, models, parts, index.lacking, index.stale, held, index.version)
