"""A seeded simulation of crashes, lost replies, duplicates, delays, restored backups, second copies and failed scoring.

To use two cores, run it with `--share 1/2` and `--share 2/2` at once. The one that ends last saves the result.
"""

import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import harness
from benchmarks.fault_world import CAP, World, write_parties
from hmr.audit import audit
from hmr_common.model.bundle import Bundle

_BATCH = 50  # schedules that are cached together


def _check_the_wire(world: World) -> None:
    wire = world.on_the_wire
    assert len({exchange for *_, exchange in wire}) <= world.job.settings.budget, "the budget was passed"
    rows = Counter(sender for sender, _ in {(sender, row) for sender, _, row, _ in wire})
    assert max(rows.values(), default=0) <= CAP, "a cap was passed"
    if not world.tampered:  # a restored party cannot know which rows it has sent
        assert len({(receiver, row) for _, receiver, row, _ in wire}) == len(wire), "a row went twice to one receiver"
        assert len(world.scheduler_grants()) == world.scheduler.state.run.spent


def _play_and_check(world: World, parties: list[Path]) -> None:
    with warnings.catch_warnings(action="ignore"):
        world.play()
    world.close()
    _check_the_wire(world)
    assert not (faults := audit(list(world.folders.values())).faults), faults  # such as learning anything twice
    models = {
        tuple(model.manifest.digest for model in Bundle.load(party.folder).models) for party in world.parties.values()
    }
    assert [len(model) for model in models] == [len(parties)], f"the parties hold different models: {models}"


def _counts(world: World) -> Counter[str]:
    return world.injected + Counter({"examples": len({exchange for *_, exchange in world.on_the_wire})})


def simulate(data: list[Path], out: Path, seed: int) -> Counter[str]:
    """Play one schedule and check the invariants. Returns the faults injected, and the examples sent."""
    _play_and_check(world := World(data, out, seed), data)
    return _counts(world)


def simulate_update(data: list[Path], out: Path, seed: int) -> Counter[str]:
    """A run of the first three parties. Then the third leaves, the fourth joins, and the first drops its sent rows."""
    _play_and_check(world := World(data[:3], out, seed), data[:3])
    gone = {row for sender, _, row, _ in world.on_the_wire if sender in ("p0", "p2")}
    rows = pd.read_csv(data[0])
    rows[[row.tobytes() not in gone for row in rows[["a", "b"]].to_numpy("float32")]].to_csv(data[0], index=False)
    world.change_to(staying := [data[0], data[1], data[3]])
    _play_and_check(world, staying)
    # A restored log or ledger may have forgotten that a row was sent, or that its sender has left.
    if not world.injected["restored party"] + world.injected["restored scheduler"]:
        folders = [world.folders[path.stem] for path in staying]
        stored = b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())
        assert not any(row in stored for row in gone), "a row is still held after it was taken back"
        world.injected["rows taken back"] += len(gone)
    return _counts(world)


def _play(seeds: range, updates: bool = False) -> harness.Result:
    counts: Counter[str] = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                data = write_parties(Path(scratch), 4 if updates else 3)
                counts += (simulate_update if updates else simulate)(data, Path(scratch, "out"), seed)
            except Exception as error:  # the other schedules may show other faults
                print(f"schedule {seed} broke an invariant: {error!r}", flush=True)
                counts["broken schedules"] += 1
    return dict(counts)


def main() -> None:
    parser = harness.arguments(__doc__, seeds=2000)
    parser.add_argument("--share", default="1/1", metavar="K/N", help="play only the Kth of N shares of the seeds")
    parser.add_argument("--updates", action="store_true", help="follow each run with an update")
    options = parser.parse_args()
    share, shares = map(int, options.share.split("/"))
    batches = [range(start, min(start + _BATCH, options.seeds)) for start in range(0, options.seeds, _BATCH)]
    name = "updates" if options.updates else "simulation"
    keys = [f"faults-{name}-{seeds.start}-{seeds.stop}" for seeds in batches]
    for key, seeds in list(zip(keys, batches, strict=True))[share - 1 :: shares]:
        harness.cached(key, partial(_play, seeds, options.updates))
    played = [Counter(result) for key in keys for result in harness.finished(key)]
    if len(played) == len(keys):
        harness.save("faults", {name: {"schedules": options.seeds, **sum(played, Counter())}})
    if any(counts["broken schedules"] for counts in played):
        raise SystemExit("some schedules broke an invariant")


if __name__ == "__main__":
    main()
