"""`hmr party`: a party on a host of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hmr_common.errors import InputError, Unreachable
from hmr_common.net import expiry
from hmr_common.net.enrolment import Enrolled
from hmr_common.net.metrics import serve_metrics
from hmr_common.storage import files
from hmr_party import service
from hmr_party.party import Participant
from hmr_party.preparation import Preparation
from hmr_party.state.entries import Received, VersionPublished


@dataclass(frozen=True)
class Hosting:
    folder: Path
    listen: str
    advertise: str
    patience: float | None
    metrics: str | None = None
    keep_serving: bool = False


def _gauges(party: Participant, address: str) -> None:
    serve_metrics(
        address,
        {
            "rows_disclosed": ("Distinct rows that ever left", lambda: len(party.log.rows_disclosed())),
            "examples_received": ("Examples that ever arrived", lambda: len(party.log.of_kind(Received))),
            "versions_published": ("Model versions ever published", lambda: len(party.log.of_kind(VersionPublished))),
            "bytes": ("Bytes in the calls that this party made", lambda: party.bytes_sent),
            "finished": ("1 once the run has ended", lambda: party.finished),
        },
    )


def _take_part_or_resume(party: Participant, patience: float | None) -> None:
    try:
        service.take_part(party, patience)
    except Unreachable:
        if not party.has_results:
            raise
        party.prepared.note("no scheduler answered, so these are the last run's results; --patience waits for the next")
        party.resume_alone()


def serve(prepared: Preparation, member: Enrolled, hosting: Hosting, at_end: Callable[[], None]) -> None:
    """Take part until the run ends, or with `keep_serving` until stopped. `at_end` follows each run."""
    route = hosting.listen, hosting.advertise, member.proxy
    with (
        files.owning(hosting.folder),
        expiry.watching(lambda: {member.invitation.name: member.credentials.certificate}),
        service.serving(prepared, hosting.folder, member.credentials, member.scheduler, *route, relays=True) as party,
    ):
        party.warns_of_artefacts = True
        if hosting.metrics:
            _gauges(party, hosting.metrics)
        try:
            _take_part_or_resume(party, hosting.patience)
        except InputError as error:
            if not (hosting.keep_serving and party.board and party.board.run == party.finished_run):
                time.sleep(3)  # so that the peers can still read our profile, and name the same fault
                raise
            # Rows change after a run as a matter of course, and a supervisor would restart this party for ever.
            prepared.note(f"{error}. The results stay as they are, and this party waits for the next run")
            while not party.next_run_has_begun():
                time.sleep(1)
            prepared.read_again()
            prepared.keep_in(party.folder)
            service.take_part(party, hosting.patience)
        at_end()
        while hosting.keep_serving:
            time.sleep(1)
            try:
                party.step()  # hears of revocations, a raised budget or a new run
            except Unreachable:
                continue
            if not party.finished:
                service.take_part(party, hosting.patience)
                at_end()
