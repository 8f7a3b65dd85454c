"""The one-page Algorithm 1 makes the exchanges that `--strategy paper` makes between processes."""

import re
import runpy

import numpy as np
import pytest

from hmr_common.rows import NUMBERS, Rows
from hmr_party.learners.linear import unit_rows
from hmr_party.methods.paper.method import Paper
from tests.support.data import ROOT, ring, simulate

EXAMPLE = ROOT / "examples" / "algorithm_1.py"
CLASSES = {"north": (0, 1, 3), "south": (1, 2, 4), "east": (0, 2, 4, 5)}


@pytest.mark.parametrize(("budget", "rows", "stop_reason"), [(25, 40, "budget"), (500, 6, "no_progress")])
def test_it_makes_the_same_exchanges_from_the_same_draws(monkeypatch, budget, rows, stop_reason):
    example, names = runpy.run_path(str(EXAMPLE)), list(CLASSES)
    frames = {name: ring(classes, rows) for name, classes in CLASSES.items()}
    settings = {"strategy": "paper", "model": "linear", "budget": budget, "holdout": 0}
    distributed = simulate(frames, transport="grpc", **settings)

    draws, setups, choose = [], {}, Paper.choose

    def noted(method, task, *given):
        context = method.context
        setups[context.name] = context.setup.flat_view(context.local.training.rows)
        order = context.rng("order", task.epoch).permutation(len(context.local.training))
        draws.append((names.index(context.name), order))
        return choose(method, task, *given)

    monkeypatch.setattr(Paper, "choose", noted)
    simulate(frames, **settings)

    class Standardising(example["Party"]):
        """HMR's parties each standardise the columns in their own way, and then make the rows' length 1."""

        def __init__(self, name):
            self.view = lambda x: unit_rows(setups[name](Rows({NUMBERS: np.atleast_2d(x)})))
            x = frames[name][list("abc")].to_numpy()
            super().__init__(self.view(x), frames[name]["label"].to_numpy(str))
            self.x = x

        def scores(self, x):
            return super().scores(self.view(x))

        def calibrate(self, x, *given):
            super().calibrate(self.view(x)[0], *given)

    def replayed(among):
        assert draws[0][0] in among
        return draws.pop(0)

    found = list(example["algorithm_1"](list(map(Standardising, names)), budget, replayed))
    exchanges = [(names[sender], str(row + 1), [names[i] for i in to]) for sender, row, to, _ in found]
    assert exchanges == [(step["sender"], step["source"], step["receivers"]) for step in distributed.trace]
    assert [rho for *_, rho in found] == pytest.approx([step["margin"] for step in distributed.trace], abs=1e-4)
    assert (distributed.summary["stop_reason"], draws) == (stop_reason, [])
    assert len(found) > 10 and {len(to) for _, _, to, _ in found} == {1, 2}


def test_it_runs_and_the_manual_shows_it_as_it_is(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    before, after = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert after > before + 3
    code = EXAMPLE.read_text()
    assert code[code.index("class Party") : code.index("\n\nif __name__")] in (ROOT / "docs" / "method.md").read_text()
