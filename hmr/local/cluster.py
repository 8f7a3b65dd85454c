"""A scheduler and a process for each party on this machine, over gRPC with throwaway certificates."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hmr.local.job import Job
from hmr.local.progress import Watcher
from hmr_common import allocator
from hmr_common.errors import HmrError, InputError
from hmr_common.names import SCHEDULER
from hmr_common.net.certificates import Authority
from hmr_common.protocol.messages import Status
from hmr_common.schema import Profile

Message = dict[str, Any]


class _Child:
    def __init__(
        self, name: str, package: str, threads: int, neighbours: int, inbox: "queue.Queue[tuple[_Child, Message]]"
    ) -> None:
        self.name = name
        self.title = "the scheduler" if package == "hmr_server" else f"party {name!r}"
        self.last_words: deque[str] = deque(maxlen=5)
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        limits |= allocator.environment(neighbours)
        # The caller's import path, so that a child can unpickle the caller's own classes.
        env = {"GRPC_VERBOSITY": "NONE", **os.environ, **limits, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", package], stdin=pipe, stdout=pipe, stderr=pipe, env=env, errors="replace"
        )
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
                self.last_words.append(line.strip())

    def order(self, **fields: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # its death is reported through the inbox
            print(json.dumps(fields), file=self.process.stdin, flush=True)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for listener in self._listeners:
            listener.join(1)
        for stream in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            with contextlib.suppress(OSError):
                stream.close()


class Cluster:
    """Only a party's own process opens its data. `close` ends every process."""

    def __init__(self, job: Job, watcher: Watcher) -> None:
        self._job, self._watcher = job, watcher
        self._inbox: queue.Queue[tuple[_Child, Message]] = queue.Queue()
        self._children: list[_Child] = []

    def _start(self, name: str, package: str, threads: int = 1) -> _Child:
        self._children.append(child := _Child(name, package, threads, len(self._job.parties), self._inbox))
        return child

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
            if key in message and child in children:
                answers[child] = message[key]
        return [answers[child] for child in children]

    def profiles(self) -> list[Profile]:
        for settings in self._job.parties:
            child = self._start(settings.name, "hmr_party", settings.threads or 1)
            child.order(settings=settings.model_dump(mode="json"), run=self._job.settings.model_dump())
        return [Profile(**profile) for profile in self._await(self._children, "profile")]

    def run(self, out: Path, new_run: bool, update: bool, again: str = "", arguments: str = "") -> None:
        parties, authority, settings = list(self._children), Authority.create(), self._job.settings
        scheduler = self._start(SCHEDULER, "hmr_server")
        scheduler.order(
            folder=str(out / "scheduler"),
            settings=settings.model_dump(),
            parties=[party.name for party in parties],
            new_run=new_run,
            update=update,
            again=again,
            arguments=arguments,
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
