"""`--joint` on both panels and on Fashion-MNIST, with no example sent. `encoded` and `private` have their own lines."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import pandas as pd

from benchmarks import fashion, harness, noisy, panel, problems
from hmr.local.in_process import _PeerLink
from hmr_common.protocol.messages import MaskedShare, Total

FASHION_SPLITS = ("3B", "7")


@contextmanager
def counting_bytes() -> Iterator[Counter[str]]:
    """What each party sends to its peers: parts of its models, shares, and the totals that it adds up."""
    sent: Counter[str] = Counter()
    get_part, add_up = _PeerLink.get_part, _PeerLink.add_up

    def serving(link: _PeerLink, *given: Any) -> bytes:
        sent[link.name] += len(content := get_part(link, *given))
        return content

    def adding(link: _PeerLink, share: MaskedShare) -> Total:
        total = add_up(link, share)
        sent.update({link.caller: len(share.content), link.name: len(total.content)})
        return total

    with mock.patch.multiple(_PeerLink, get_part=serving, add_up=adding):
        yield sent


def _run(name: str, seed: int) -> harness.Result:
    with counting_bytes() as sent:
        if name in problems.NOISY:
            figures = noisy.run(problems.by_site(name, *problems.NOISY[name]), seed, joint=True)
        else:
            figures = panel.run(problems.load(name), seed, joint=True)
    return figures | {"most megabytes from a party": max(sent.values()) / 1e6, "megabytes": sent.total() / 1e6}


def on_a_table(name: str, seed: int) -> harness.Result:
    figures = harness.cached(f"joint-{name}-{seed}", partial(_run, name, seed))
    if name in problems.NOISY:
        sites = problems.by_site(name, *problems.NOISY[name])
        pooled = harness.cached(f"noisy-pooled-{name}", partial(noisy.pooled, sites))
        figures["under pooled"] = max(pooled["pooled logistic"], pooled["pooled boosting"]) - figures["model.hmr"]
        figures["rate against logistic"] = figures["rate"] / pooled["logistic rate"]
    else:
        figures["under pooled"] = panel.pooled(name) - figures["end"]
    print(name, seed, {key: round(value, 3) for key, value in figures.items()}, flush=True)
    return figures | {"problem": name}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="panel,noisy,fashion", help="any of panel, noisy and fashion")
    options = parser.parse_args()
    seeds = range(options.seeds)
    for part, names in {"panel": list(problems.PANEL), "noisy": list(problems.NOISY)}.items():
        if part in options.parts:
            runs = pd.DataFrame([on_a_table(name, seed) for seed in seeds for name in names])
            means = runs.groupby("problem", sort=False).mean()
            over_all = {"mean": means["under pooled"].mean(), "worst": means["under pooled"].max()}
            over_all["processor seconds"] = means["processor seconds"].sum()
            harness.save("joint", {str(name): row.round(3).to_dict() for name, row in means.iterrows()})
            harness.save("joint", {part: {key: round(value, 2) for key, value in over_all.items()}})
    for split in FASHION_SPLITS if "fashion" in options.parts else ():
        results = [fashion.run(split, "joint", seed, budget=0) for seed in seeds]
        gates = harness.spread([100 * result["curve"][1]["accuracy"] for result in results])
        harness.save("joint", {f"fashion {split}": harness.summarise(results, [0]) | {"gates": gates}})


if __name__ == "__main__":
    main()
