"""The one runner of a party's tasks. It begins and ends a run, and hands the tasks in between to the run's method."""

from hmr_common import logs
from hmr_common.errors import InputError, Refused, Unreachable
from hmr_common.protocol.messages import Report, Status, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.storage import files
from hmr_party.masked_sums.rounds import Rounds
from hmr_party.run.context import Context
from hmr_party.run.method import Method, Prepared
from hmr_party.state.erasure import erase_as_asked
from hmr_party.state.shared import SHARED_FILE, Shared


class Runner:
    """It takes the run up where the store says that it stands."""

    def __init__(self, context: Context, prepared: Prepared) -> None:
        self.context, self._prepared = context, prepared
        self.rounds = Rounds(context.name, context.roster, context.store, context.log)
        self.method = prepared.resume(context)  # None until the parties have agreed on a schema

    def serving(self) -> Method:
        """Give the method, for a peer's or a client's call."""
        if self.method is None:
            raise Unreachable("this party has no model yet")
        return self.method

    def _entered(self) -> Method:
        if self.method is None or self.context.store.lost:
            raise InputError(
                f"{self.context.folder} holds too little of this run; give the folder used before, run `hmr recover` "
                "on this one, or start a new run"
            )
        return self.method

    def greeting(self) -> Report | None:
        """What to tell the scheduler before any task."""
        version = self.method and self.method.version
        return Report(task=0, version=version) if version else None

    def prepare_rounds(self, task: Task) -> None:
        """For the task `joint`. It is performed once `rounds` have ended."""
        if not self.context.run.joint:
            raise Refused(f"this run has no task {task.kind.value!r}")
        method = self._entered()
        self.context.disclose(["offer"])
        self.rounds.prepare(lambda: method.joint_work(task))

    def perform(self, task: Task) -> Report:
        store, outline = self.context.store, self.context.run.outline
        if not outline.has(task.kind):
            raise Refused(f"this run has no task {task.kind.value!r}")
        match task.kind:
            case TaskKind.AGREE:
                report = self._agree(task)
            case TaskKind.TRAIN:
                report = self._erase_and_train(task)
            case TaskKind.JOINT:
                report = Report(task=task.number)
            case TaskKind.COLLECT:
                report = self._end(task)
            case _:
                report = self._entered().tasks()[task.kind](task)
        if outline.is_opened_by(task.kind) and not store.opened:
            store.opened = True
        return report.but(version=report.version or self.serving().version)

    def catch_up(self) -> None:
        """The run ended while this party was away. Take the final models from whoever still serves them."""
        finish, roster = self._entered().tasks()[TaskKind.FINISH], self.context.roster
        status = self.context.scheduler.status()  # first, as the scheduler is about to leave
        roster.is_patient = False
        try:
            finish(Task(number=0, kind=TaskKind.FINISH, versions=status.marks[-1].versions))
            self._collect(status)
        finally:
            roster.is_patient = True

    def _agree(self, task: Task) -> Report:
        profiles = [self.context.profile_of(member.name) for member in self.context.roster.members]
        self.method, report = self._prepared.agree(self.context, task, profiles)
        return report

    def _erase_and_train(self, task: Task) -> Report:
        train = self._entered().tasks()[TaskKind.TRAIN]
        erased = erase_as_asked(self.context.store.database, self.context.folder, task.departed, task.withdrawn)
        return train(task).but(erased=tuple(erased))

    def _end(self, task: Task) -> Report:
        finish = self._entered().tasks()[TaskKind.FINISH]
        if self.context.store.finished_in != task.number - 1:  # it was away for that task
            finish(task.but(number=task.number - 1, kind=TaskKind.FINISH))
        self._collect()
        return Report(task=task.number)

    def _collect(self, final: Status | None = None) -> None:
        """Gather what the parties share about the run, for result.json and the report."""
        context, roster = self.context, self.context.roster
        tallies = roster.gather("its results", context.store.tally, lambda name: roster.peer(name).tally())
        shared = self._entered().completed(Shared(status=final or context.scheduler.status(), tallies=tallies))
        files.write(context.folder / SHARED_FILE, shared.but(date=logs.now()[:10]).to_bytes(), owner_only=True)
