"""The scheduler's gRPC shell: who is calling, and protobuf in and out."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import grpc

from hmr_common.errors import Denied, HmrError
from hmr_common.names import certificate_name
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials, Identity
from hmr_common.net.rpc import answering
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.protocol import messages
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs
from hmr_server.relay import STREAMS_A_MEMBER, Relay
from hmr_server.scheduler import Scheduler

LINGER_SECONDS = 30.0
_PAUSE_SECONDS = 1.0  # five times the time between two ticks


class Membership(Protocol):
    def revoked(self) -> tuple[str, ...]:
        """Fingerprints of certificates, and names."""

    def onlookers(self) -> list[str]:
        """Those who may ask for the status without being parties."""

    def relayed(self) -> list[str]:
        """The parties that only dial out."""


class SchedulerService(stubs.SchedulerServicer):
    def __init__(self, scheduler: Scheduler, membership: Membership | None = None) -> None:
        self._scheduler, self._membership = scheduler, membership

    def _revoked(self) -> tuple[str, ...]:
        return self._membership.revoked() if self._membership else ()

    def _admit(self, context: grpc.ServicerContext, onlookers: bool = False) -> tuple[str, Identity]:
        identity = rpc.caller(context)
        if {identity.fingerprint, *identity.names} & set(self._revoked()):
            raise Denied("the certificate has been revoked")
        names = self._scheduler.state.run.parties
        names = names + self._membership.onlookers() if onlookers and self._membership else names
        if (name := rpc.only_name(identity, names)) is None:
            raise Denied("the certificate does not name exactly one member that may make this call")
        return name, identity

    def member(self, context: grpc.ServicerContext) -> str:
        """The caller's name, if it is any kind of member."""
        return self._admit(context, onlookers=True)[0]

    def Sync(self, request: pb.SyncRequest, context: grpc.ServicerContext) -> pb.Board:
        with answering(context, "Sync"):
            name, identity = self._admit(context)
            if request.run:
                rpc.split_address(request.address)
            tls_name = identity.unique_name or certificate_name(name)
            board = self._scheduler.sync(name, from_wire(request, messages.SyncRequest), tls_name)
            return to_wire(board.but(revoked=self._revoked()), pb.Board)

    def Grant(self, request: pb.GrantRequest, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Grant"):
            self._scheduler.grant(self._admit(context)[0], from_wire(request, messages.GrantRequest))
            return pb.Empty()

    def Confirm(self, request: pb.Confirmation, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Confirm"):
            self._scheduler.confirm(self._admit(context)[0], from_wire(request, messages.Confirmation))
            return pb.Empty()

    def GetStatus(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Status:
        with answering(context, "GetStatus"):
            self._admit(context, onlookers=True)
            return to_wire(self._scheduler.status(), pb.Status)


def _workers(scheduler: Scheduler) -> int:
    # Each party keeps one call waiting, and may make one more and send a heartbeat.
    return 3 * len(scheduler.state.run.parties) + 8


def listen(scheduler: Scheduler, address: str, credentials: Credentials) -> tuple[grpc.Server, int]:
    """For parties on this machine, which need no relay."""
    server = rpc.new_server("hmr.v1.Scheduler", _workers(scheduler))
    stubs.add_SchedulerServicer_to_server(SchedulerService(scheduler), server)
    return server, rpc.start(server, address, credentials)


@contextlib.contextmanager
def serving(scheduler: Scheduler, address: str, credentials: Credentials, membership: Membership) -> Iterator[Relay]:
    """The scheduler and the relay, on one port."""
    parties, service = scheduler.state.run.parties, SchedulerService(scheduler, membership)
    # Every stream that the relay may admit has a worker of its own, so none is taken from the scheduler's calls.
    streams = STREAMS_A_MEMBER * (len(parties) + len(membership.onlookers()))
    server = rpc.new_server("hmr.v1.Scheduler", _workers(scheduler) + streams, others=["hmr.v1.Relay"])
    stubs.add_SchedulerServicer_to_server(service, server)
    stubs.add_RelayServicer_to_server(relay := Relay(parties, service.member), server)
    rpc.start(server, address, credentials)
    try:
        yield relay
    finally:
        stopped = server.stop(grace=1)
        relay.close()
        stopped.wait()


def supervise(scheduler: Scheduler, each_tick: Callable[[], None] = lambda: None) -> None:
    """Enforce deadlines until the run has ended and the parties have heard so."""
    ended = None
    while True:
        scheduler.tick(_PAUSE_SECONDS)
        each_tick()
        state = scheduler.state
        if state.run.failure:
            raise HmrError(state.run.failure)
        if state.run.is_done:
            ended = ended or time.monotonic()
            if set(state.run.present) <= set(state.told_finished) or time.monotonic() - ended > LINGER_SECONDS:
                return
        time.sleep(0.2)
