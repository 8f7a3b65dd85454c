"""A whole run on one machine: check the data, run the federation, and write what it leaves behind."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from hmr.local import folders, repeats
from hmr.local.cluster import Cluster
from hmr.local.job import Job
from hmr.local.progress import Watcher
from hmr.predict.json_form import as_dict, from_dict
from hmr.report.on_test_rows import TestSet
from hmr.report.own_rows import with_own_rows
from hmr.report.records import RunResult, Verdict
from hmr.report.result import build_result
from hmr.report.snapshots import Snapshots
from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.agreement.schemas import agree_for
from hmr_common.errors import HmrError, InputError
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.versions import deliver, earlier_model, keep_version
from hmr_common.protocol.disclosures.wording import in_one_line
from hmr_common.schema import Profile, Schema
from hmr_common.storage import files
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.own_scores import OwnScores
from hmr_party.state.shared import SHARED_FILE, Shared
from hmr_party.state.stores import PartyStore
from hmr_server.ledger import Ledger
from hmr_server.orders import Order
from hmr_server.status import status_of

RESULT_FILE, REPORT_FILE = "result.json", "report.html"


def compare(job: Job, watcher: Watcher) -> list[Profile]:
    """What each party says of its data. Nothing is stored or sent."""
    with contextlib.closing(Cluster(job, watcher)) as cluster:
        watcher.doing("Reading the parties' data")
        return cluster.profiles(trial=True)


def _keep_the_earlier(folder: Path, digest: str, owner_only: bool) -> None:
    """Another model's result and report go to versions/, as that model did."""
    try:
        earlier = json.loads(files.read(folder / RESULT_FILE))
        version, is_another = int(earlier.get("version", 1)), earlier.get("digest") != digest
    except (InputError, ValueError, TypeError, AttributeError):  # there is none, or it is damaged
        return
    for path in (folder / RESULT_FILE, folder / REPORT_FILE):
        if is_another and path.exists():
            keep_version(path, version, owner_only)


def write(result: RunResult, folder: Path, owner_only: bool = False) -> None:
    from hmr.report.page import render

    _keep_the_earlier(folder, result.digest, owner_only)
    text = json.dumps(as_dict(result), indent=1, ensure_ascii=False)
    files.write(folder / RESULT_FILE, text.encode(), owner_only)
    files.write(folder / REPORT_FILE, render(result).encode(), owner_only)


def _write_for_party(for_all: RunResult, party: Path, shared: Shared, schema: Schema) -> RunResult:
    """The shared figures, and those that are for this party alone."""
    result = with_own_rows(for_all, OwnScores.load(party, shared.status.run), schema, shared.totals or HeldBackTotals())
    write(result, party, owner_only=True)
    return result


def own_verdicts(result: RunResult, out: Path) -> dict[str, Verdict]:
    """From the parties' own results, in the folder of a run on one machine."""
    verdicts = {}
    for party in result.parties:
        path = out / "parties" / party.name / RESULT_FILE
        own = from_dict(RunResult, json.loads(files.read(path))).own_rows if path.exists() else None
        if own:
            verdicts[party.name] = own.verdict
    return verdicts


def _with_logs(shared: Shared, parties: Sequence[Path]) -> Shared:
    """The first release's tallies say less of what left than the logs that are at hand."""
    tallies = dict(shared.tallies)
    if any(not tally.left for tally in tallies.values()):
        for folder in (folder for folder in parties if (folder / STATE_FILE).exists()):
            with contextlib.closing(open_state(folder, create=False)) as database:
                name = PartyStore(database).name
                if name in tallies and not tallies[name].left:
                    tallies[name] = DisclosureLog(database).with_totals(tallies[name], shared.status.run)
    return shared.but(tallies=tallies)


def write_results(
    party: Path,
    out: Path,
    test: TestSet | None = None,
    snapshots: Snapshots | None = None,
    parties: Sequence[Path] = (),
) -> RunResult:
    """From one party's copy of the model and of the shared figures. Each of `parties` gets its own report too."""
    shared = Shared.from_bytes(files.read(party / SHARED_FILE), party / SHARED_FILE)
    bundle = Bundle.load(party / MODEL_FILE).compared_with(shared.status.final_versions)
    earlier = (
        earlier_model(out, shared.status.earlier_models, bundle.schema) if test and shared.status.changes else None
    )
    result = build_result(_with_logs(shared, parties or [party]), bundle, test, snapshots, earlier)
    if out == party:
        return _write_for_party(result, party, shared, bundle.schema)
    deliver(out / MODEL_FILE, bundle.to_bytes() if bundle.shortfall else files.read(party / MODEL_FILE))
    write(result, out)
    for folder in filter(Path.is_dir, parties):
        _write_for_party(result, folder, shared, bundle.schema)
    return result


def _best_copy(out: Path, parties: Sequence[Path]) -> Path:
    """The party whose model comes closest to the final versions that the scheduler recorded."""
    ledger = Ledger(out / "scheduler", create=False)
    with contextlib.closing(ledger.database):
        status = status_of(ledger.states()[-1], ledger)
    final, faults = status.marks[-1].versions, {}
    for party in parties:
        if not (party / SHARED_FILE).exists() or not (party / MODEL_FILE).exists():
            continue
        shared = Shared.from_bytes(files.read(party / SHARED_FILE), party / SHARED_FILE)
        if (shared.status.run, shared.status.spent) != (status.run, status.spent):
            continue  # left by an earlier run, or an earlier budget
        bundle = Bundle.load(party).compared_with(status.final_versions)
        outdated = shared.status.marks[-1].versions != final
        faults[party] = outdated, len(bundle.lacking), len(bundle.stale), len(parties) - len(shared.tallies)
        if not any(faults[party]):
            break
    if not faults:
        raise HmrError("no party holds the results of this run; the same command resumes")
    return min(faults, key=faults.__getitem__)


def _with_earlier_schema(profiles: Sequence[Profile], out: Path) -> list[Profile]:
    """As the parties will describe themselves, so that data which does not fit is refused before anything changes."""
    earlier = Bundle.load(out).schema.to_bytes().decode() if (out / MODEL_FILE).exists() else ""
    return [profile.but(earlier_schema=earlier) for profile in profiles]


def run_job(job: Job, out: Path, watcher: Watcher, order: Order | None = None, in_process: bool = False) -> RunResult:
    order = order or repeats.order_of(job)
    folders.check_usable(out)
    if order.update and not (out / "scheduler").exists():
        raise InputError(f"--update goes on from an earlier run, and {out} holds none; check --out")
    if in_process:
        from hmr.local.in_process import InProcess
    with contextlib.ExitStack() as stack:
        federation = InProcess(job, watcher) if in_process else Cluster(job, watcher)
        stack.callback(federation.close)
        watcher.doing("Reading the parties' data")
        profiles = federation.profiles()
        schema = agree_for(job.settings, _with_earlier_schema(profiles, out) if order.update else profiles)
        notes = warnings_about(find_artefacts(profiles))
        test = (
            TestSet(job.test, schema, job.test_reading, notes, job.parties[0].device) if job.test is not None else None
        )
        for note in notes:
            watcher.note(note)
        watcher.announce(in_one_line(job.terms(schema)))
        with files.owning(folders.claim(out)):
            files.owner_only_folder(out / "parties")
            if reason := repeats.why_not_new(order, out):
                watcher.note(reason)
            try:
                federation.run(out, order)
            finally:
                stack.close()
            watcher.doing("Scoring and writing the results")
            parties = [out / "parties" / party.name for party in job.parties]
            best = _best_copy(out, parties)
            if test and (final := Bundle.load(best).schema).columns != schema.columns:  # a resumed run keeps its own
                test = TestSet(job.test, final, job.test_reading, [], test.device)
            return write_results(best, out, test, Snapshots(parties), parties)
