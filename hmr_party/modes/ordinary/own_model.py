"""The versions of a party's own published model."""

from collections.abc import Callable

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.model.parts import Manifest, Published
from hmr_common.protocol.disclosures import kinds_in
from hmr_common.protocol.messages import Version
from hmr_party.modes.ordinary.context import Context
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.strategies.base import NewVersion


class OwnModel:
    """A version's files are on disk before the commit that names it. That commit also logs it, and marks its
    examples as learned, so a crash neither loses an example nor learns one twice.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        manifest = context.store.manifest
        self.latest = Published.at(manifest, context.parts) if manifest else None

    @property
    def version(self) -> Version | None:
        if self.latest is None:
            return None
        manifest = self.latest.manifest
        return Version(party=manifest.party, number=manifest.version, manifest=manifest.digest)

    def pass_lost_versions(self) -> None:
        """After a recovery, publish the restored model again, under a number that the peers have not seen."""
        if self.latest and self.latest.manifest.version < (least := self._context.store.least_version):
            self.publish(NewVersion({"version": least, "proposal": ""}))

    def _next_manifest(self, update: NewVersion) -> Manifest:
        setup = self._context.setup
        if self.latest:
            before = self.latest.manifest
            return Manifest.model_validate(before.model_dump() | {"version": before.version + 1} | update.fields)
        name, schema = setup.settings.name, setup.schema.digest
        return Manifest(party=name, version=0, schema_digest=schema, classes=setup.classes, **update.fields)

    def publish(self, update: NewVersion, in_same_commit: Callable[[], None] = lambda: None) -> None:
        context, store, log = self._context, self._context.store, self._context.log
        if update.holds_rows and not context.permissions.permits_all_rows():
            raise InputError("the model holds its training rows, and the policy does not let all of them leave")
        manifest, checkpoints = self._next_manifest(update), Checkpoints(context.folder)
        checkpoint = checkpoints.add(update.checkpoint) if update.checkpoint else ""
        for content in (*update.parts, manifest.to_bytes()):
            context.parts.add(content)
        with store.database.transaction():
            if update.holds_rows and not log.entries("rows in model", store.run_id):
                rows = list(map(context.permissions.counted_as, range(len(context.local.training))))
                log.add("rows in model", store.run_id, rows=rows)
                context.permissions.disclosed.update(rows)
            parts = {"manifest": manifest.digest, "base": manifest.base, "gate": manifest.gate}
            log.add("published", store.run_id, version=manifest.version, **parts, learned=list(update.learned))
            log.share(store.run_id, kinds_in(manifest))
            for kind, fields in update.entries:
                log.add(kind, store.run_id, **fields)
            store.mark_learned(list(update.learned))
            store.manifest = manifest.digest
            if checkpoint:
                store.checkpoint = checkpoint
            in_same_commit()
        self.latest = Published.load(manifest, context.parts)
        if checkpoint:
            checkpoints.keep_only(checkpoint)
        for note in update.notes:
            context.note(note)
        logs.event("published", version=manifest.version)
