"""The party's store, as a strategy may read it."""

from collections.abc import Sequence

from hmr_common.agreement.artefacts import Artefact
from hmr_common.model.joint import Joint
from hmr_common.model.parts import Manifest
from hmr_party.learners.base import Learner
from hmr_party.modes.base import Seat
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.entries import RowsInModel
from hmr_party.state.stores import HeldExample
from hmr_party.strategies.briefing import Inherited


class StoredMemory:
    def __init__(self, seat: Seat, kept: Manifest | None) -> None:
        """`kept` is the last run's manifest, if its base still fits the party's rows."""
        self._store, self._log, self._checkpoints = seat.store, seat.log, Checkpoints(seat.folder)
        self._kept = kept

    def examples(self) -> list[HeldExample]:
        return self._store.examples()

    def artefacts(self) -> Sequence[Artefact]:
        return self._store.artefacts or ()

    def epsilon_spent(self) -> float:
        return self._log.epsilon_spent()

    def inherited(self) -> Inherited | None:
        if self._kept is None or (earlier := self._store.earlier) is None:
            return None
        return Inherited(
            self._kept,
            holds_rows=bool(self._log.of_kind(RowsInModel, earlier.run_id)),
            checkpoint=self._checkpoints.content(earlier.checkpoint),
            lessons_are_intact=self._store.erased_lessons() == earlier.forgotten,
        )

    def had_lessons(self) -> bool:
        earlier = self._store.earlier
        return bool(earlier and earlier.base_has_lessons)

    def joint_trial(self) -> Joint | None:
        content = self._checkpoints.content(self._store.checkpoint) if self._store.joint_end == "kept" else b""
        return Joint.from_bytes(content) if content else None

    def checkpoint(self) -> Learner:
        learner: Learner = self._checkpoints.load(self._store.checkpoint)
        return learner
