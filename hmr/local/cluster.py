"""A scheduler and a process for each party on this machine, over gRPC with throwaway certificates."""

import contextlib
import json
import queue
import signal
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hmr.local.job import Job
from hmr.local.progress import Watcher
from hmr_common import allocator, forking
from hmr_common.errors import HmrError, InputError
from hmr_common.names import SCHEDULER
from hmr_common.net.certificates import Authority
from hmr_common.protocol.messages import Status
from hmr_common.schema import Profile
from hmr_party.learners.catalogue import is_network
from hmr_server.orders import Order

Message = dict[str, Any]


class _Child:
    def __init__(self, name: str, process: forking.Process, inbox: "queue.Queue[tuple[_Child, Message]]") -> None:
        self.name, self.process = name, process
        self.title = "the scheduler" if name == SCHEDULER else f"party {name!r}"
        self.last_words: deque[str] = deque(maxlen=5)
        self._listeners = [threading.Thread(target=t, args=(inbox,), daemon=True) for t in (self._logs, self._messages)]
        for listener in self._listeners:
            listener.start()

    def _messages(self, inbox: "queue.Queue[tuple[_Child, Message]]") -> None:
        for line in self.process.stdout or ():
            with contextlib.suppress(ValueError):
                inbox.put((self, json.loads(line)))
        code = self.process.wait()
        self._listeners[0].join(1)
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        inbox.put((self, {"ended": " ".join([cause, *self.last_words])}))

    def _logs(self, inbox: "queue.Queue[tuple[_Child, Message]]") -> None:
        for line in self.process.stderr or ():
            try:
                inbox.put((self, {"log": dict(json.loads(line))}))
            except (ValueError, TypeError):
                self.last_words.append(line.decode(errors="replace").strip())

    def order(self, **fields: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # its death is reported through the inbox
            self.process.stdin.write(json.dumps(fields).encode() + b"\n")
            self.process.stdin.flush()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for listener in self._listeners:
            listener.join(1)
        for stream in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            with contextlib.suppress(OSError):
                stream.close()


def _imports_for(job: Job) -> list[str]:
    """What the parties are sure to import. The last is then done with all the others loaded."""
    models = [party.model or "" for party in job.parties]
    has_images = any(Path(str(party.data)).suffix == ".npz" and not party.encoder for party in job.parties)
    has_networks = any(is_network(model) for model in models) or (has_images and not any(models))
    # torch imports its compiler when it makes its first optimiser, which takes as long as torch itself.
    learners = ["hmr_party.learners.network", "torch._dynamo"] if has_networks else ["hmr_party.learners.blend"]
    return [*learners, f"hmr_party.methods.{job.settings.method}.method", "hmr_party.warm"]


class Cluster:
    """Only a party's own process opens its data. `close` ends every process."""

    def __init__(self, job: Job, watcher: Watcher) -> None:
        self._job, self._watcher = job, watcher
        self._inbox: queue.Queue[tuple[_Child, Message]] = queue.Queue()
        self._children: list[_Child] = []
        self._allocation = allocator.environment(len(job.parties))
        self._forking = contextlib.ExitStack()

    def _start(self, name: str, package: str, imports: Sequence[str], threads: int = 1) -> _Child:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        process = forking.start(package, env=limits | self._allocation, imports=imports)
        self._children.append(_Child(name, process, self._inbox))
        return self._children[-1]

    def _await(self, children: Sequence[_Child], key: str) -> list[Any]:
        """That message from each of the children. Any child's failure ends the wait."""
        answers: dict[_Child, Any] = {}
        while len(answers) < len(children):
            child, message = self._inbox.get()
            if "error" in message:
                error = (InputError if message["status"] == 2 else HmrError)(f"{child.title}: {message['error']}")
                raise error from RuntimeError(message["traceback"])
            if "ended" in message:
                raise HmrError(f"{child.title} {message['ended']}. The same command resumes the run")
            if "note" in message:
                self._watcher.note(f"{child.name}: {message['note']}")
            if "progress" in message:
                self._watcher.progress(Status(**message["progress"]))
            if "log" in message and "command" in message["log"]:
                self._watcher.note(f"{child.name}: {message['log']['event']}; run `{message['log']['command']}`")
            if (log := message.get("log", {})).get("event") == "embedding":
                self._watcher.embedding(child.name, log["done"], log["total"])
            if log.get("event") == "training":
                self._watcher.training(child.name, log["done"], log["total"])
            if log.get("event") == "tried":
                self._watcher.announce(f"{child.name}: {log['what']}")
            if key in message and child in children:
                answers[child] = message[key]
        return [answers[child] for child in children]

    def profiles(self, trial: bool = False) -> list[Profile]:
        """With `trial`, each party also tries any model that it brings."""
        self._forking.enter_context(forking.fork_server(self._allocation))
        # The scheduler is forked first, while the server has loaded no numerical library.
        self._start(SCHEDULER, "hmr_server", ["hmr_server.service"])
        for settings in self._job.parties:
            child = self._start(settings.name, "hmr_party", _imports_for(self._job), settings.threads or 1)
            child.order(settings=settings.model_dump(mode="json"), run=self._job.settings.model_dump(), trial=trial)
        return [Profile(**profile) for profile in self._await(self._children[1:], "profile")]

    def run(self, out: Path, order: Order) -> None:
        (scheduler, *parties), authority, settings = self._children, Authority.create(), self._job.settings
        scheduler.order(
            folder=str(out / "scheduler"),
            order=vars(order) | {"settings": settings.model_dump()},
            credentials=asdict(authority.issue(SCHEDULER, days=30)),
        )
        (address,) = self._await([scheduler], "address")
        for party in parties:
            party.order(
                folder=str(out / "parties" / party.name),
                scheduler=address,
                credentials=asdict(authority.issue(party.name, days=30)),
                patience=settings.start_deadline,
                neighbours=len(parties),
            )
        self._await(parties, "done")

    def close(self) -> None:
        for child in self._children:
            child.process.kill()
        for child in self._children:
            child.end()
        self._forking.close()
