"""A published model is content-addressed parts: a manifest, a base, and perhaps a head and a summary."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np
import safetensors.numpy
from pydantic import Field

from hmr_common import limits
from hmr_common.errors import InputError, Refused
from hmr_common.formats import Migration, Stored, migrate
from hmr_common.protocol import Digest, Short
from hmr_common.records import Record
from hmr_common.rows import Array

ARRAY_MIGRATIONS: tuple[Migration, ...] = ()  # for the fields of heads and summaries


class Parts(Protocol):
    """Anything that gives a part's bytes for its digest."""

    def __getitem__(self, part: str, /) -> bytes: ...


class Source(Record):
    """Which columns of which base's embedding a head reads."""

    base: Digest
    columns: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1, max_length=limits.JOINT_WIDTH)


class Manifest(Stored):
    """One version of one party's model: what it predicts, and the digests of its parts."""

    party: Short
    version: int = Field(ge=0)
    schema_digest: Digest
    classes: tuple[str, ...] = Field(min_length=1, max_length=limits.CLASSES)
    learner: Short
    base: Digest
    # The embedding's width, and its columns' names where they mean the same at every party.
    embedding_width: int = Field(default=0, ge=0, le=limits.JOINT_WIDTH)
    embedding_names: tuple[str, ...] = ()
    # For principal components, the standard deviation of each on the owner's rows.
    embedding_spread: tuple[Annotated[float, Field(ge=0, le=1e3)], ...] = ()
    # For a stand-in, the share of rows on which it predicts as the original does.
    agreement: float | None = None
    head: Digest = ""
    summary: Digest = ""


def pack(arrays: Mapping[str, Array], **fields: Any) -> bytes:
    """Arrays and a few JSON fields as one safetensors file, which holds no code."""
    header = {"hmr": json.dumps({"format": len(ARRAY_MIGRATIONS) + 1, **fields}, separators=(",", ":"))}
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, header)


def unpack(content: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        fields = dict(json.loads(header["__metadata__"]["hmr"]))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError):
        raise Refused("a part is not in HMR's array format") from None
    try:
        fields = migrate(fields, ARRAY_MIGRATIONS, "a part")
    except InputError as error:
        raise Refused(str(error)) from None
    if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays.values()):
        raise Refused("a part holds something other than finite numbers")
    return {name: array.astype(np.float32) for name, array in arrays.items()}, fields


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Head:
    """One hidden layer over the joined embeddings, with an output for each own class and the reserved one.

    The published score is (1 - P(reserved)) times the normalised geometric mean of the base's scores and
    the head's own, in which the head has the share `blend`.
    """

    FLOOR = 1e-4  # added to the base's scores, so that a class at zero can still be raised

    sources: tuple[Source, ...]
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array
    blend: float

    def logits(self, joint: Array) -> Array:
        return np.asarray(np.maximum(joint @ self.hidden + self.hidden_bias, 0) @ self.output + self.output_bias)

    def scores(self, joint: Array, base_scores: Array) -> Array:
        logits = self.logits(joint)
        mixed = softmax(self.blend * logits[:, :-1] + (1 - self.blend) * np.log(base_scores + self.FLOOR))
        return np.asarray(mixed * softmax(logits)[:, :-1].sum(axis=1, keepdims=True))

    def to_bytes(self, precision: type[np.floating[Any]] = np.float32) -> bytes:
        arrays = {"hidden_bias": self.hidden_bias, "output": self.output, "output_bias": self.output_bias}
        sources = [source.model_dump() for source in self.sources]
        return pack(arrays | {"hidden": self.hidden.astype(precision)}, sources=sources, blend=self.blend)

    @staticmethod
    def from_bytes(content: bytes, classes: int) -> "Head":
        arrays, fields = unpack(content)
        try:
            head = Head(tuple(map(Source.model_validate, fields["sources"])), blend=float(fields["blend"]), **arrays)
            width, units = head.hidden.shape
        except (KeyError, TypeError, ValueError):
            raise Refused("a head lacks one of its arrays or fields") from None
        shapes = head.hidden_bias.shape, head.output.shape, head.output_bias.shape
        if (
            not 0 < width == sum(len(source.columns) for source in head.sources) <= limits.JOINT_WIDTH
            or shapes != ((units,), (units, classes + 1), (classes + 1,))
            or units > 1024
            or not 0 <= head.blend <= 1
        ):
            raise Refused("a head's arrays do not fit together")
        return head


@dataclass(frozen=True)
class Published:
    """One version of one party's model."""

    manifest: Manifest
    head: Head | None

    @staticmethod
    def load(manifest: Manifest, parts: Parts) -> "Published":
        head = Head.from_bytes(parts[manifest.head], len(manifest.classes)) if manifest.head else None
        return Published(manifest, head)

    @staticmethod
    def at(manifest: str, parts: Parts) -> "Published":
        """By its manifest's digest."""
        return Published.load(Manifest.from_bytes(parts[manifest], "a manifest"), parts)

    @property
    def bases(self) -> list[str]:
        """Its own base, and those that its head reads."""
        read = [source.base for source in self.head.sources] if self.head else []
        return list(dict.fromkeys([self.manifest.base, *read]))

    @property
    def parts(self) -> set[str]:
        manifest = self.manifest
        return {manifest.digest, manifest.head, manifest.summary, *self.bases} - {""}
