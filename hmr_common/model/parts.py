"""A published model is content-addressed parts: a manifest, a base, and under `tuned` a gate and what it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hmr_common import limits
from hmr_common.formats import Format, Stored, upgrader
from hmr_common.graphs.runtime import Parts
from hmr_common.model.arrays import Feed, Matrix
from hmr_common.model.columns import ColumnFacts
from hmr_common.model.gate import Gate
from hmr_common.model.joint import Joint
from hmr_common.model.site import SiteFormula
from hmr_common.protocol.fields import Count, Digest, Short
from hmr_common.records import Record
from hmr_common.schema import Schema

NO_PROPOSAL: dict[str, object] = {"proposal": "", "proposed_base": ""}  # fields of a manifest
UNMEASURED = -1.0  # the agreement of a stand-in, where too few rows may count towards it
Weight = Annotated[float, Field(ge=0, le=1e4)]


class Adaptation(Record):
    """How far site.hmr moves from model.hmr; see `hmr_common.model.site`. No published manifest has one."""

    own: float = Field(ge=0, le=1e3)
    others: float = Field(ge=0, le=1e3)
    floor: float = Field(ge=1e-9, le=1)
    parties: dict[str, Annotated[float, Field(gt=0, le=1e19)]]  # each one's weight among the others
    bias: dict[str, Annotated[float, Field(ge=-1e3, le=1e3)]]  # by class


class Manifest(Stored):
    """One version of one party's model: what it predicts, and the digests of its parts."""

    FORMAT = Format(5, "models:manifest")
    OMITS_DEFAULTS = True

    party: Short
    version: int = Field(ge=0)
    schema_digest: Digest
    classes: tuple[str, ...] = Field(min_length=1, max_length=limits.CLASSES)
    learner: Short
    base: Digest
    columns: Digest = ""  # its `ColumnFacts`
    # The embedding's width, and its columns' names where they mean the same at every party.
    embedding_width: int = Field(default=0, ge=0, le=limits.JOINT_WIDTH)
    embedding_names: tuple[str, ...] = ()
    # For principal components, the standard deviation of each on the owner's rows.
    embedding_spread: tuple[Annotated[float, Field(ge=0, le=1e3)], ...] = ()
    # For a stand-in, the share of rows on which it predicts as the original does.
    agreement: float | None = None
    # The rows behind its base, and what each kind of evidence counts for. A model with `mixing` is combined by gates.
    rows: Count = 0
    mixing: Annotated[tuple[Weight, ...], Field(min_length=4, max_length=5)] | None = None
    # Added to the logarithm of its weight for each own class.
    offsets: tuple[Annotated[float, Field(ge=-100, le=100)], ...] = ()
    sketch: Digest = ""
    gate: Digest = ""
    proposal: Digest = ""  # a gate that is not in use until the parties have judged it
    proposed_base: Digest = ""  # goes with the proposal, where examples have retrained the base
    lessons: Count = 0  # how many examples the base has learned
    batch: Count = 0  # how many new ones its owner needs before it learns
    joint: Digest = ""  # the model that all the parties trained together
    # What its score for each class is multiplied by, if not 1.
    class_weights: tuple[Annotated[Weight, Field(gt=0)], ...] = ()
    adaptation: Adaptation | None = None


@dataclass(frozen=True)
class Published:
    """One version of one party's model."""

    manifest: Manifest
    gate: Gate | None = None
    joint: Joint | None = None

    @staticmethod
    def from_parts(manifest: Manifest, parts: Parts) -> "Published":
        gate = Gate.from_bytes(parts[manifest.gate], len(manifest.classes)) if manifest.gate else None
        joint = Joint.from_bytes(parts[manifest.joint]) if manifest.joint else None
        return Published(manifest, gate, joint)

    @staticmethod
    def load(manifest: Manifest, parts: Parts) -> "Published":
        """As `from_parts`, for a manifest of any format."""
        model = Published.from_parts(manifest, parts)
        return model if manifest.columns else upgrader("models:published")(model, parts)

    @staticmethod
    def at(manifest: str, parts: Parts) -> "Published":
        """By its manifest's digest."""
        return Published.load(Manifest.from_bytes(parts[manifest], "a manifest"), parts)

    @cached_property
    def bases(self) -> list[str]:
        """Its own base, and those that its gate or joint model reads."""
        read = [base for reader in (self.gate, self.joint) if reader for base in reader.bases]
        return list(dict.fromkeys([self.manifest.base, *read]))

    @cached_property
    def scoring_parts(self) -> frozenset[str]:
        """What a model file holds of it."""
        return frozenset({self.manifest.columns, self.manifest.gate, self.manifest.joint, *self.bases} - {""})

    @property
    def parts(self) -> set[str]:
        manifest = self.manifest
        return {manifest.digest, manifest.sketch, manifest.proposal, manifest.proposed_base, *self.scoring_parts} - {""}

    # `hmr_common.upgrade` overrides these three.

    def column_facts(self, schema: Schema, parts: Parts) -> ColumnFacts:
        return ColumnFacts.from_bytes(parts[self.manifest.columns], "a model's columns").checked(schema)

    def corrected(self, scores: Matrix, features: Callable[[tuple[Feed, ...]], Matrix]) -> Matrix:
        """Give the party's own scores, from its base's."""
        return scores

    def site_formula(self, models: Sequence["Published"], schema: Schema) -> SiteFormula:
        return SiteFormula([model.manifest for model in models], schema)


def mixing_of(models: Sequence[Published]) -> tuple[float, ...] | None:
    """The weights by which gates combine these models, or None if the max-model predictor does.

    All parties publish the same weights, but for one that was away when they were fitted. The largest decides.
    """
    largest = max((model.manifest for model in models if model.manifest.mixing), key=lambda m: m.rows, default=None)
    return largest.mixing if largest else None


def with_the_joint_model(models: Sequence[Published]) -> Published | None:
    """Each party that saw the last round has it. Processors may differ in the last digit, so the largest decides."""
    return max((model for model in models if model.joint), key=lambda model: model.manifest.rows, default=None)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """Stored pickles look here for classes that are gone."""
        return upgrader("pickles:class_in_parts")(name)
