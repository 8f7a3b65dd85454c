"""A party's gRPC shell: who may call what, protobuf in and out, and the loop that drives the party."""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import grpc
from threadpoolctl import threadpool_limits

from hmr_common import allocator, limits, logs
from hmr_common.errors import Denied, HmrError, Throttled, Unreachable
from hmr_common.graphs.runtime import Runtime
from hmr_common.graphs.sandbox import Sandbox
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials
from hmr_common.net.clients import PeerClient, SchedulerClient
from hmr_common.net.relay import RELAYED, RelayLink
from hmr_common.net.rpc import answering
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.protocol import messages
from hmr_common.protocol.fields import Cells
from hmr_common.records import digest
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs
from hmr_party.masked_sums.rounds import WAIT_SECONDS
from hmr_party.party import Participant
from hmr_party.preparation import Preparation

CHUNK_BYTES = limits.MB
_RETRY_SECONDS = 0.5
PATIENCE = 86_400.0
_PATIENCE_WHEN_FINISHED = 10.0


class RateLimit:
    """A bucket of rows for each client, which refills over a minute."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most, self._clock = per_minute, clock
        self._used: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def take(self, client: str, rows: int) -> None:
        with self._lock:
            now = self._clock()
            used, then = self._used.get(client, (0.0, now))
            used = max(0.0, used - (now - then) * self._most / 60) + rows
            if used > self._most:
                raise Throttled(f"the limit is {self._most} rows a minute")
            self._used[client] = used, now


class PartyService(stubs.PartyServicer):
    def __init__(self, party: Participant) -> None:
        self._party = party
        self._policy = party.prepared.settings.policy
        self._limit = RateLimit(self._policy.client_rows_per_minute)

    def _admit(self, context: grpc.ServicerContext, parties: bool = True, clients: bool = False) -> str:
        identity, board = rpc.caller(context), self._party.board
        if board is None:
            raise Unreachable("this party has not yet heard from the scheduler")
        if {identity.fingerprint, *identity.names} & set(board.revoked):
            raise Denied("the certificate has been revoked")
        allowed = {member.name for member in board.members if parties} | set(self._policy.clients if clients else ())
        if (name := rpc.only_name(identity, allowed)) is None:
            raise Denied("the certificate does not name exactly one member that may make this call")
        return name

    def Ping(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Ping"):
            self._admit(context)
            self._party.runner.serving().ping()
            return pb.Empty()

    def Describe(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Profile:
        with answering(context, "Describe"):
            self._admit(context)
            return to_wire(self._party.describe(), pb.Profile)

    def GetModel(self, request: pb.PartRequest, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        context.send_initial_metadata(())  # tells the caller that this party is alive
        with answering(context, "GetModel"):
            caller = self._admit(context, clients=request.digest == "schema")
            content = self._party.runner.serving().part(request.digest, caller)
        whole, enclosed = digest(content), self._party.runner.context.enclosed.get(request.digest, ())
        for start in range(0, len(content), CHUNK_BYTES):
            piece, is_last = content[start : start + CHUNK_BYTES], start + CHUNK_BYTES >= len(content)
            yield pb.Chunk(content=piece, total_bytes=len(content), digest=whole, enclosed=enclosed if is_last else ())

    def Calibrate(self, request: pb.Example, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Calibrate"):
            sender = self._admit(context)
            self._party.runner.serving().receive(sender, from_wire(request, messages.Example))
            return pb.Empty()

    def Predict(self, request: pb.Cells, context: grpc.ServicerContext) -> pb.Prediction:
        with answering(context, "Predict"):
            client, cells = self._admit(context, parties=False, clients=True), from_wire(request, Cells)
            return to_wire(
                self._party.runner.serving().answer(client, cells, partial(self._limit.take, client)), pb.Prediction
            )

    def GetTally(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Tally:
        with answering(context, "GetTally"):
            self._admit(context)
            return to_wire(self._party.tally(), pb.Tally)

    def GetOffer(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Offer:
        with answering(context, "GetOffer"):
            self._admit(context)
            return to_wire(self._party.runner.rounds.offer(), pb.Offer)

    def AddUp(self, request: pb.MaskedShare, context: grpc.ServicerContext) -> pb.Total:
        with answering(context, "AddUp"):
            caller, share = self._admit(context), from_wire(request, messages.MaskedShare)
            return to_wire(self._party.runner.rounds.add_up(caller, share, WAIT_SECONDS), pb.Total)


def _beat(party: Participant, link: SchedulerClient, stopped: threading.Event) -> None:
    """Keep the party's name through a long task. Any failure is for the party's own next step to report."""
    while not stopped.wait(messages.HEARTBEAT_SECONDS):
        with contextlib.suppress(HmrError):
            party.contact.beat(link)


@contextlib.contextmanager
def serving(
    prepared: Preparation,
    folder: Path,
    credentials: Credentials,
    scheduler: tuple[str, str],
    listen: str,
    advertise: str = "",
    proxy: str = "",
    relays: bool = False,
    neighbours: int = 1,
) -> Iterator[Participant]:
    """A party that answers its peers. `scheduler` is its address and the name in its certificate.

    With `relays`, the scheduler has a relay. Even a party with an address then answers there too, for the callers that
    can reach only the scheduler. `neighbours` counts the parties on this machine.
    """
    relay = RelayLink(scheduler, credentials, proxy, outbound_only=advertise == RELAYED)

    def count(size: int) -> None:
        party.bytes_sent += size

    def connect(member: messages.Member) -> PeerClient:
        return PeerClient(member, credentials, count, relay)

    threads = prepared.settings.threads
    runtime: Runtime = Sandbox(threads or 1, neighbours=neighbours, device=prepared.scoring_device())
    server = rpc.new_server("hmr.v1.Party", workers=16 + limits.PARTIES)  # every peer may be waiting in AddUp
    stopped = threading.Event()
    try:
        contact = SchedulerClient(*scheduler, credentials, count, proxy)
        party = Participant(prepared, folder, contact, connect, runtime)
        stubs.add_PartyServicer_to_server(PartyService(party), server)
        host, port = rpc.split_address(listen)[0], rpc.start(server, listen, credentials)
        party.address = advertise or f"{host}:{port}"
        if relays:
            relay.serve(host, port)
        logs.event("listening", address=f"{host}:{port}", advertised=party.address)
        link = SchedulerClient(*scheduler, credentials, proxy=proxy)
        threading.Thread(target=_beat, args=(party, link, stopped), daemon=True).start()
        with threadpool_limits(threads):
            yield party
    finally:
        stopped.set()
        server.stop(grace=2).wait()
        relay.close()
        runtime.close()


def take_part(party: Participant, patience: float | None) -> None:
    """Do tasks until the run ends. Gives up when a peer or the scheduler stays out of reach for `patience`."""
    failing_since, last_complaint = None, 0.0
    while not party.finished:
        try:
            report = party.step(wait=True)
            failing_since = None
            if report:
                gc.collect()  # gRPC's finished calls are cycles, which hold on to what they carried
                allocator.give_back()
            if report and report.outcome == "review":
                time.sleep(_RETRY_SECONDS)
        except Unreachable as error:
            now = time.monotonic()
            failing_since = failing_since or now
            # A scheduler leaves once its run has ended, so a party that has the results need not wait long.
            if now - failing_since > (patience or (_PATIENCE_WHEN_FINISHED if party.has_results else PATIENCE)):
                raise Unreachable(f"gave up after {now - failing_since:.0f} s: {error}") from None
            if now - failing_since > 2 and now - last_complaint > 30:
                logs.warning("waiting", reason=str(error))
                last_complaint = now
            time.sleep(min(_RETRY_SECONDS, 0.05 + now - failing_since))
