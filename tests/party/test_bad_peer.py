import numpy as np
import pytest

from hmr_common.model.graphs import Graph
from hmr_party import paper
from hmr_party.publishing import Base
from tests.support.data import simulate


def garbage(schema):
    return b"\xff" * 64


def fails_on_real_rows(schema):
    """The probe's made-up numbers are never negative."""
    graph = Graph(schema)
    return graph.finish(
        {"scores": graph.op("Softmax", graph.op("Sqrt", graph.columns("numbers", [0, 1])))}
    ).SerializeToString()


def too_few_classes(schema):
    return (graph := Graph(schema)).finish({"scores": graph.filled(1, 1.0)}).SerializeToString()


@pytest.mark.parametrize("bad", [garbage, fails_on_real_rows, too_few_classes])
def test_the_others_go_on_when_a_peer_publishes_a_bad_model(bad, monkeypatch):
    from hmr_common.protocol import Report
    from hmr_party.participation import Participation

    export, perform = paper.export_base, Participation.perform

    def corrupt(learner, *arguments):
        base = export(learner, *arguments)
        return Base(bad(learner.setup.schema), base.fields) if learner.setup.settings.name == "east" else base

    def carry_on_regardless(self, task):
        corrupted = self.site.name == "east" and self.own and self.own.manifest.version
        return Report(task=task.number, outcome="no_progress") if corrupted else perform(self, task)

    monkeypatch.setattr(paper, "export_base", corrupt)
    monkeypatch.setattr(Participation, "perform", carry_on_regardless)
    found = simulate(strategy="paper", budget=12)
    assert found.summary["examples_sent"] > 3
    assert found.summary["parties"][0]["stale"] == ["east"]
    assert "east" in found.model.parties_
    assert np.isfinite(found.model.predict_scores(np.array([[-1.0, -1, -1]]))).all()
