"""A join and a leave through --update, against runs from scratch, on three problems of the panel.

The last party joins the others. The one that leaves is whichever sent the most rows. A budget is given, or no row
would be sent.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import hmr
from benchmarks import harness, problems
from hmr_common.model.bundle import Bundle

PROBLEMS = ("pen-3", "beans-d5", "beans-7")


def _bases(folder: Path) -> set[str]:
    return {model.manifest.base for model in Bundle.load(folder).models}


def _found_at(markers: set[bytes], out: Path, members: list[str], pattern: str) -> set[bytes]:
    paths = (path for member in members for path in (out / "parties" / member).rglob(pattern) if path.is_file())
    stored = b"".join(path.read_bytes() for path in paths)
    return {marker for marker in markers if marker in stored}


def measure(name: str, seed: int) -> harness.Result:
    frames, test = problems.load(name)
    parties = {f"party{number + 1}": frame for number, frame in enumerate(frames)}

    def run(members: list[str], out: Path, **more: Any) -> hmr.Result:
        settings: dict[str, Any] = {"label": "y", "holdout": 0, "seed": seed, "transport": "in-process", "threads": 1}
        return hmr.run({member: parties[member] for member in members}, out=out, budget=50, **settings, **more)

    def accuracy(found: hmr.Result) -> float:
        return 100 * found.model.score(test, test["y"])

    with tempfile.TemporaryDirectory() as scratch:
        whole, grown, names = Path(scratch, "whole"), Path(scratch, "grown"), list(parties)
        from_scratch = run(names, whole)
        run(names[:-1], grown)
        before = _bases(grown)
        joined = run(names, grown, update=True)
        leaver = max(from_scratch.summary["parties"], key=lambda party: party["rows_sent"])["name"]
        staying = [member for member in names if member != leaver]
        markers = {row.tobytes() for row in parties[leaver].drop(columns="y").to_numpy("float32")}
        markers = _found_at(markers, whole, staying, "state.db*")  # those that were sent
        left, never = run(staying, whole, update=True), run(staying, Path(scratch, "never"))
        return {
            "from scratch": accuracy(from_scratch),
            "after a join": accuracy(joined),
            "rows from scratch": from_scratch.summary["rows_disclosed"],
            "rows for the join": joined.summary["rows_disclosed"],
            "bases retrained": len(before - _bases(grown)),
            "never had it": accuracy(never),
            "after a leave": accuracy(left),
            "leaver's rows before": len(markers),
            "leaver's rows after": len(_found_at(markers, whole, staying, "*")),
        }


def main() -> None:
    seeds = range(harness.arguments(__doc__).parse_args().seeds)
    for name in PROBLEMS:
        runs = [harness.cached(f"updates-{name}-{seed}", partial(measure, name, seed)) for seed in seeds]
        means = {key: harness.spread([run[key] for run in runs])["mean"] for key in runs[0]}
        harness.save("updates", {name: {"seeds": len(runs), **means}})


if __name__ == "__main__":
    main()
