"""model.hmr: a zip of the schema and each party's published parts. It holds no pickle and no summary."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from hmr_common import files, limits
from hmr_common.errors import InputError, Refused
from hmr_common.model.parts import Manifest, Parts, Published
from hmr_common.protocol import Digest
from hmr_common.records import Stored, digest
from hmr_common.schema import Schema

INDEX = "model.json"
MODEL_FILE = "model.hmr"


class Index(Stored):
    schema_digest: Digest
    manifests: tuple[Digest, ...] = Field(min_length=1, max_length=limits.PARTIES)


def check_manifest(manifest: Manifest, schema: Schema) -> Manifest:
    if manifest.schema_digest != schema.digest:
        raise Refused("the model was made for another schema")
    if len(set(manifest.classes)) != len(manifest.classes) or not set(manifest.classes) <= set(schema.classes):
        raise Refused("the model's classes are not among the agreed ones")
    if not {len(manifest.embedding_names), len(manifest.embedding_spread)} <= {0, manifest.embedding_width}:
        raise Refused("the description of the model's embedding does not match its width")
    return manifest


@dataclass(frozen=True)
class Bundle:
    schema: Schema
    models: Sequence[Published]
    parts: Parts

    def save(self, path: Path) -> None:
        index = Index(schema_digest=self.schema.digest, manifests=tuple(m.manifest.digest for m in self.models))
        contents = [self.schema.to_bytes(), *(model.manifest.to_bytes() for model in self.models)]
        needed = {part for model in self.models for part in (*model.bases, model.manifest.head) if part}
        entries = {INDEX: index.to_bytes()} | {f"parts/{digest(content)}": content for content in contents}
        entries |= {f"parts/{part}": self.parts[part] for part in sorted(needed)}
        with files.replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for name, content in entries.items():
                # The default date is fixed, so the same model is always the same bytes.
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)

    @staticmethod
    def load(path: Path) -> "Bundle":
        path = path / MODEL_FILE if path.is_dir() else path
        try:
            with zipfile.ZipFile(io.BytesIO(files.read(path))) as archive:
                sizes = [member.file_size for member in archive.infolist()]
                if max(sizes, default=0) > limits.PART_BYTES or sum(sizes) > 16 * limits.PART_BYTES:
                    raise Refused("it unpacks to more than the limit")
                index = Index.from_bytes(archive.read(INDEX), path)
                parts = {digest(content): content for content in map(archive.read, archive.namelist())}
            schema = Schema.from_bytes(parts[index.schema_digest], path)
            manifests = [check_manifest(Manifest.from_bytes(parts[m], path), schema) for m in index.manifests]
            models = [Published.load(manifest, parts) for manifest in manifests]
            if any(base not in parts for model in models for base in model.bases):
                raise KeyError
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
            raise InputError(f"{path} is not a model.hmr file, or is cut short") from None
        except KeyError:
            raise InputError(f"{path} is damaged: a part is missing or does not match its digest") from None
        except Refused as refusal:
            raise InputError(f"{path} is damaged: {refusal}") from None
        return Bundle(schema, models, parts)
