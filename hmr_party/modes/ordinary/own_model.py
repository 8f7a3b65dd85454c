"""The versions of a party's own published model."""

from collections.abc import Callable

from hmr_common import logs
from hmr_common.errors import HmrError, InputError
from hmr_common.model.parts import NO_PROPOSAL, Manifest, Published
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.messages import Version
from hmr_common.protocol.strategies import Combination
from hmr_party.modes.ordinary.context import Context
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.entries import RowsInModel, VersionPublished
from hmr_party.strategies.base import NewVersion


class OwnModel:
    """A version's files are on disk before the commit that names it. That commit also logs it, and marks its
    examples as learned, so a crash neither loses an example nor learns one twice.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        manifest = context.seat.store.manifest
        self.latest = Published.at(manifest, context.seat.parts) if manifest else None

    @property
    def version(self) -> Version | None:
        if self.latest is None:
            return None
        manifest = self.latest.manifest
        return Version(party=manifest.party, number=manifest.version, manifest=manifest.digest)

    def pass_lost_versions(self) -> None:
        """After a recovery, publish the restored model again, under a number that the peers have not seen."""
        if self.latest and self.latest.manifest.version < (least := self._context.seat.store.least_version):
            self.publish(NewVersion(NO_PROPOSAL | {"version": least}))

    def _next_manifest(self, new: NewVersion) -> Manifest:
        setup = self._context.briefing.setup
        if self.latest:
            before = self.latest.manifest
            return Manifest.model_validate(before.model_dump() | {"version": before.version + 1} | new.fields)
        name, schema = setup.settings.name, setup.schema.digest
        return Manifest(party=name, version=0, schema_digest=schema, classes=setup.classes, **new.fields)

    def _check(self, new: NewVersion, manifest: Manifest) -> None:
        if new.holds_rows and not self._context.permissions.permits_all_rows():
            raise InputError("the model holds its training rows, and the policy does not let all of them leave")
        if manifest.mixing and self._context.seat.run.outline.combines is not Combination.SUM:
            raise HmrError("the strategy publishes weights for a sum, and declares that its models combine otherwise")

    def _log(self, new: NewVersion, manifest: Manifest) -> None:
        context, log, run = self._context, self._context.seat.log, self._context.seat.store.run_id
        if new.holds_rows and not log.of_kind(RowsInModel, run):
            rows = tuple(map(context.permissions.counted_as, range(len(context.briefing.local.training))))
            log.add(RowsInModel(rows=rows), run)
            context.permissions.disclosed.update(rows)
        published = VersionPublished(
            version=manifest.version,
            manifest=manifest.digest,
            base=manifest.base,
            gate=manifest.gate,
            learned=tuple(new.learned),
        )
        log.add(published, run)
        context.seat.disclose(kinds_in(manifest))
        for entry in new.entries:
            log.add(entry, run)

    def publish(self, new: NewVersion, in_same_commit: Callable[[], None] = lambda: None) -> None:
        context, store = self._context, self._context.seat.store
        manifest, checkpoints = self._next_manifest(new), Checkpoints(context.seat.folder)
        self._check(new, manifest)
        checkpoint = checkpoints.add(new.checkpoint) if new.checkpoint else ""
        for content in (*new.parts, manifest.to_bytes()):
            context.seat.parts.add(content)
        with store.database.transaction():
            self._log(new, manifest)
            store.mark_learned(list(new.learned))
            store.manifest = manifest.digest
            if manifest.lessons:
                store.base_has_lessons = True
            if checkpoint:
                store.checkpoint = checkpoint
            in_same_commit()
        self.latest = Published.load(manifest, context.seat.parts)
        if checkpoint:
            checkpoints.keep_only(checkpoint)
        for note in new.notes:
            context.note(note)
        logs.event("published", version=manifest.version)
