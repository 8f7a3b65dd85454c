"""The scheduler's gRPC shell: who is calling, and protobuf in and out."""

import time
from collections.abc import Callable
from typing import Protocol

import grpc

from hmr_common import protocol
from hmr_common.errors import Denied, HmrError
from hmr_common.names import certificate_name
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials, Identity
from hmr_common.net.rpc import answering
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs
from hmr_server.scheduler import Scheduler

_LINGER_SECONDS = 30.0
_PAUSE_SECONDS = 1.0  # five times the time between two ticks


class Membership(Protocol):
    def revoked(self) -> tuple[str, ...]:
        """Fingerprints of certificates, and names."""

    def onlookers(self) -> list[str]:
        """Those who may ask for the status without being parties."""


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

    def Sync(self, request: pb.SyncRequest, context: grpc.ServicerContext) -> pb.Board:
        with answering(context, "Sync"):
            name, identity = self._admit(context)
            if request.run:
                rpc.split_address(request.address)
            tls_name = identity.unique_name or certificate_name(name)
            board = self._scheduler.sync(name, from_wire(request, protocol.SyncRequest), tls_name)
            return to_wire(board.but(revoked=self._revoked()), pb.Board)

    def Grant(self, request: pb.GrantRequest, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Grant"):
            self._scheduler.grant(self._admit(context)[0], from_wire(request, protocol.GrantRequest))
            return pb.Empty()

    def Confirm(self, request: pb.Confirmation, context: grpc.ServicerContext) -> pb.Empty:
        with answering(context, "Confirm"):
            self._scheduler.confirm(self._admit(context)[0], from_wire(request, protocol.Confirmation))
            return pb.Empty()

    def GetStatus(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Status:
        with answering(context, "GetStatus"):
            self._admit(context, onlookers=True)
            return to_wire(self._scheduler.status(), pb.Status)


def listen(
    scheduler: Scheduler, address: str, credentials: Credentials, membership: Membership | None = None
) -> tuple[grpc.Server, int]:
    # Each party keeps one call waiting, and may make one more and send a heartbeat.
    server = rpc.new_server("hmr.v1.Scheduler", workers=3 * len(scheduler.state.run.parties) + 8)
    stubs.add_SchedulerServicer_to_server(SchedulerService(scheduler, membership), server)
    return server, rpc.start(server, address, credentials)


def supervise(scheduler: Scheduler, each_tick: Callable[[], None] = lambda: None) -> None:
    """Enforce deadlines until the run has ended and the parties have heard so."""
    ended = None
    while True:
        scheduler.tick(_PAUSE_SECONDS)
        each_tick()
        state = scheduler.state
        if state.run.failure:
            raise HmrError(state.run.failure)
        if state.run.stage == "done":
            ended = ended or time.monotonic()
            if set(state.run.present) <= set(state.told_finished) or time.monotonic() - ended > _LINGER_SECONDS:
                return
        time.sleep(0.2)
