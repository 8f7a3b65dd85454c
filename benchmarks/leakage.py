"""What still leaks: membership inference, and subtracting successive versions.

These are measurements of particular attacks. A better attack may find more.
"""

import itertools
import pickle
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score, roc_curve

import hmr
from benchmarks import datasets, harness
from benchmarks.reuse import MODELS
from hmr.report.snapshots import Snapshots
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array, Rows
from hmr_common.settings import Reading
from hmr_party.learners.linear import unit_rows
from hmr_party.models import leak_scan
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Sent, VersionPublished
from hmr_party.state.part_store import PartStore

Data = tuple[Any, Array]
LEARNERS: dict[str, dict[str, Any]] = {
    **{name: {"model": name} for name in ("logistic", "linear", "svm", "boosting", "mlp", "forest", "blend")},
    **{f"forest, leaves of {n}": {"model": "forest", "options": {"min_samples_leaf": n}} for n in (1, 10)},
    "boosting, 6 leaves": {"model": "boosting", "options": {"max_leaf_nodes": 6, "l2_regularization": 10.0}},
    "cnn": {"model": "cnn", "options": {"epochs": 20}},
}
# Models that come trained, and how many of their rows the party gives. They are tried under `tuned` only.
BROUGHT: dict[str, tuple[int, int | None, dict[str, Any]]] = {
    "a trained logistic model": (3, None, {}),
    "a trained logistic model, 100 rows": (3, 100, {}),
    "a trained forest": (0, None, {}),
    "a trained forest's stand-in": (0, None, {"publish": "stand-in"}),
}


def simulate(parties: Sequence[Any] | dict[str, Any], out: Path, **settings: Any) -> hmr.Result:
    return hmr.run(parties, out=out, transport="in-process", holdout=0, threads=1, **settings)


def rows_of(x: Any, bundle: Bundle) -> Rows:
    return Rows.join([batch.rows for batch in queries(x, bundle.schema, Reading(), [])])


def thirds(images: bool, seed: int) -> list[list[Data]]:
    """For each party: members, non-members, and the attacker's own rows of the same classes."""
    if images:
        x, y = load_digits(return_X_y=True)
        x, owner = x.reshape(-1, 8, 8) / 16, y // 5
    else:
        # With a tenth of the labels wrong: untypical rows are the ones that a model gives away.
        sample = datasets.load("drybean", seed)[0].drop_duplicates().sample(6000, random_state=seed)
        parties = datasets.deal(sample, datasets.DISJOINT["drybean"], seed, noisy=True)
        beans, owner = pd.concat(parties), np.repeat(range(3), list(map(len, parties)))
        x, y = beans.drop(columns="label").to_numpy(), beans["label"].to_numpy(str)
    third = np.random.default_rng(seed).integers(3, size=len(y))
    return [[(x[rows], y[rows]) for rows in ((owner == p) & (third == t) for t in range(3))] for p in np.unique(owner)]


def confidence(folder: Path, party: int, data: Data) -> Array:
    """Signs that each row is a member, one sign a line.

    They are the log odds of its true class by the party's base, by its whole model and by the combination, and
    then its gate's network, its gate's trees, and the base and both gates as the combination weighs them.
    """
    bundle = Bundle.load(folder)
    model, each = bundle.models[party], np.arange(len(data[1]))
    scorer = Scorer(rows_of(data[0], bundle), bundle.schema, bundle.parts, LocalRuntime())
    true = [model.manifest.classes.index(str(label)) for label in data[1]]
    together = scorer.all_scores(bundle.models)[0][party]
    scores = np.stack([scorer.outputs(model.manifest.base).scores, scorer.scores(model), together])[:, each, true]
    evidence = np.stack(np.broadcast_arrays(*scorer.evidence(model)))[:, each, true]
    say = np.dot(model.manifest.mixing or np.eye(len(evidence))[0], evidence)
    return np.vstack([np.log(scores + 1e-6) - np.log(1 + 1e-6 - scores), evidence[2:], say])


def membership(learner: str, mode: str, seed: int) -> harness.Result:
    """The best attack: any sign, as it is or less what the attacker's own run on similar rows gives."""
    shares = thirds(learner == "cnn", seed)
    kind, given, settings = BROUGHT[learner] if learner in BROUGHT else (None, None, LEARNERS[learner])
    settings = settings | {"seed": seed}

    def party(data: Data) -> Any:
        return data if kind is None else hmr.Party(data[0][:given], data[1][:given], model=MODELS[kind]().fit(*data))

    test = tuple(np.concatenate([share[1][part] for share in shares]) for part in (0, 1))
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        target, reference = Path(scratch, "target"), Path(scratch, "reference")
        run = settings | harness.mode_settings(mode, 10)
        accuracy = simulate([party(share[0]) for share in shares], target, test=test, **run).accuracy
        simulate([party(share[2]) for share in shares], reference, **run | {"budget": 0})
        for number, (inside, outside, _) in enumerate(shares):
            inside = inside[0][:given], inside[1][:given]
            asked = np.concatenate([inside[0], outside[0]]), np.concatenate([inside[1], outside[1]])
            member = np.arange(len(asked[1])) < len(inside[1])
            seen, expected = (confidence(folder, number, asked) for folder in (target, reference))
            attacks = [*seen, *(seen - expected)]
            figures.append([(roc_auc_score(member, a), np.interp(0.01, *roc_curve(member, a)[:2])) for a in attacks])
    by_attack = np.mean(figures, axis=0)
    auc, found = by_attack.max(axis=0)
    gate_auc = by_attack[:, 0].reshape(2, -1)[:, 3:5].max()
    return {"auc": auc, "gate_auc": gate_auc, "found_at_1_percent": 100 * found, "accuracy": 100 * (accuracy or 0)}


def _weights(model: Published, snapshots: Snapshots, width: int) -> Array | None:
    if model.gate:
        return model.gate.layers[0][0]
    arrays = leak_scan.constants(onnx.load_from_string(snapshots[model.manifest.base]))
    return (
        next((a for a in arrays if a.ndim == 2 and len(a) == width), None)
        if model.manifest.learner == "linear"
        else None
    )


def _guesses(before: Published, after: Published, scorer: Scorer, snapshots: Snapshots, folder: Path) -> dict[str, int]:
    """The candidate whose scores fell most, and the one that points most nearly along the change in weights."""
    if after.gate:
        fall = (scorer.evidence(before)[2] - scorer.evidence(after)[2]).ravel()
    else:
        fall = np.log(scorer.scores(before).sum(axis=1) + 1e-6) - np.log(scorer.scores(after).sum(axis=1) + 1e-6)
    guesses = {"scores": int(fall.argmax())}
    if after.gate:
        features = scorer.features(after.gate.sources)
    else:  # the preprocessing is in the published graph; the checkpoint is only a handier copy of it
        features = unit_rows(pickle.loads(next(folder.glob("checkpoints/*")).read_bytes()).view(scorer.rows))
    old, new = (_weights(model, snapshots, features.shape[1]) for model in (before, after))
    if old is not None and new is not None:
        direction = np.linalg.svd(new[:, : old.shape[1]] - old)[0][:, 0]
        guesses["weights"] = int((np.abs(features @ direction) / np.linalg.norm(features, axis=1)).argmax())
    return guesses


def subtraction(settings: dict[str, Any], seed: int) -> harness.Result:
    """A bystander who even holds the senders' rows, as a line-up, picks one for each new version."""
    parties = datasets.deal(
        datasets.load("pendigits", 0)[0].sample(1500, random_state=seed), datasets.DISJOINT["pendigits"], seed
    )
    hits: dict[str, list[bool]] = {"scores": [], "weights": [], "first": []}
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(PartStore, "keep_only"):
        simulate(parties, Path(scratch), budget=24, seed=seed, **settings)
        folders, bundle = sorted(Path(scratch, "parties").iterdir()), Bundle.load(Path(scratch))
        snapshots, logs = Snapshots(folders), [DisclosureLog(open_state(folder)) for folder in folders]
        starts = np.cumsum([0, *map(len, parties)])
        line = {e.exchange: starts[p] + int(e.source) - 1 for p, log in enumerate(logs) for e in log.of_kind(Sent)}
        everyone = rows_of(pd.concat(parties), bundle)
        for party, (folder, log) in enumerate(zip(folders, logs, strict=True)):
            others = np.r_[: starts[party], starts[party + 1] : starts[-1]]
            scorer, first = Scorer(everyone[others], bundle.schema, snapshots, LocalRuntime()), True
            for pair in itertools.pairwise(log.of_kind(VersionPublished)):
                if received := {line[exchange] for exchange in pair[1].learned} & set(others):
                    old, new = (Published.at(entry.manifest, snapshots) for entry in pair)
                    if proposal := new.manifest.proposal:  # every peer sees it, whether or not it is kept
                        new = Published.load(new.manifest.but(gate=proposal), snapshots)
                    right = {
                        k: others[guess] in received
                        for k, guess in _guesses(old, new, scorer, snapshots, folder).items()
                    }
                    for attack, hit in (right | ({"first": any(right.values())} if first else {})).items():
                        hits[attack].append(hit)
                    first = False
    return {attack: [sum(found), len(found)] for attack, found in hits.items()}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="membership,subtraction")
    parser.add_argument("--learners", default=";".join([*LEARNERS, *BROUGHT]), help="separated by semicolons")
    options = parser.parse_args()

    def over_seeds(key: str, compute: Any, seeds: int = options.seeds) -> list[harness.Result]:
        return [harness.cached(f"leakage-{key}-{seed}", partial(compute, seed)) for seed in range(seeds)]

    summary: harness.Result = {}
    for learner in options.learners.split(";") if "membership" in options.parts else ():
        for mode in ("tuned",) if "leaves" in learner or learner in BROUGHT else ("paper", "tuned"):
            results = over_seeds(f"{learner}-{mode}", partial(membership, learner, mode))
            means = {key: round(float(np.mean([result[key] for result in results])), 3) for key in results[0]}
            summary[f"membership {learner} {mode}"] = means | {"seeds": options.seeds}
    variants: dict[str, dict[str, Any]] = {
        "paper linear": {"strategy": "paper", "model": "linear"},
        "paper logistic": {"strategy": "paper", "model": "logistic"},
        **{f"tuned every {n}": {"model": "logistic", "publish_every": n} for n in (1, 3)},
    }
    for name, settings in variants.items() if "subtraction" in options.parts else ():
        results = over_seeds(f"subtraction-{name}", partial(subtraction, settings), 10)
        summary[f"subtraction {name}"] = {key: np.sum([r[key] for r in results], axis=0).tolist() for key in results[0]}
    harness.save("leakage", summary)


if __name__ == "__main__":
    main()
