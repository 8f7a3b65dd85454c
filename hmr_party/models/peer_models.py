"""The other parties' published models: fetched, checked, and replaced by the last good one where need be."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from hmr_common import limits, logs
from hmr_common.errors import HmrError, InputError, Refused, Unreachable
from hmr_common.graphs.runtime import Runtime
from hmr_common.graphs.sandbox import PROBE_ROWS
from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.bundle import check_manifest
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import Member, Task, Version
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.schema import Schema
from hmr_party.joining.roster import Roster
from hmr_party.state.part_store import PartStore

_TRIES = 20  # for a party that the scheduler still counts as present, which may be restarting
T = TypeVar("T")


class _RestsOnRefused(Refused):
    """The model itself has not failed, so it may come back as soon as that part does."""


@dataclass(frozen=True)
class _Fetching:
    """One party's parts, each fetched when it is asked for."""

    peers: "PeerModels"
    owner: str

    def __getitem__(self, part: str) -> bytes:
        return self.peers.fetch(self.owner, part)


def _has_the_same_parts(new: Manifest, old: Manifest) -> bool:
    """If so, all that was checked for the old version holds for the new one."""
    fields = ("base", "columns", "gate", "joint", "classes", "embedding_width")
    return all(getattr(new, field) == getattr(old, field) for field in fields)


class PeerModels:
    """Every model that it gives out matches its manifest and the schema, and has run on a probe.

    A failure may be this machine's, so nothing is refused for good. What fails is tried again in the next task, then
    two tasks later, then four, and so on, and always at the end. A bad model thus costs few tries in a long run.
    """

    def __init__(self, me: str, schema: Schema, parts: PartStore, runtime: Runtime, roster: Roster) -> None:
        self._me, self._schema, self._parts, self._runtime, self._roster = me, schema, parts, runtime, roster
        self._probe = Scorer(kind_of(schema).probe(PROBE_ROWS), schema, parts, runtime)
        self.models: dict[str, Published] = {}
        self.stale: set[str] = set()
        self.earlier: dict[str, Published] = {}  # to fall back on, should the latest fail on real rows
        self._introduced = False
        self._refused: dict[str, int] = {}  # manifests and parts, and the tasks until each is tried again
        self._refusals: Counter[str] = Counter()
        self._task: int | None = None
        self._failures: dict[str, int] = {}

    @property
    def members(self) -> Sequence[Member]:
        return self._roster.members

    def restore(self, manifests: dict[str, str]) -> None:
        self._introduced = bool(manifests)
        for party, part in manifests.items():
            try:
                model = Published.at(part, self._parts)
            except HmrError:
                continue
            if all(part in self._parts for part in model.scoring_parts):
                self.models[party] = model

    def begin(self, task: Task) -> None:
        """Give another chance to whatever has waited long enough."""
        if task.number != self._task or task.kind is TaskKind.FINISH:  # a party that catches up repeats that one
            waiting = {part: tasks - 1 for part, tasks in self._refused.items() if tasks > 1}
            self._task, self._refused = task.number, {} if task.kind is TaskKind.FINISH else waiting

    def rests_on_refused(self, model: Published) -> bool:
        return not model.scoring_parts.isdisjoint(self._refused)

    def is_refused(self, part: str) -> bool:
        return part in self._refused

    def _set_aside(self, part: str) -> None:
        self._refused[part] = 2 ** self._refusals[part]
        self._refusals[part] += 1

    def fetch(self, owner: str, part: str, most_bytes: int = limits.PART_BYTES) -> bytes:
        """From the part store, else from its owner, else from any peer that has a copy."""
        try:
            return self._parts[part]
        except Refused:
            pass
        failure: HmrError = Unreachable(f"party {owner!r} is absent")
        for member in sorted(self.members, key=lambda member: member.name != owner):
            if (member.present or (member.name == owner and not self._roster.is_patient)) and member.name != self._me:
                try:
                    if digest(content := self._roster.peer(member.name).get_part(part, most_bytes)) != part:
                        raise Refused("a part does not match its digest")
                except (Unreachable, Refused) as error:
                    failure = error if member.name == owner else failure
                    continue
                self._parts.add(content, durable=False)
                return content
        raise failure

    def _load(self, version: Version) -> Published:
        content = self.fetch(version.party, version.manifest, limits.MANIFEST_BYTES)
        manifest = check_manifest(Manifest.from_bytes(content, "the manifest"), self._schema)
        if (manifest.party, manifest.version, manifest.digest) != (version.party, version.number, version.manifest):
            raise Refused("the manifest is not that of this party and version")
        if manifest.adaptation:
            raise Refused("the manifest is that of a site.hmr, which is never published")
        held = self.models.get(version.party)
        if held and manifest.columns and _has_the_same_parts(manifest, held.manifest):
            return replace(held, manifest=manifest)
        parts = _Fetching(self, version.party)
        model = Published.load(manifest, parts)
        if self.rests_on_refused(model):
            raise _RestsOnRefused("the model rests on a part that was refused")
        for base in model.bases:
            if not any(base in each.bases for each in self.models.values()):
                self.fetch(version.party, base)
        model.column_facts(self._schema, parts)
        self._probe.scores(model)
        if model.joint:
            self._probe.joint_logits(model)
        if self._probe.outputs(manifest.base).embedding.shape[1] != manifest.embedding_width:
            raise Refused("the model's embedding is not as wide as its manifest says")
        return model

    def update(self, versions: Sequence[Version], own: Published) -> list[Published]:
        """The models to work with, in the roster's order. Raises Unreachable while it is worth trying again."""
        self.models[self._me], self.stale = own, set()
        for version in (version for version in versions if version.party != self._me):
            held = self.models.get(version.party)
            if held and held.manifest.digest == version.manifest:
                continue
            if version.manifest in self._refused:
                self.stale.add(version.party)
                continue
            try:
                self.models[version.party] = self._load(version)
                self.earlier |= {version.party: held} if held else {}
                self._failures[version.party] = 0
            except Unreachable as error:
                # Until the first models are all here, there is no earlier one to fall back on.
                if not self._introduced or self._worth_waiting_for(version.party):
                    raise
                self._go_on_without(version, error)
            except _RestsOnRefused:
                self.stale.add(version.party)
            except (Refused, InputError) as error:
                self._set_aside(version.manifest)
                self._go_on_without(version, error)
        self._introduced = True
        models = self.in_order()
        self._probe.keep_only(models)
        self._runtime.keep({base for model in models for base in model.bases})
        return models

    def in_order(self) -> list[Published]:
        """The models that it holds, in the roster's order."""
        return [self.models[member.name] for member in self.members if member.name in self.models]

    def sketches(self, models: Sequence[Published], parse: Callable[[bytes], T]) -> dict[str, T]:
        """Give each party's sketch, where it can be had and is sound."""
        taken = {}
        for manifest in (model.manifest for model in models if model.manifest.sketch):
            try:
                taken[manifest.party] = parse(self.fetch(manifest.party, manifest.sketch))
            except HmrError as error:
                if isinstance(error, Unreachable) and self._worth_waiting_for(manifest.party):
                    raise
                logs.warning("sketch not taken", party=manifest.party, reason=str(error))
        return taken

    def _worth_waiting_for(self, party: str) -> bool:
        self._failures[party] = self._failures.get(party, 0) + 1
        present = any(member.present for member in self.members if member.name == party)
        return self._roster.is_patient and present and self._failures[party] <= _TRIES

    def _go_on_without(self, version: Version, error: HmrError) -> None:
        self.stale.add(version.party)
        fallback = "its last good model" if version.party in self.models else "no model from it"
        logs.warning("model not taken", party=version.party, version=version.number, reason=str(error), using=fallback)

    def refuse(self, part: str, reason: str) -> None:
        """A part passed the probe, then failed on real rows. Every model that rests on it goes, for now."""
        logs.warning("model refused", part=part, reason=reason)
        self._set_aside(part)

        def sound(models: dict[str, Published]) -> dict[str, Published]:
            return {party: model for party, model in models.items() if part not in model.scoring_parts}

        self.earlier = sound(self.earlier)
        self.models = self.earlier | sound(self.models)
