"""The same scheduler and parties in one process, with direct calls in place of gRPC."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from hmr.local.job import Job
from hmr.local.progress import Watcher
from hmr_common.errors import HmrError, Unreachable
from hmr_common.graphs.runtime import LocalRuntime, Sessions
from hmr_common.protocol import messages
from hmr_common.schema import Profile
from hmr_common.storage import files
from hmr_party.party import Participant
from hmr_party.preparation import Preparation
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler


@dataclass(frozen=True)
class _SchedulerLink:
    world: "InProcess"
    caller: str

    def sync(self, request: messages.SyncRequest) -> messages.Board:
        return self.world.scheduler.sync(self.caller, request)

    def grant(self, request: messages.GrantRequest) -> None:
        self.world.scheduler.grant(self.caller, request)

    def confirm(self, request: messages.Confirmation) -> None:
        self.world.scheduler.confirm(self.caller, request)

    def status(self) -> messages.Status:
        return self.world.scheduler.status()


@dataclass(frozen=True)
class _PeerLink:
    world: "InProcess"
    caller: str
    name: str

    def ping(self) -> None:
        self.world.parties[self.name].runner.serving().ping()

    def describe(self) -> Profile:
        return self.world.parties[self.name].describe()

    def get_part(self, part: str, most_bytes: int) -> bytes:
        content = self.world.parties[self.name].runner.serving().part(part, self.caller)
        self.world.parties[self.caller].bytes_sent += len(content)
        return content

    def calibrate(self, example: messages.Example) -> None:
        self.world.parties[self.name].runner.serving().receive(self.caller, example)

    def tally(self) -> messages.Tally:
        return self.world.parties[self.name].tally()

    def offer(self) -> messages.Offer:
        return self.world.parties[self.name].runner.rounds.offer()

    def add_up(self, share: messages.MaskedShare) -> messages.Total:
        total = self.world.parties[self.name].runner.rounds.add_up(self.caller, share, seconds=0)
        self.world.parties[self.caller].bytes_sent += len(share.content) + len(total.content)
        return total


@contextmanager
def _as_party(name: str) -> Iterator[None]:
    try:
        yield
    except HmrError as error:
        raise type(error)(f"party {name!r}: {error}") from error


class InProcess:
    scheduler: Scheduler

    def __init__(self, job: Job, watcher: Watcher) -> None:
        self._job, self._watcher = job, watcher
        self.prepared: dict[str, Preparation] = {}
        self.parties: dict[str, Participant] = {}
        self._sessions = Sessions()

    def _prepare(self, number: int) -> Profile:
        settings = self._job.parties[number]
        with _as_party(settings.name):
            prepared = Preparation(settings, lambda text: self._watcher.note(f"{settings.name}: {text}"))
            profile = prepared.for_run(self._job.settings).describe()
        self.prepared[settings.name] = prepared
        return profile

    def profiles(self) -> list[Profile]:
        return [self._prepare(number) for number in range(len(self._job.parties))]

    def scheduler_link(self, caller: str) -> messages.SchedulerLink:
        return _SchedulerLink(self, caller)

    def peer_link(self, caller: str, name: str) -> messages.PeerLink:
        return _PeerLink(self, caller, name)

    def start_party(self, name: str, out: Path) -> None:
        prepared, link = self.prepared[name], self.scheduler_link(name)
        runtime = LocalRuntime(prepared.settings.threads or 1, shared=self._sessions, device=prepared.scoring_device())
        party = Participant(
            prepared, out / "parties" / name, link, lambda member: self.peer_link(name, member.name), runtime
        )
        party.address = f"{name}:0"
        self.parties[name] = party

    def run(self, out: Path, order: Order) -> None:
        self.scheduler = Scheduler(files.owner_only_folder(out / "scheduler"), order)
        for name in self.prepared:
            self.start_party(name, out)
        with threadpool_limits(self._job.parties[0].threads):
            while not all(party.finished for party in self.parties.values()):
                for name, party in self.parties.items():
                    try:
                        with _as_party(name):
                            report = party.step()
                    except Unreachable:
                        continue  # a peer has yet to take its own step
                    if report and report.outcome == "review":
                        time.sleep(0.2)
                if failure := self.scheduler.state.run.failure:
                    raise HmrError(failure)
                self._watcher.progress(self.scheduler.status(curve=False))

    def close(self) -> None:
        for party in self.parties.values():
            party.database.close()
        if hasattr(self, "scheduler"):
            self.scheduler.ledger.database.close()
