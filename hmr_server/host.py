"""`hmr scheduler`: a federation's scheduler on a host of its own."""

import contextlib
import threading

import grpc

from hmr_common import allocator, logs
from hmr_common.net import expiry, rpc
from hmr_common.net.metrics import serve_metrics
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.storage import files
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs
from hmr_server import service
from hmr_server.federation import Federation
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler


class EnrolmentService(stubs.EnrolmentServicer):
    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    def Enrol(self, request: pb.EnrolRequest, context: grpc.ServicerContext) -> pb.EnrolReply:
        with rpc.answering(context, "Enrol"):
            certificate = self._federation.enrol(request.name, request.secret, request.signing_request)
            logs.event("enrolled", member=request.name)
            return pb.EnrolReply(certificate=certificate)


def _gauges(scheduler: Scheduler, address: str) -> None:
    serve_metrics(
        address,
        {
            "budget": ("Examples allowed", lambda: scheduler.state.run.settings.budget),
            "examples_sent": ("Budget spent", lambda: scheduler.state.run.account.spent),
            "parties_joined": ("Parties that have joined", lambda: len(scheduler.state.members)),
            "parties_absent": ("Parties that missed a deadline", lambda: len(scheduler.state.run.attendance.absent)),
            "task": ("The current task's number", lambda: scheduler.state.run.task.number),
            "finished": ("1 once the run has ended", lambda: scheduler.state.run.is_done),
        },
    )


def serve(
    federation: Federation,
    settings: RunSettings,
    listen: str | None = None,
    enrol_listen: str | None = None,
    metrics: str | None = None,
    new_run: bool = False,
    keep_serving: bool = False,
    update: bool = False,
    again: str = "",
) -> Scheduler:
    """Run to the end, or with `keep_serving` until stopped."""
    allocator.share_one_heap()
    credentials, own = federation.credentials(), federation.settings
    listen = listen or rpc.every_interface(own.scheduler)
    enrol_listen = enrol_listen or rpc.every_interface(own.enrolment)
    with files.owning(federation.folder), contextlib.ExitStack() as stack:
        stack.enter_context(expiry.watching(federation.current_certificates))
        order = Order(settings, own.parties, new_run, update, again)
        scheduler = Scheduler(federation.folder, order, federation=federation.identity())
        relay = stack.enter_context(service.serving(scheduler, listen, credentials, federation))
        # A port either demands a client certificate or never sees one, so enrolment has its own.
        enrolment = rpc.new_server("hmr.v1.Enrolment", workers=2)
        stubs.add_EnrolmentServicer_to_server(EnrolmentService(federation), enrolment)
        rpc.start(enrolment, enrol_listen, credentials, mutual=False)
        stack.callback(lambda: enrolment.stop(grace=1).wait())
        if metrics:
            _gauges(scheduler, metrics)
        logs.event("listening", address=listen, enrolment=enrol_listen, awaited=scheduler.state.run.task.awaited)
        service.supervise(scheduler)
        logs.event(
            "finished", stop_reason=scheduler.state.run.ending.stop_reason, absent=scheduler.state.run.attendance.absent
        )
        if keep_serving:
            threading.Event().wait()
        relay.wait_until_quiet(service.LINGER_SECONDS)
    return scheduler
