"""The versions of a party's own published model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.model.columns import ColumnFacts, categories_in
from hmr_common.model.parts import Manifest, Published
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.records import digest
from hmr_common.rows import Array, Rows
from hmr_common.scales import Scales
from hmr_party.importers.raw import RawColumns
from hmr_party.learners.base import Learner
from hmr_party.models.export import Base, export_base
from hmr_party.models.trial import try_model
from hmr_party.plugins.user_code import blaming
from hmr_party.run.context import Context
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.entries import Entry, RowsInModel, VersionPublished

_ENCLOSED_BYTES = 1 << 17
# The fields of a manifest that stay with its base.
_OF_THE_BASE = {"learner", "base", "lessons", "agreement", "class_weights"}
_OF_THE_BASE |= {"embedding_width", "embedding_names", "embedding_spread"}


@dataclass(frozen=True)
class NewVersion:
    """Changes to the manifest, and the parts that they name."""

    fields: dict[str, Any]
    parts: Sequence[bytes] = ()
    scales: Scales | None = None  # of a new base
    learned: Sequence[str] = ()
    checkpoint: bytes = b""
    holds_rows: bool = False
    notes: Sequence[str] = ()
    entries: Sequence[Entry] = ()  # for the log

    @staticmethod
    def of(base: Base) -> "NewVersion":
        fields = base.fields | {"base": digest(base.content)}
        return NewVersion(fields, [base.content], base.scales, holds_rows=base.holds_rows, notes=base.notes)


def first_base(context: Context, learner: Learner, embed: bool, everything: Rows | None = None) -> NewVersion:
    """`everything` is what it learned from, if that is more than the party's own rows."""
    local = context.local
    with blaming("scoring with the model failed"):
        base = export_base(learner, local.own, everything or local.training.rows, embed, context.training_rng("export"))
        notes = [*try_model(learner, local.own, base).notes, *base.notes]
    kept_home = int((~context.may_leave).sum())
    if kept_home and isinstance(learner.view, RawColumns) and base.fields["agreement"] is None:
        notes.append(
            f"your model is published with its own preprocessing. Any mean or spread in that may rest on the "
            f"{kept_home} training row(s) that the policy keeps home; a built-in model's do not"
        )
    if learner.pretrained and len(local.held_back):
        notes.insert(0, "the model came trained, perhaps on the rows now held back, which would flatter it")
    new = NewVersion.of(base)
    weights = {"class_weights": _balancing(local.own.y, context)} if context.settings.class_weight else {}
    return replace(new, fields=new.fields | weights, notes=notes)


def _balancing(y: Array, context: Context) -> tuple[float, ...]:
    """The weights that give every own class the same total. They are published, so they are kept coarse."""
    counts = np.bincount(y, minlength=context.setup.reserved).clip(context.policy.min_summary_rows)
    half_octaves = np.rint(2 * np.log2(counts.mean() / counts)).clip(-20, 20)
    return tuple((2 ** (half_octaves / 2)).round(4).tolist())


def kept_base(context: Context) -> NewVersion | None:
    """In an update, give a first version with the last run's base, if the party's rows would train that again."""
    kept, earlier = context.kept, context.store.earlier
    if kept is None or earlier is None:
        return None
    facts = Published.load(kept.but(gate="", joint=""), context.parts).column_facts(context.schema, context.parts)
    holds_rows = bool(context.log.of_kind(RowsInModel, earlier.run_id))
    return NewVersion(kept.model_dump(include=_OF_THE_BASE), scales=facts.scales, holds_rows=holds_rows)


def publish(context: Context, new: NewVersion, in_same_commit: Callable[[], None] = lambda: None) -> None:
    """Store a version, and from then on serve it.

    Its files are on disk before the commit that names it. That commit also logs it, and marks its examples as learned,
    so a crash neither loses an example nor learns one twice.
    """
    if new.holds_rows and not context.permissions.permits_all_rows():
        raise InputError("the model holds its training rows, and the policy does not let all of them leave")
    store, checkpoints = context.store, Checkpoints(context.folder)
    manifest = _next_manifest(context, new)
    context.check_declared(kinds_in(manifest))
    checkpoint = checkpoints.add(new.checkpoint) if new.checkpoint else ""
    for content in new.parts:
        context.parts.add(content)
    manifest = manifest.but(columns=context.parts.add(facts := _column_facts(context, manifest, new).to_bytes()))
    context.parts.add(manifest.to_bytes())
    with store.database.transaction():
        _log(context, new, manifest)
        store.mark_learned(list(new.learned))
        store.manifest = manifest.digest
        if manifest.lessons:
            store.base_has_lessons = True
        if checkpoint:
            store.checkpoint = checkpoint
        in_same_commit()
    published = Published.load(manifest, context.parts)
    context.enclosed = {manifest.digest: _to_enclose(published, context.own, [*new.parts, facts])}
    context.own = published
    if checkpoint:
        checkpoints.keep_only(checkpoint)
    for note in new.notes:
        context.note(note)
    logs.event("published", version=manifest.version)


def _to_enclose(published: Published, before: Published | None, parts: Sequence[bytes]) -> list[bytes]:
    """The small parts that every peer is about to ask for. A call for each would cost more than its bytes."""
    are_new = published.parts.difference(before.parts if before else ())
    return [part for part in parts if len(part) <= _ENCLOSED_BYTES and digest(part) in are_new]


def _next_manifest(context: Context, new: NewVersion) -> Manifest:
    if context.own:
        before = context.own.manifest
        return Manifest.model_validate(before.model_dump() | {"version": before.version + 1} | new.fields)
    classes = context.setup.classes
    return Manifest(party=context.name, version=0, schema_digest=context.schema.digest, classes=classes, **new.fields)


def _column_facts(context: Context, manifest: Manifest, new: NewVersion) -> ColumnFacts:
    schema, parts, known = context.schema, context.parts, context.categories
    bases = Published.from_parts(manifest, parts).bases
    context.categories = {base: known.get(base) or categories_in(base, parts, schema) for base in bases}
    scales = new.scales or (context.own.column_facts(schema, parts).scales if context.own else None)
    return ColumnFacts.of(scales, list(context.categories.values()))


def _log(context: Context, new: NewVersion, manifest: Manifest) -> None:
    log, run = context.log, context.store.run_id
    if new.holds_rows and not log.of_kind(RowsInModel, run):
        rows = tuple(map(context.permissions.counted_as, range(len(context.local.training))))
        log.add(RowsInModel(rows=rows), run)
        context.permissions.disclosed.update(rows)
    published = VersionPublished(
        version=manifest.version,
        manifest=manifest.digest,
        base=manifest.base,
        gate=manifest.gate,
        stand_in=manifest.agreement is not None,
        learned=tuple(new.learned),
    )
    log.add(published, run)
    context.disclose(kinds_in(manifest))
    for entry in new.entries:
        log.add(entry, run)
