"""`hmr party`: a party on a host of its own."""

import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hmr_common import files
from hmr_common.agreement import agree
from hmr_common.artefacts import find_artefacts, warnings_about
from hmr_common.errors import HmrError, InputError, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import identify
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import Enrolled
from hmr_common.net.metrics import serve_metrics
from hmr_common.protocol import REVISION, SyncRequest
from hmr_common.settings import RunSettings
from hmr_party import service
from hmr_party.learners.base import Setup
from hmr_party.learners.catalogue import make_learner
from hmr_party.local_data import LocalData
from hmr_party.models.export import export_base, reading_notes
from hmr_party.party import Participant
from hmr_party.preparation import Preparation
from hmr_party.user_code import blaming

_TRIAL_ROWS = 500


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
            "examples_received": ("Examples that ever arrived", lambda: len(party.log.entries("received"))),
            "versions_published": ("Model versions ever published", lambda: len(party.log.entries("published"))),
            "bytes": ("Bytes in the calls that this party made", lambda: party.bytes_sent),
            "finished": ("1 once the run has ended", lambda: party.finished),
        },
    )


def serve(prepared: Preparation, member: Enrolled, hosting: Hosting, at_end: Callable[[], None]) -> None:
    """Take part until the run ends, or with `keep_serving` until stopped. `at_end` follows each run."""
    addresses = hosting.listen, hosting.advertise
    with (
        files.owning(hosting.folder),
        service.serving(prepared, hosting.folder, member.credentials, member.scheduler, *addresses) as party,
    ):
        party.warns_of_artefacts = True
        if hosting.metrics:
            _gauges(party, hosting.metrics)
        try:
            service.take_part(party, hosting.patience)
        except Unreachable:
            if not party.has_results:
                raise
            prepared.note("no scheduler answered, so these are the last run's results; --patience waits for the next")
            party.resume_alone()
        except InputError:
            time.sleep(3)  # so that the peers can still read our profile, and name the same fault
            raise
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


def _trial(prepared: Preparation) -> str:
    """Train and export on a sample, as if the other parties' columns were ours."""
    profile = prepared.profile
    filled = tuple(column for column in profile.columns if column.type != "empty")
    schema = agree([profile.but(columns=filled, classes=(*profile.classes, "(another party's class)"))])
    rng = np.random.default_rng(0)
    local = LocalData.of(prepared.dataset, schema, profile, RunSettings(holdout=0), prepared.settings.policy)
    picked = np.union1d(np.unique(local.own.y, return_index=True)[1], rng.permutation(len(local.own))[:_TRIAL_ROWS])
    own, given = local.own[picked], prepared.given(local)
    setup = Setup(schema, local.classes, prepared.settings, prepared.dataset.layout, given=given and given[picked])
    with blaming("the model failed on a sample of the rows"):
        learner = make_learner(prepared.model, setup)
        learner.train(own, rng)
        base = export_base(learner, own, own.rows, False, rng)
        return ". ".join([f"{learner.name} trains and exports", *reading_notes(learner, base), *base.notes])


def _can_listen(address: str) -> str:
    host, port = rpc.split_address(address)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise HmrError(f"cannot listen on {address}: {error.strerror}") from None
    return f"{address} is free"


def check(
    prepared: Preparation, enrol: Callable[[], Enrolled], listen: str, heard: Callable[[RunSettings], None]
) -> Iterator[tuple[str, bool, str]]:
    """What was tested, whether it passed, and the detail. No row is sent, and the run is not joined.

    `heard` is given the run's settings, if the scheduler answers.
    """
    profile = prepared.profile_in(prepared.settings.policy.private)
    labels = prepared.declared.labels if profile.private else prepared.dataset.labels
    classes = set(labels) - {""} if profile.private else profile.classes
    yield "data", True, f"{np.sum(labels != ''):,} rows, {len(classes)} classes"
    trial = [] if profile.private else [("model", partial(_trial, prepared))]
    for what, test in (*trial, ("port", partial(_can_listen, listen))):
        try:
            yield what, True, test()
        except HmrError as error:
            yield what, False, str(error)
    what = "certificate"
    try:
        member = enrol()
        yield (what, True, f"for {profile.party}, until {identify(member.credentials.certificate).expires:%Y-%m-%d}")
        what, board = "scheduler", member.scheduler_client().sync(SyncRequest(revision=REVISION))
        heard(board.settings)
        prepared.check_run(board.settings)
        yield what, True, f"answers at {member.invitation.scheduler}, and accepts the certificate"
    except HmrError as error:
        yield what, False, str(error)
        return
    profiles = {profile.party: prepared.profile_in(board.settings.private)}
    for peer in (peer for peer in board.members if peer.name != profile.party):
        try:
            if peer.address:
                profiles[peer.name] = PeerClient(peer, member.credentials).describe().but(party=peer.name)
            yield (
                f"party {peer.name}",
                True,
                f"answers at {peer.address}" if peer.address else "has not joined; not tested",
            )
        except HmrError as error:
            yield f"party {peer.name}", False, str(error)
    for text in warnings_about(find_artefacts([profiles[m.name] for m in board.members if m.name in profiles])):
        prepared.note(text)
