"""A scheduler in the working folder, and calls from parties that do no work."""

import secrets
import time
from pathlib import Path

from hmr_common.protocol.messages import GrantRequest, Report, SyncRequest, Version
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.version import PROTOCOL
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler

PARTIES = ["a", "b", "c"]


def scheduler_for(settings, parties=PARTIES, clock=time.monotonic, **order):
    return Scheduler(Path(), Order(settings, parties, **order), clock)


def sync(scheduler, party, **said):
    usual = {"run": scheduler.state.run.id, "address": "h:1", "protocol": PROTOCOL}
    return scheduler.sync(party, SyncRequest(**usual | said))


def request(turn, receivers=("b",)):
    return GrantRequest(exchange=secrets.token_hex(16), turn=turn, receivers=receivers, commitment="c" * 64)


def at_a_turn(**options):
    """The scheduler, the party whose turn it is, and a grant for that party to ask for."""
    scheduler = scheduler_for(RunSettings(budget=2), **options)
    while (run := scheduler.state.run).stage != "turn":
        party = run.task.awaited[0]
        report = Report(task=run.task.number, version=Version(party=party, number=0, manifest=""))
        sync(scheduler, party, rows=5, report=report)
    sender = run.task.awaited[0]
    return scheduler, sender, request(run.task.number, (next(party for party in PARTIES if party != sender),))
