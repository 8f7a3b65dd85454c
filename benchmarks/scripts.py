"""Six scripts: a party an alphabet, with differing networks. Omniglot stands in for the paper's data.

With --folders and --test it takes any folders of class/image files instead, a party each.
"""

from pathlib import Path
from typing import Any

import numpy as np

import hmr
from benchmarks import harness, plots
from benchmarks.images import SCRIPTS, WORK, omniglot_folders, trained_base
from hmr_common.agreement.schemas import agree
from hmr_common.data.images.image_set import Images
from hmr_common.records import digest
from hmr_common.rows import PIXELS
from hmr_common.settings import PartySettings

BUDGET = 300


def bases(name: str, folders: list[Path], side: int, seed: int) -> tuple[list[hmr.Party], Any]:
    """The parties with their trained networks, and one party that holds everything."""
    data = [Images(PartySettings(name="party", data=folder, image_size=(side, side)), []) for folder in folders]
    schema = agree([images.profile(str(number)) for number, images in enumerate(data)])
    pixels, shapes = [images.rows(schema).inputs[PIXELS] for images in data], list(SCRIPTS.values())
    parties = []
    for number, (folder, images, x) in enumerate(zip(folders, data, pixels, strict=True)):
        widths, dense = shapes[number % len(shapes)]
        path = trained_base(
            WORK / name / f"seed{seed}" / f"{number}.pkl",
            x,
            images.labels,
            100 * seed + number,
            widths=widths,
            dense=dense,
        )
        parties.append(hmr.Party(folder, model=path, trained=True, classes=images.classes))
    x, y = np.concatenate(pixels), np.concatenate([images.labels for images in data])

    def pooled() -> list[hmr.Party]:
        path = trained_base(WORK / name / f"seed{seed}" / "pooled.pkl", x, y, seed, dense=256)
        return [hmr.Party(x, y, model=path, trained=True, classes=sorted(set(y)))]

    return parties, pooled


def oracle(result: harness.Result) -> float:
    """Each test image goes to the party whose script it is in."""
    own = [party["own"] for party in result["parties"]]
    return float(100 * np.average([each["accuracy"] for each in own], weights=[each["rows"] for each in own]))


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--modes", default="tuned", help="paper, tuned or both, with a comma")
    parser.add_argument("--folders", type=Path, nargs="+")
    parser.add_argument("--test", type=Path)
    parser.add_argument("--image-size", type=int, default=32)
    options = parser.parse_args()
    if bool(options.folders) != bool(options.test):
        parser.error("--folders and --test go together")
    folders, test = (options.folders, options.test) if options.folders else omniglot_folders()
    usual = not options.folders and options.image_size == 32
    name = "scripts" if usual else "scripts_" + digest(repr([folders, test, options.image_size]).encode())[:8]
    shared = {"test": test, "threads": 1, "image_size": options.image_size}
    for seed in range(options.seeds):
        parties, pooled = bases(name, folders, options.image_size, seed)
        for mode in filter(None, options.modes.split(",")):
            harness.run(
                f"{name}-{mode}-{seed}", parties.copy, seed=seed, **harness.mode_settings(mode, BUDGET), **shared
            )
        if seed == 0:
            harness.run(f"{name}-pooled-0", pooled, strategy="paper", budget=0, **shared)
    runs = {mode: results for mode in ("paper", "tuned") if (results := harness.finished(f"{name}-{mode}-*"))}
    summary = {"pooled": harness.summarise(harness.finished(f"{name}-pooled-*"), [])}
    for mode, results in runs.items():
        summary[mode] = harness.summarise(results, (0, 50, 100, BUDGET)) | {
            "oracle": harness.spread(list(map(oracle, results)))
        }
    harness.save(name, summary)
    figure, axes = plots.panels(["Six scripts"])
    levels = {"pooled": summary["pooled"]["start"]["mean"], "oracle": summary[list(runs)[-1]]["oracle"]["mean"]}
    plots.curves(axes["Six scripts"], runs, levels, BUDGET)
    plots.save_figure(figure, name)


if __name__ == "__main__":
    main()
