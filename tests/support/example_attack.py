"""What the published models show of the examples that a party received, against what they show of its own rows.

The attacker has every version and every proposal, and reads signs from them: a forest's scores, a gate's network and
its trees, each as it is and less the version before. It has two goals.

near   With no row to go by, it climbs each sign to its peaks. The figure is the median distance from a peak to the
       nearest row that was learned, in units of the usual distance between the party's neighbouring rows.
told   It is shown a row and its twin, and says which of them was learned. The twin is the nearest row of the same class
       and party among those that are kept out of the run. For an example, a coin decides which of the two arrives, so
       that being a violation is no clue. Guessing is right half of the time.

Each figure is that of the attacker's best sign.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import hmr
from hmr.report.snapshots import Snapshots
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import Bundle
from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.rows import NUMBERS, Array, Labelled, Rows
from hmr_party.run.context import Context
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import VersionPublished
from hmr_party.state.part_store import PartStore
from hmr_party.state.stores import HeldExample

Sign = Callable[[Array, Array], Array]  # from rows and their classes
Findings = dict[str, dict[str, list[float]]]  # by figure and sign
KINDS = ("forest", "network", "trees")
_KEPT_OUT = 0.3
_STARTS, _STEPS, _TRIES = 1000, 6, 60  # of a climb


def halves(seed: int) -> list[pd.DataFrame]:
    """Two parties all over one square, each with two classes of its own. So every example is foreign."""
    tables = [pd.DataFrame(x, columns=["u", "v"]) for x in np.random.default_rng(seed).uniform(0, 10, (2, 750, 2))]
    return [rows.assign(y=np.where(rows["u"] < 5, f"left {n}", f"right {n}")) for n, rows in enumerate(tables)]


def chequers(seed: int) -> list[pd.DataFrame]:
    """Both parties know the three classes, and the larger has few rows of one."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, (3000, 2))
    rows = pd.DataFrame(x, columns=["u", "v"]).assign(y=x.astype(int).sum(axis=1) % 3)
    larger = rows[1000:]
    return [rows[:1000], larger[(larger["y"] > 0) | (rng.random(len(larger)) < 0.1)]]


@dataclass(frozen=True)
class Table:
    x: Array
    y: Array

    @staticmethod
    def of(rows: pd.DataFrame, context: Context) -> "Table":
        schema = context.setup.schema
        x = rows[[column.name for column in schema.numbers]].to_numpy(np.float32)
        return Table(x, np.array([schema.positions[str(label)] for label in rows["y"]]))

    def twins(self, x: Array, y: Array, scale: Array) -> Array:
        """For each row, the nearest one here, which is of its class if any is."""
        return np.asarray(self.x[KDTree(np.c_[self.x / scale, 1e3 * self.y]).query(np.c_[x / scale, 1e3 * y])[1]])


def _sign(scorer_of: Callable[[Array], Scorer], model: Published, kind: str, x: Array, y: Array) -> Array:
    """How strongly that part of the model speaks for each row's class. One that it lacks is the reserved class."""
    scorer = scorer_of(x)
    is_class = class_numbers(scorer.schema, model.manifest) == y[:, None]
    assert model.gate
    if kind == "trees":
        return scorer.outputs(model.gate.trees).embedding[:, 0]
    if kind == "forest":
        scores = scorer.outputs(model.manifest.base).scores
        score = np.where(is_class.any(axis=1), (scores * is_class).sum(axis=1), 1 - scores.sum(axis=1))
        return np.asarray(score.round(5))
    scores, odds = model.gate.opinion(scorer.features(model.gate.sources), is_class.shape[1])
    of_own_class = np.log((scores * is_class).sum(axis=1) + 1e-9) + odds[:, 0]
    return np.asarray(np.where(is_class.any(axis=1), of_own_class, -odds[:, 0]))


def _less(after: Sign, before: Sign) -> Sign:
    return lambda x, y: after(x, y) - before(x, y)


def _peaks(sign: Sign, classes: Array, everyone: Array, rng: np.random.Generator) -> Array:
    """One for each class. The climb starts from each column's values, which the sketches roughly give."""
    width, scale = everyone.shape[1], everyone.std(axis=0)
    tried = np.tile(rng.permuted(everyone, axis=0)[:_STARTS], (len(classes), 1, 1))
    for step in range(_STEPS * width):
        heights = sign(tried.reshape(-1, width), np.repeat(classes, tried.shape[1])).reshape(len(classes), -1)
        best = tried[np.arange(len(classes)), heights.argmax(axis=1)]
        moves = np.zeros((len(classes), _TRIES, width), np.float32)
        moves[:, 1:, step % width] = rng.standard_normal((len(classes), _TRIES - 1)) / 2 ** (step // width)
        tried = np.clip(best[:, None] + moves * scale, *np.quantile(everyone, [0, 1], axis=0).astype(np.float32))
    return np.asarray(best)


def _proposals(folder: Path, parts: Snapshots) -> Iterator[tuple[Published, Published, Sequence[str]]]:
    """Each with the version before it, and the examples that are new in it. It may have been rejected."""
    for old, new in itertools.pairwise(DisclosureLog(open_state(folder)).of_kind(VersionPublished)):
        if new.learned:
            manifest = Published.at(new.manifest, parts).manifest
            proposed = manifest.but(gate=manifest.proposal, base=manifest.proposed_base or manifest.base)
            yield Published.at(old.manifest, parts), Published.load(proposed, parts), new.learned


def attack(parties: Sequence[pd.DataFrame], seed: int, **settings: Any) -> Findings:
    rng, labelled = np.random.default_rng(seed), Context.labelled
    names = [f"party{number}" for number in range(len(parties))]
    is_out = [rng.random(len(rows)) < _KEPT_OUT for rows in parties]
    inside = {name: rows[~out] for name, rows, out in zip(names, parties, is_out, strict=True)}
    outside = {name: rows[out] for name, rows, out in zip(names, parties, is_out, strict=True)}
    contexts: dict[str, Context] = {}
    tossed: dict[str, tuple[Array, Array, int]] = {}  # by exchange: the row that arrived, the other, and their class

    def everyone(context: Context) -> Array:
        return Table.of(pd.concat(parties), context).x

    def by_a_coin(context: Context, examples: Sequence[HeldExample]) -> Labelled:
        contexts[context.name], sent = context, labelled(context, examples)
        for held, x, y in zip(examples, sent.rows.inputs[NUMBERS], sent.y, strict=True):
            if held.example.exchange not in tossed:
                twin = Table.of(outside[held.sender], context).twins(x[None], y[None], everyone(context).std(axis=0))
                first, second = rng.permutation([x, twin[0]])
                tossed[held.example.exchange] = first, second, y
        return Labelled(Rows({NUMBERS: np.array([tossed[held.example.exchange][0] for held in examples])}), sent.y)

    findings: Findings = defaultdict(lambda: defaultdict(list))

    def note(
        whose: str, signs: dict[str, Sign], new: Table, twins: Array, learned: Array, own: Table, x: Array
    ) -> None:
        scale = x.std(axis=0)
        spacing = np.median(KDTree(own.x / scale).query(own.x / scale, k=2)[0][:, 1])
        for name, sign in signs.items():
            lead = sign(new.x, new.y) - sign(twins, new.y)
            findings[f"told, {whose}"][name] += ((np.sign(lead) + 1) / 2).tolist()
            peaks = _peaks(sign, np.unique(new.y), x, rng)
            findings[f"near, {whose}"][name] += (KDTree(learned / scale).query(peaks / scale)[0] / spacing).tolist()

    with tempfile.TemporaryDirectory() as scratch:
        with mock.patch.object(PartStore, "keep_only"), mock.patch.object(Context, "labelled", by_a_coin):
            hmr.run(inside, out=scratch, transport="in-process", holdout=0, threads=1, label="y", seed=seed, **settings)
        bundle, runtime = Bundle.load(Path(scratch)), LocalRuntime()
        for name, context in contexts.items():
            folder = Path(scratch, "parties", name)
            parts, own, x = Snapshots([folder]), Table.of(inside[name], context), everyone(context)

            def scorer_of(x: Array, parts: Snapshots = parts) -> Scorer:
                return Scorer(Rows({NUMBERS: x}), bundle.schema, parts, runtime)

            def signs_of(model: Published, kinds: Sequence[str]) -> dict[str, Sign]:
                return {kind: partial(_sign, scorer_of, model, kind) for kind in kinds}

            proposals, so_far = list(_proposals(folder, parts)), x[:0]
            for before, after, exchanges in proposals:
                arrived, twins, y = map(np.array, zip(*map(tossed.__getitem__, exchanges), strict=True))
                old, new = signs_of(before, KINDS[:2]), signs_of(after, KINDS[:2])
                changes = {f"{kind}, less the last": _less(new[kind], old[kind]) for kind in new}
                so_far = np.vstack([so_far, arrived])
                note("received", new | changes, Table(arrived, y), twins, so_far, own, x)
            twins = Table.of(outside[name], context).twins(own.x, own.y, x.std(axis=0))
            note("own", signs_of(proposals[-1][1], KINDS), own, twins, own.x, own, x)
    return findings


def figures(runs: Sequence[Findings]) -> dict[str, Any]:
    """Over all those runs together. Each figure comes with every sign's."""
    found: dict[str, Any] = {}
    for figure in sorted(runs[0]):
        middle, best = (np.median, min) if figure.startswith("near") else (np.mean, max)
        values = {sign: np.concatenate([run[figure][sign] for run in runs]) for sign in runs[0][figure]}
        by_sign = {sign: round(float(middle(each)), 2) for sign, each in values.items()}
        found[figure] = {"best": best(by_sign.values()), "tries": len(values["forest"]), **by_sign}
    return found
