"""The demo's comparison: the same parties and test rows under each choice, from real runs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hmr.local import runner
from hmr.local.job import job_from_file
from hmr.local.progress import Watcher
from hmr.report.records import Choice, RunResult
from hmr_common.rows import Array

_LEFT = {"model": "models", "gate": "gates", "sums": "sums", "shares": "masked gradients"}
_PAPERS_BUDGET = 20
_SHOWN_EXAMPLES = (5, 10, _PAPERS_BUDGET)


def _read(path: Path) -> tuple[Array, Array]:
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    return rows[:, :-1], rows[:, -1]


def _pooled(settings: Path) -> Choice:
    from hmr.demos.pooled import best_pooled

    job = job_from_file(settings, {})
    x, y = map(np.concatenate, zip(*(_read(Path(str(party.data))) for party in job.parties), strict=True))
    with threadpool_limits(1):
        kind, model = best_pooled(x, y, job.settings.seed)
        accuracy = float(model.score(*_read(job.test)))
    return Choice(kind="pooled", name=f"pooled, with {kind}", accuracy=accuracy, rows_sent=len(y), also_left="")


def _of_run(kind: str, name: str, result: RunResult) -> Choice:
    assert result.final
    kinds = {each.kind for each in result.left}
    accuracy, left = result.final.accuracy, ", ".join(name for kind, name in _LEFT.items() if kind in kinds)
    return Choice(kind=kind, name=name, accuracy=accuracy, rows_sent=result.rows_disclosed, also_left=left)


def _under_paper(result: RunResult) -> list[Choice]:
    """Its first point is the models combined plainly. A run that ends early gives its last point in any case."""
    assert result.alone and result.initial
    found = [
        Choice(kind="alone", name="alone, on average", accuracy=result.alone.accuracy, rows_sent=0, also_left=""),
        Choice(
            kind="plain",
            name="models combined plainly",
            accuracy=result.initial.accuracy,
            rows_sent=0,
            also_left="models",
        ),
    ]
    by_examples = {point.examples: point.accuracy for point in result.curve if point.accuracy is not None}
    for examples in sorted({*_SHOWN_EXAMPLES, result.examples_sent} & by_examples.keys() - {0}):
        name = f"paper, after {examples} examples"
        found.append(
            Choice(kind="paper", name=name, accuracy=by_examples[examples], rows_sent=examples, also_left="models")
        )
    return found


def tell(settings: Path, out: Path, watcher: Watcher) -> RunResult:
    """Give the default run's result, with every choice. The other runs are kept in `out`/choices."""

    def run(what: str, folder: Path, **changes: object) -> RunResult:
        watcher.doing(what)
        return runner.run_job(job_from_file(settings, changes), folder, Watcher())

    with ThreadPoolExecutor(1) as beside:
        pooled = beside.submit(_pooled, settings)
        default = run("Run 1 of 3: the default", out)
        paper = run(
            "Run 2 of 3: the paper's method", out / "choices" / "paper", strategy="paper", budget=_PAPERS_BUDGET
        )
        joint = run("Run 3 of 3: --joint", out / "choices" / "joint", joint=True)
    choices = [
        *_under_paper(paper),
        _of_run("default", "the default, with gates", default),
        _of_run("joint", "--joint", joint),
    ]
    runner.write(result := replace(default, choices=[*choices, pooled.result()]), out)
    return result
