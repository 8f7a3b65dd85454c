"""The paper's experiments with the paper's networks, which need a GPU. Each part is meant to take under ten minutes.

Fashion-MNIST is the paper's own. For its six scripts, --scripts names a folder with an .npz file for each party, named
as in `NETWORKS`, and test.npz. Every model is scored outside its run, by `hmr.load`.
"""

import json
import shutil
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hmr
from benchmarks import harness
from benchmarks.harness import Result
from benchmarks.images import WORK, fashion_split

NETWORKS = {
    "hiragana": "paper-hiragana",
    "katakana": "paper-katakana",
    "kanji": "paper-hiragana",
    "devanagari": "paper-devanagari",
    "hangul": "paper-devanagari",
    "letter": "paper-latin",
}
_BATCH, _LEAST_EPOCHS, _LEAST_STEPS = 256, 4, 1000


def _few_epochs(rows: int) -> dict[str, Any]:
    epochs = max(_LEAST_EPOCHS, round(_LEAST_STEPS * _BATCH / rows))
    return {"epochs": epochs, "batch_size": _BATCH, "learning_rate": 5e-4, "one_cycle": True}


def _is_right(model: Path, x: Any, y: Any) -> Any:
    loaded = hmr.load(model)
    return np.concatenate([loaded.predict(x[at : at + 8192]) == y[at : at + 8192] for at in range(0, len(y), 8192)])


def run(key: str, parties: Mapping[str, hmr.Party], test: Path, has_oracle: bool = False, **settings: Any) -> Result:
    """The oracle gives each image to the first model of the party that has its class."""
    out = WORK / "runs" / key
    shutil.rmtree(out, ignore_errors=True)  # a resumed run would have no time
    started = time.monotonic()
    summary = hmr.run(parties, out=out, holdout=0, **settings).summary
    found = {"seconds": time.monotonic() - started, "training seconds": summary["seconds"]["train"]}
    found |= {"examples": summary["examples_sent"], "megabytes": summary["bytes_sent"] / 1e6}
    found["megabytes on disk"] = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    if summary["examples_sent"]:
        found["seconds an example"] = summary["seconds"]["exchange"] / summary["examples_sent"]
    with np.load(test) as rows:
        x, y, started = rows["x"], rows["y"], time.monotonic()
    found |= {"accuracy": 100 * _is_right(out, x, y).mean(), "scoring seconds": time.monotonic() - started}
    if has_oracle:
        shares = {party["name"]: np.isin(y, party["classes"]) for party in summary["parties"]}
        right = [_is_right(out / "parties" / name / "own.hmr", x[own], y[own]) for name, own in shares.items()]
        found["oracle"] = 100 * np.concatenate(right).mean()
    shutil.rmtree(out)
    print(key, json.dumps({name: round(float(value), 2) for name, value in found.items()}), flush=True)
    return found


def on_fashion(split: str, key: str, **settings: Any) -> Result:
    paths, test = fashion_split(split)
    return run(key, {path.stem: hmr.Party(path) for path in paths}, test, model="paper-fashion", **settings)


def on_scripts(folder: Path, key: str, **settings: Any) -> Result:
    files = {name: folder / f"{name}.npz" for name in NETWORKS}
    options = {name: _few_epochs(len(np.load(path)["y"])) for name, path in files.items()}
    parties = {name: hmr.Party(files[name], model=NETWORKS[name], options=options[name]) for name in NETWORKS}
    return run(key, parties, folder / "test.npz", has_oracle=True, image_size=64, **settings)


def scripts_compactly(folder: Path, key: str, **settings: Any) -> Result:
    """With the default network and size of image, which a CPU can do."""
    parties = {name: hmr.Party(folder / f"{name}.npz") for name in NETWORKS}
    return run(key, parties, folder / "test.npz", has_oracle=True, **settings)


def scripts_pooled(folder: Path, key: str, **settings: Any) -> Result:
    x, y = (np.concatenate([np.load(folder / f"{name}.npz")[array] for name in NETWORKS]) for array in "xy")
    everything = hmr.Party(x, y, model="paper-devanagari", options=_few_epochs(len(y)))
    return run(key, {"pooled": everything}, folder / "test.npz", image_size=64, strategy="paper", budget=0, **settings)


def parts(scripts: Path) -> dict[str, Callable[..., Result]]:
    return {
        "3B-paper": partial(on_fashion, "3B", strategy="paper", budget=100),
        "7-paper": partial(on_fashion, "7", strategy="paper", budget=100),
        "3B-joint": partial(on_fashion, "3B", joint=True),
        "scripts-joint": partial(on_scripts, scripts, joint=True),
        "scripts-paper": partial(on_scripts, scripts, strategy="paper", budget=300),
        "scripts-cnn-joint": partial(scripts_compactly, scripts, joint=True),
        "scripts-pooled": partial(scripts_pooled, scripts),
    }


def main() -> None:
    parser = harness.arguments(__doc__, seeds=1)
    parser.add_argument("parts", nargs="+", choices=list(parts(Path())))
    parser.add_argument("--scripts", type=Path, default=WORK / "scripts", metavar="DIR")
    parser.add_argument("--first-seed", type=int, default=0, help="so that seeds can run side by side")
    given = parser.parse_args()
    for name in given.parts:
        for seed in range(given.first_seed, given.seeds):
            key = f"full-size-{name}-{seed}"
            harness.cached(key, partial(parts(given.scripts)[name], key=key, seed=seed))
        results = harness.finished(f"full-size-{name}-*")
        figures = {figure: harness.spread([result[figure] for result in results]) for figure in results[0]}
        harness.save("full_size", {name: {"seeds": len(results), **figures}})


if __name__ == "__main__":
    main()
