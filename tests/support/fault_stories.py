"""What happens to the federation of `fault_world` in one seeded schedule, and the invariants that must then hold."""

import warnings
from collections import Counter
from itertools import takewhile
from pathlib import Path

import pandas as pd

from hmr.audit import audit
from hmr.audit.records import Audit
from hmr_common.model.bundle import Bundle
from hmr_common.model.versions import last_version
from hmr_common.names import SCHEDULER
from hmr_common.protocol.messages import MaskedShare
from hmr_party.state.entries import privacy_spent
from hmr_server.receipts import read_receipts
from tests.support.fault_world import BUDGET, CAP, EPSILON, World, write_parties

_JOINT_ROWS = 40  # of each class, so that every party has check rows to spare
_WEIGHING_BYTES = {8 * (1 + count + count**2) for count in (1, 2, 3)}  # a loss, its gradient and its Hessian


def _check_the_wire(world: World, budget: int) -> None:
    wire = world.on_the_wire
    assert len({exchange for *_, exchange in wire}) <= budget, "the budget was passed"
    rows = Counter(sender for sender, _ in {(sender, row) for sender, _, row, _ in wire})
    # No cap is promised where a party and the scheduler both went back before they had been in contact again.
    assert all(count <= CAP for sender, count in rows.items() if sender not in world.forgotten), "a cap was passed"


def _check_nothing_was_wasted(world: World) -> None:
    """Within one run and its updates. A restored party cannot know which rows it has sent."""
    wire = world.on_the_wire
    if not world.tampered:
        assert len({(receiver, row) for _, receiver, row, _ in wire}) == len(wire), "a row went twice to one receiver"
        assert len(world.scheduler_grants()) == world.scheduler.state.run.account.spent


def _check_epsilon(world: World, found: Audit) -> None:
    """Each draw of noise that left is paid for, and was asked for. A run's epsilon covers one of each kind."""
    draws = Counter((party, kind) for party, kind, _ in world.noised)
    for party in found.parties:
        most = max(draws[party.name, "statistics"], draws[party.name, "counts"])
        assert most * EPSILON <= privacy_spent(party.entries)[0], "more left with noise than the log counts"
        assert most <= 1 + world.injected["new order"], "epsilon was spent again with no new order"


def _is_of_the_weighing(total: MaskedShare) -> bool:
    return total.width == 8 and len(total.content) in _WEIGHING_BYTES


def _check_totals(world: World) -> None:
    """Rounds that begin again give the totals that they gave before, so no difference shows a party or fresh noise.

    The weighing is left out, with all after it. It rests on the peers' gates, which may have changed meanwhile.
    """
    for attempts in world.totals.values():
        seen: dict[int, bytes] = {}
        for totals in attempts.values():
            for total in takewhile(lambda total: not _is_of_the_weighing(total), (totals[n] for n in sorted(totals))):
                assert seen.setdefault(total.round, total.content) == total.content, "two totals of one round differ"
        world.injected["joint rounds begun again"] += len(attempts) - 1
    world.totals.clear()


def _bytes_in(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def _check_receipts(world: World) -> None:
    """By the bytes in the receivers' folders, and not by the audit. A row may have come again in another example."""
    receipts = [receipt for each in read_receipts(world.folders[SCHEDULER]) for receipt in each.examples]
    erased = {(receipt.exchange, receipt.receiver) for receipt in receipts if receipt.erased}
    called_erased = {(to, row) for _, to, row, exchange in world.on_the_wire if (exchange, to) in erased}
    sent_again = {(to, row) for _, to, row, exchange in world.on_the_wire if (exchange, to) not in erased}
    for receiver, row in called_erased - sent_again:
        if receiver in world.folders:
            assert row not in _bytes_in(world.folders[receiver]), "a receipt calls a row erased, and it is held"
            world.injected["receipts checked"] += 1


def _check_it_is_gone(world: World, rows: set[bytes]) -> None:
    """A restored log or ledger may have forgotten that a row was sent, or that its sender has left."""
    if not world.injected["restored party"] + world.injected["restored scheduler"]:
        stored = b"".join(_bytes_in(folder) for folder in world.folders.values())
        assert not any(row in stored for row in rows), "a row is still held after it was taken back"
        world.injected["rows taken back"] += len(rows)


def _play_and_check(world: World, budget: int, after: int = 0) -> int:
    """`budget` is that of all the runs so far, and `after` the last model's version. Returns the new one's."""
    knew_of_it = {SCHEDULER} | {name for name, folder in world.folders.items() if last_version(folder) >= after}
    with warnings.catch_warnings(action="ignore"):
        world.play()
    world.close()
    _check_the_wire(world, budget)
    found = audit(list(world.folders.values()))
    assert not found.faults, found.faults  # such as learning anything twice
    _check_epsilon(world, found)
    _check_totals(world)
    _check_receipts(world)
    bundles = [Bundle.load(party.folder) for party in world.parties.values()]
    models = {tuple(model.manifest.digest for model in bundle.models) for bundle in bundles}
    whole = 1 if world.job.settings.private else len(world.parties)
    assert [len(model) for model in models] == [whole], f"the parties hold different models: {models}"
    world.injected["joint models"] += any(model.joint for model in bundles[0].models)
    all_went_back = set(world.restored) >= knew_of_it  # a party that has just joined cannot tell
    assert min(bundle.version for bundle in bundles) > after or all_went_back, "a model's number was used again"
    return max(bundle.version for bundle in bundles)


def _counts(world: World) -> Counter[str]:
    return world.injected + Counter({"examples": len({exchange for *_, exchange in world.on_the_wire})})


def _sent_by(world: World, *senders: str) -> set[bytes]:
    return {row for sender, _, row, _ in world.on_the_wire if sender in senders}


def one_run(data: list[Path], out: Path, seed: int, joint: bool = False) -> Counter[str]:
    """Each of these plays one schedule and checks it. It returns the faults injected, and the examples sent."""
    _play_and_check(world := World(data[:3], out, seed, joint=joint), BUDGET)
    _check_nothing_was_wasted(world)
    return _counts(world)


def private_run(data: list[Path], out: Path, seed: int, joint: bool = False) -> Counter[str]:
    _play_and_check(world := World(data[:3], out, seed, private=True, joint=joint), budget=0)
    return _counts(world) + Counter({"noised draws": len(world.noised)})


def update(data: list[Path], out: Path, seed: int, joint: bool = False) -> Counter[str]:
    """A run of the first three parties. Then the third leaves, the fourth joins, and the first drops its sent rows."""
    version = _play_and_check(world := World(data[:3], out, seed, joint=joint), BUDGET)
    gone, rows = _sent_by(world, "p0", "p2"), pd.read_csv(data[0])
    rows[[row.tobytes() not in gone for row in rows[["a", "b"]].to_numpy("float32")]].to_csv(data[0], index=False)
    world.change_to([data[0], data[1], data[3]])
    _play_and_check(world, world.budget, version)
    _check_nothing_was_wasted(world)
    _check_it_is_gone(world, gone)
    return _counts(world)


def rejoining(data: list[Path], out: Path, seed: int, joint: bool = False) -> Counter[str]:
    """The third party leaves in one update, and is back in the next."""
    version = _play_and_check(world := World(data[:3], out, seed, joint=joint), BUDGET)
    for parties in (data[:2], data[:3]):
        world.change_to(parties)
        version = _play_and_check(world, world.budget, version)
    return _counts(world)


def new_run(data: list[Path], out: Path, seed: int, joint: bool = False) -> Counter[str]:
    """The third party is dropped by a new run, which is private in half of the schedules."""
    version = _play_and_check(world := World(data[:3], out, seed, joint=joint), BUDGET)
    gone = _sent_by(world, "p2")
    world.change_to(data[:2], by="new run", private=world.rng.random() < 0.5)
    _play_and_check(world, BUDGET + world.job.settings.budget, version)
    _check_it_is_gone(world, gone)
    return _counts(world)


# Seeds take these in turn, two at a time, since an odd seed has `tuned` and an even one `paper`.
STORIES = (one_run, update, one_run, private_run, rejoining, one_run, new_run, private_run, one_run, one_run)


def simulate(folder: Path, seed: int, joint: bool = False) -> Counter[str]:
    """One schedule, in an empty folder. With a joint model, each seed has the next story."""
    story = STORIES[(seed if joint else seed // 2) % len(STORIES)]
    data = write_parties(folder, 4, _JOINT_ROWS) if joint else write_parties(folder, 4)
    return story(data, folder / "out", seed, joint) + Counter({f"schedules of {story.__name__}": 1})
