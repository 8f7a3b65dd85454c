"""The relay: an exchange through it against a direct one, and the scheduler's memory with 32 outbound-only parties."""

import os
import re
import resource
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.scale import HMR, parties_of
from hmr.status import status_reader
from hmr_common.net.enrolment import enrol
from hmr_common.net.relay import RELAYED, WINDOW_BYTES
from hmr_common.settings import PartySettings
from hmr_party import service
from hmr_party.preparation import Preparation

CROWD = 32
PART_BYTES = 2 * WINDOW_BYTES  # enough to fill every connection's window


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def set_up(folder: Path, count: int, rows: int, relayed: bool, *flags: str) -> list[str]:
    """Write a federation and its parties' data, and return their names."""
    names = [f"site{number}" for number in range(count)]
    hub, enrolment, *addresses = free_addresses(2 + count)
    sites = [f"--party={name}={RELAYED if relayed else at}" for name, at in zip(names, addresses, strict=True)]
    init = [*HMR, "init", "fed", f"--scheduler={hub}", f"--enrolment={enrolment}", *sites, *flags]
    subprocess.run(init, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for name, frame in zip(names, parties_of(count, rows), strict=True):
        frame.to_csv(folder / f"{name}.csv", index=False)
    return names


def start(stack: ExitStack, folder: Path, *arguments: str) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen([*HMR, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def exchange(strategy: str, relayed: bool, seed: int) -> harness.Result:
    """Three parties and a scheduler, each a process. The model is quick to train, so that the network counts."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names = set_up(folder, 3, 1000, relayed, f"--strategy={strategy}", f"--seed={seed}", "--budget=50")
        running = [start(stack, folder, "scheduler", "fed")]
        for name in names:
            invitation = f"fed/invitations/{name}.invite"
            running.append(start(stack, folder, "party", invitation, f"{name}.csv", "--model=logistic", "--threads=1"))
        if any(process.wait() for process in running):
            raise RuntimeError("a member of the federation failed")
        status = status_reader(folder / "fed")()
    return {"seconds": status.seconds_exchange, "examples": status.spent}


def side_by_side(strategy: str, seed: int) -> harness.Result:
    """One straight after the other. Which goes first changes with the seed."""
    order = ("direct", "relayed") if seed % 2 else ("relayed", "direct")
    return {route: exchange(strategy, route == "relayed", seed) for route in order}


def peak_mb(process: int) -> float:
    """As Linux has recorded it, so no peak is missed between two samples."""
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return round(int(kilobytes) / 1024, 1)


def crowd() -> harness.Result:
    """A whole run, after which all parties at once fetch a large part from every other.

    The scheduler is `hmr scheduler`. The parties are threads of this process, each with its own stream to the relay.
    """
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each pair has five sockets here
    together, large = threading.Barrier(CROWD, timeout=900), os.urandom(PART_BYTES)
    found: harness.Result = {}

    def take_part(name: str) -> int:
        member = enrol(folder / "fed" / "invitations" / f"{name}.invite", folder / name, patience=60)
        prepared = Preparation(PartySettings(name=name, data=folder / f"{name}.csv", model="logistic"), print)
        route = member.credentials, member.scheduler, "127.0.0.1:0", RELAYED
        with service.serving(prepared, folder / name, *route, relays=True) as party:
            service.take_part(party, 300)
            part = party.parts.add(large)
            if together.wait() == 0:
                found.update(peak_mb_after_run=peak_mb(scheduler.pid), transfer_seconds=-time.monotonic())
            place = names.index(name)
            others = names[place + 1 :] + names[:place]
            fetched = sum(party.peer(other).get_part(part, PART_BYTES) == large for other in others)
            if together.wait() == 0:
                found["transfer_seconds"] = round(found["transfer_seconds"] + time.monotonic(), 1)
            return fetched

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names = set_up(folder, CROWD, 100, True, "--strategy=paper", "--budget=3")
        scheduler = start(stack, folder, "scheduler", "fed", "--serve")
        with ThreadPoolExecutor(CROWD) as pool:
            pairs = sum(pool.map(take_part, names))
        status = status_reader(folder / "fed")()
        found |= {"pairs": pairs, "part_bytes": PART_BYTES, "examples": status.spent, "absent": len(status.absent)}
        return found | {"peak_mb": peak_mb(scheduler.pid)}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="paper,tuned,crowd")
    options, summary = parser.parse_args(), dict[str, object]()
    for strategy in (name for name in ("paper", "tuned") if name in options.parts):
        seeds = range(options.seeds)
        pairs = [harness.cached(f"relay-{strategy}-{seed}", partial(side_by_side, strategy, seed)) for seed in seeds]
        seconds = {route: [pair[route]["seconds"] for pair in pairs] for route in ("direct", "relayed")}
        summary[strategy] = {route: [round(each, 2) for each in times] for route, times in seconds.items()} | {
            "examples": [pair["relayed"]["examples"] for pair in pairs],
            "ratio": round(sum(seconds["relayed"]) / sum(seconds["direct"]), 2),
        }
    if "crowd" in options.parts:
        summary["crowd"] = harness.cached("relay-crowd", crowd)
    harness.save("relay", summary)


if __name__ == "__main__":
    main()
