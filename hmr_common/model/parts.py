"""A published model is content-addressed parts: a manifest, a base, and under `tuned` a gate and what it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from hmr_common import limits
from hmr_common.formats import Since, Stored, only_adds_fields
from hmr_common.graphs.runtime import Parts
from hmr_common.model.arrays import Feed
from hmr_common.model.gate import Gate
from hmr_common.model.head import Head
from hmr_common.model.joint import Joint
from hmr_common.protocol.messages import Count, Digest, Short
from hmr_common.records import Record

__all__ = ["NO_PROPOSAL", "Head", "Manifest", "Published", "Source", "mixing_of"]
Source = Feed  # the first release's pickles look for this name here, and for `Head`

NO_PROPOSAL: dict[str, object] = {"proposal": "", "proposed_base": ""}  # fields of a manifest
Weight = Annotated[float, Field(ge=0, le=1e4)]


class Adaptation(Record):
    """How far site.hmr moves from model.hmr; see `hmr_common.model.site`. No published manifest has one."""

    own: float = Field(ge=0, le=1e3)
    others: float = Field(ge=0, le=1e3)
    floor: float = Field(ge=1e-9, le=1)
    parties: dict[str, Annotated[float, Field(gt=0, le=1e19)]]  # each one's weight among the others
    bias: dict[str, Annotated[float, Field(ge=-1e3, le=1e3)]]  # by class
    from_model: Annotated[bool, Since(3)] = False


class Manifest(Stored):
    """One version of one party's model: what it predicts, and the digests of its parts."""

    MIGRATIONS = (only_adds_fields, only_adds_fields)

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
    # Its training rows, and what each kind of evidence counts for. A model with `mixing` is combined by gates.
    rows: Annotated[Count, Since(2)] = 0
    mixing: Annotated[tuple[Weight, Weight, Weight, Weight] | None, Since(2)] = None
    # Added to the logarithm of its say for each own class.
    offsets: Annotated[tuple[Annotated[float, Field(ge=-100, le=100)], ...], Since(3)] = ()
    sketch: Annotated[Digest, Since(2)] = ""
    gate: Annotated[Digest, Since(2)] = ""
    proposal: Annotated[Digest, Since(2)] = ""  # a gate that is not in use until the parties have judged it
    proposed_base: Annotated[Digest, Since(3)] = ""  # goes with the proposal, where examples have retrained the base
    lessons: Annotated[Count, Since(3)] = 0  # how many examples the base has learned
    batch: Annotated[Count, Since(3)] = 0  # how many new ones its owner needs before it learns
    joint: Annotated[Digest, Since(3)] = ""  # the model that all the parties trained together
    # What its score for each class is multiplied by, if not 1.
    class_weights: Annotated[tuple[Annotated[Weight, Field(gt=0)], ...], Since(2)] = ()
    adaptation: Annotated[Adaptation | None, Since(2)] = None


@dataclass(frozen=True)
class Published:
    """One version of one party's model."""

    manifest: Manifest
    head: Head | None = None
    gate: Gate | None = None
    joint: Joint | None = None

    @staticmethod
    def load(manifest: Manifest, parts: Parts) -> "Published":
        classes = len(manifest.classes)
        head = Head.from_bytes(parts[manifest.head], classes) if manifest.head else None
        gate = Gate.from_bytes(parts[manifest.gate], classes) if manifest.gate else None
        return Published(manifest, head, gate, Joint.from_bytes(parts[manifest.joint]) if manifest.joint else None)

    @staticmethod
    def at(manifest: str, parts: Parts) -> "Published":
        """By its manifest's digest."""
        return Published.load(Manifest.from_bytes(parts[manifest], "a manifest"), parts)

    @property
    def bases(self) -> list[str]:
        """Its own base, and those that its gate, head or joint model reads."""
        read = self.gate.bases if self.gate else [source.base for source in self.head.sources] if self.head else []
        return list(dict.fromkeys([self.manifest.base, *read, *(self.joint.bases if self.joint else ())]))

    @property
    def scoring_parts(self) -> set[str]:
        return {self.manifest.head, self.manifest.gate, self.manifest.joint, *self.bases} - {""}

    @property
    def parts(self) -> set[str]:
        manifest = self.manifest
        proposed = manifest.proposal, manifest.proposed_base
        return {manifest.digest, manifest.sketch, manifest.summary, *proposed, *self.scoring_parts} - {""}


def mixing_of(models: Sequence[Published]) -> tuple[float, ...] | None:
    """The weights by which gates combine these models, or None if the max-model predictor does.

    All parties publish the same weights, but for one that was away when they were fitted. The largest decides.
    """
    largest = max((model.manifest for model in models if model.manifest.mixing), key=lambda m: m.rows, default=None)
    return largest.mixing if largest else None


def with_the_joint_model(models: Sequence[Published]) -> Published | None:
    """Each party that saw the last round has it. Processors may differ in the last digit, so the largest decides."""
    return max((model for model in models if model.joint), key=lambda model: model.manifest.rows, default=None)
