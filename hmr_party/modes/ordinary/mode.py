"""A party in an ordinary run: how it enters, and what it answers. `tasks` does the work once there is a schema."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from hmr_common.agreement.artefacts import find_artefacts
from hmr_common.agreement.continuity import columns_left_out, earlier_schema
from hmr_common.agreement.schemas import agree
from hmr_common.errors import InputError, Refused, Unreachable, listing
from hmr_common.measures.totals import HeldBackTotals, name_of
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Cells, Example, Prediction, Report, Task
from hmr_common.schema import Profile, Schema
from hmr_party.joint.rounds import Work
from hmr_party.modes.base import Mode, Seat
from hmr_party.modes.ordinary import inbox
from hmr_party.modes.ordinary.entering import Changed, enter
from hmr_party.modes.ordinary.own_data import OwnData
from hmr_party.modes.ordinary.tasks import Tasks
from hmr_party.modes.ordinary.totalling import totalling_for
from hmr_party.state.shared import Shared
from hmr_party.state.stores import PartyStore

_MEND_TRIES = 20
_SHARE_TRIES = 120  # about a minute, for a peer that answers and is still fetching the tallies


class OrdinaryMode(Mode):
    def __init__(self, seat: Seat, data: OwnData) -> None:
        super().__init__(seat)
        self._data = data
        self.tasks: Tasks | None = None
        self._mend_tries = self._share_tries = 0
        if seat.store.schema:
            self._enter_again()
        if self.tasks and not seat.store.lost:
            self.tasks.own_model.pass_lost_versions()

    def _enter(self, schema: Schema) -> Tasks:
        self.tasks = Tasks(enter(self._data, schema, self.seat))
        return self.tasks

    def _enter_again(self) -> None:
        """A change in the middle of an update has the scheduler begin that update again."""
        store = self.seat.store
        if store.lost and store.follows and not store.manifest:
            return
        is_updating = bool(store.follows) and store.finished_in is None
        try:
            tasks = self._enter(Schema.from_bytes(store.schema.encode(), self.seat.folder))
        except Changed:
            if not is_updating:
                raise
            store.lost = True
            return
        if not is_updating:
            self._warn_of_examples_to_withdraw(tasks)
        elif self._yet_to_withdraw(tasks):
            self.tasks, store.lost = None, True

    def _yet_to_withdraw(self, tasks: Tasks) -> set[str]:
        return set(tasks.context.permissions.withdrawn()) - set(PartyStore(self.seat.store.database).withdrawn)

    def _warn_of_examples_to_withdraw(self, tasks: Tasks) -> None:
        if due := self._yet_to_withdraw(tasks):
            self._data.note(
                f"{len(due)} example(s) that this party has sent are now gone from its file, or barred by its consent "
                "or policy. Their receivers may still hold them. Once this run has ended, --update withdraws them"
            )

    def _has_entered(self) -> bool:
        return self.tasks is not None

    def _agree(self, task: Task, profiles: Sequence[Profile]) -> Report:
        store = self.seat.store
        schema = agree(profiles, self.seat.run.summaries)
        if self.tasks and self.tasks.own:
            published_for = self.tasks.context.briefing.setup.schema
            if published_for not in (schema, schema.as_before_format_4(), schema.as_before_format_3()):
                raise InputError("the parties' columns or classes changed after training; start a new run")
            schema = published_for  # with the bytes that the manifests name
        tasks = self._enter(schema)
        store.lost = False  # the run has not begun, so there was nothing of it to lose
        store.artefacts = find_artefacts(profiles)
        if earlier := earlier_schema(profiles, schema.private_summaries):
            store.earlier_classes = earlier.classes
            if left_out := columns_left_out(self.seat.profile, earlier):
                self._data.note(
                    f"left out column {listing(left_out)}, since an update keeps the columns of the run before it. "
                    "--new-run can use new columns, and `ignore` accepts this"
                )
        withdrawn: tuple[str, ...] = ()
        if store.follows:
            withdrawn = PartyStore(store.database).withdrawn = tasks.context.permissions.withdrawn()
        else:
            self._warn_of_examples_to_withdraw(tasks)
        return Report(task=task.number, schema_digest=schema.digest, withdrawn=withdrawn)

    def perform(self, task: Task) -> Report:
        return super().perform(task).but(version=self.tasks.own_model.version if self.tasks else None)

    def _do(self, task: Task) -> Report:
        assert self.tasks
        seat = self.seat
        if seat.store.artefacts is None:  # an earlier release began this run
            profiles = seat.roster.gather("its columns", seat.profile, self._profile_of, self.tasks.peer_models.patient)
            seat.store.artefacts = find_artefacts(list(profiles.values()))
        return self.tasks.perform(task)

    def _joint_work(self, task: Task) -> Work:
        assert self.tasks
        return self.tasks.joint_work(task)

    def catch_up(self) -> None:
        self._require_entry()
        assert self.tasks
        self.tasks.peer_models.patient = False
        try:
            super().catch_up()
        finally:
            self.tasks.peer_models.patient = True

    def can_mend(self) -> bool:
        """Whether a party answers whose final model this one missed."""
        tally = self.seat.store.tally
        for name in tally.stale if tally and self._mend_tries < _MEND_TRIES else ():
            with contextlib.suppress(Unreachable, Refused):
                self.seat.roster.peer(name).ping()
                self._mend_tries += 1
                return True
        return False

    def greeting(self) -> Report | None:
        version = self.tasks.own_model.version if self.tasks else None
        return Report(task=0, version=version) if version else None

    def _completed(self, shared: Shared) -> Shared:
        return shared.but(
            totals=self._totals(shared),
            tallies={name: tally.but(share=None) for name, tally in shared.tallies.items()},
            artefacts=self.seat.store.artefacts or (),
            earlier_classes=self.seat.store.earlier_classes,
        )

    def _totals(self, shared: Shared) -> HeldBackTotals | None:
        """Give this party's share, and add all of them up. It raises Unreachable while a peer may yet give its own."""
        assert self.tasks
        store, me, tallies = self.seat.store, self.seat.profile.party, dict(shared.tallies)
        members = [member.name for member in shared.status.members]
        classes = self.tasks.context.briefing.setup.schema.classes
        totalling = totalling_for(name_of(shared.status.marks[-1].versions), tallies, members, classes)
        if totalling is None:
            return None
        if me in totalling.parties and not tallies[me].share:
            tallies[me] = store.tally = tallies[me].but(share=totalling.share(me, store))
        shares = {name: tallies[name].share for name in totalling.parties}
        awaited = [name for name, share in shares.items() if share is None]
        if awaited and self.tasks.peer_models.patient and self._share_tries < _SHARE_TRIES:
            self._share_tries += 1
            raise Unreachable(f"the totals wait for {listing(awaited)}")
        self._share_tries = 0
        given = [share for share in shares.values() if share and share.attempt == totalling.attempt]
        return totalling.add_up(given) if len(given) == len(shares) else None

    def _serving(self) -> tuple[Tasks, Published]:
        tasks = self.tasks
        if tasks is None or tasks.own is None:
            raise Unreachable("this party has no model yet")
        return tasks, tasks.own

    def ping(self) -> None:
        self._serving()

    def part(self, wanted: str, caller: str) -> bytes:
        tasks, own = self._serving()
        if wanted != "schema":
            return self.seat.parts[own.manifest.digest if wanted == "current" else wanted]
        if caller in self._data.settings.policy.clients:
            self.seat.disclose(["answers"], caller)
        return tasks.context.briefing.setup.schema.to_bytes()

    def receive(self, sender: str, example: Example) -> None:
        inbox.receive(self._serving()[0].context, sender, example)

    def answer(self, client: str, cells: Cells, charge: Callable[[int], None]) -> Prediction:
        tasks, own = self._serving()
        rows = tasks.context.briefing.setup.kind.from_cells(cells)
        charge(len(rows))
        self.seat.disclose(["answers"], client)
        scores = np.asarray(tasks.own_scores(own, rows), "<f4")
        return Prediction(classes=own.manifest.classes, scores=scores.tobytes(), version=own.manifest.version)
