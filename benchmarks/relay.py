"""The relay: an exchange through it against a direct one, and the scheduler's memory with 32 outbound-only parties."""

import os
import re
import resource
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import grpc

from benchmarks import harness
from benchmarks.scale import HMR, parties_of
from hmr.status import status_reader
from hmr_common.errors import Unreachable
from hmr_common.net import rpc
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import enrol
from hmr_common.net.relay import RELAYED, WINDOW_BYTES
from hmr_common.protocol.messages import SyncRequest
from hmr_common.protocol.version import PROTOCOL
from hmr_common.records import digest
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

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


class OnePart(stubs.PartyServicer):
    """Stands in for a party that has published a large model."""

    content = os.urandom(PART_BYTES)

    def GetModel(self, request: pb.PartRequest, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        context.send_initial_metadata(())
        yield pb.Chunk(content=self.content, total_bytes=PART_BYTES, digest=request.digest)


def tries_to_fetch(peer: PeerClient) -> int:
    """Like a real party, it tries again after no answer."""
    for tries in range(1, 21):
        try:
            if peer.get_part(digest(OnePart.content), PART_BYTES) == OnePart.content:
                return tries
        except Unreachable as error:
            print(error, flush=True)
            time.sleep(0.5)
    raise RuntimeError("a part did not arrive")


def fetch_from_all(folder: Path, together: threading.Barrier, name: str) -> list[int]:
    """Enrol, join the run, and fetch the part from each other party. Returns the tries that each took."""
    member = enrol(folder / "fed" / "invitations" / f"{name}.invite", folder / name, patience=60)
    scheduler, server = member.scheduler_client(), rpc.new_server("hmr.v1.Party", workers=4)
    stubs.add_PartyServicer_to_server(OnePart(), server)  # type: ignore[abstract]
    with ExitStack() as stack:
        relay = stack.enter_context(closing(member.relay_link()))
        relay.serve("127.0.0.1", rpc.start(server, "127.0.0.1:0", member.credentials))
        stack.callback(server.stop, 0)
        run = scheduler.sync(SyncRequest(protocol=PROTOCOL)).run
        scheduler.sync(request := SyncRequest(run=run, address=RELAYED, protocol=PROTOCOL))
        together.wait()
        others = [each for each in scheduler.sync(request).members if each.name != name]
        peers, tries = [PeerClient(each, member.credentials, relay=relay) for each in others], []
        for peer in peers:  # all begin with the same peer, as real parties do, and the connections stay open
            tries.append(tries_to_fetch(peer))
            scheduler.sync(request)
        together.wait()
    return tries


def crowd() -> harness.Result:
    """All parties at once fetch a large part from every other.

    The scheduler is `hmr scheduler`. The parties are threads of this process, which train nothing. Each has its own
    certificate, server and stream to the relay.
    """
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each pair has five sockets here
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names = set_up(folder, CROWD, 1, True)
        scheduler = start(stack, folder, "scheduler", "fed")
        fetch = partial(fetch_from_all, folder, threading.Barrier(CROWD, timeout=300))
        with ThreadPoolExecutor(CROWD) as pool:
            tries = [count for counts in pool.map(fetch, names) for count in counts]
        found = {"pairs": len(tries), "retries": sum(tries) - len(tries), "part_bytes": PART_BYTES}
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
