"""A whole run on one machine: check the data, run the federation, and write what it leaves behind."""

import contextlib
import json
from pathlib import Path

from hmr.local import folders
from hmr.local.cluster import Cluster
from hmr.local.job import Job
from hmr.local.progress import Watcher
from hmr.report.result import Figures, TestSet, build_result
from hmr.report.snapshots import Snapshots
from hmr_common import files
from hmr_common.agreement import agree
from hmr_common.artefacts import find_artefacts, warnings_about
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.schema import Profile
from hmr_common.shared import SHARED_FILE, Shared

RESULT_FILE, REPORT_FILE = "result.json", "report.html"


def compare(job: Job, watcher: Watcher) -> list[Profile]:
    """What each party says of its data. Nothing is stored or sent."""
    with contextlib.closing(Cluster(job, watcher)) as cluster:
        watcher.doing("Reading the parties' data")
        return cluster.profiles()


def write_results(party: Path, out: Path, test: TestSet | None = None, snapshots: Snapshots | None = None) -> Figures:
    """From one party's copy of the model and of the shared figures."""
    from hmr.report.page import render

    shared = Shared.from_bytes(files.read(party / SHARED_FILE), party / SHARED_FILE)
    text = json.dumps(
        build_result(shared, Bundle.load(party / MODEL_FILE), test, snapshots), indent=1, ensure_ascii=False
    )
    result: Figures = json.loads(text)
    if out != party:
        files.write(out / MODEL_FILE, files.read(party / MODEL_FILE))
    files.write(out / RESULT_FILE, text.encode())
    files.write(out / REPORT_FILE, render(result).encode())
    return result


def run_job(job: Job, out: Path, watcher: Watcher, new_run: bool = False, in_process: bool = False) -> Figures:
    folders.check_usable(out)
    if in_process:
        from hmr.local.in_process import InProcess
    with contextlib.ExitStack() as stack:
        federation = InProcess(job, watcher) if in_process else Cluster(job, watcher)
        stack.callback(federation.close)
        watcher.doing("Reading the parties' data")
        profiles = federation.profiles()
        schema = agree(profiles, job.settings.summaries)
        notes = warnings_about(find_artefacts(profiles))
        test = TestSet(job.test, schema, job.test_reading, notes) if job.test is not None else None
        for note in notes:
            watcher.note(note)
        with files.owning(folders.claim(out)):
            files.private_folder(out / "parties")
            try:
                federation.run(out, new_run)
            finally:
                stack.close()
            watcher.doing("Scoring and writing the results")
            parties = [out / "parties" / party.name for party in job.parties]
            latest = max(
                parties,
                key=lambda party: (party / SHARED_FILE).stat().st_mtime if (party / SHARED_FILE).exists() else 0,
            )
            return write_results(latest, out, test, Snapshots(parties))
