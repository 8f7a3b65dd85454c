import numpy as np
import pytest

from hmr_common.kinds.catalogue import kind_of
from hmr_common.protocol.messages import Report
from hmr_party.methods.paper import method as paper
from hmr_party.models.export import Base
from tests.support.data import simulate
from tests.support.tasks import around_tasks


def garbage(schema):
    return b"\xff" * 64


def fails_on_real_rows(schema):
    """The probe's made-up numbers are never negative."""
    graph = kind_of(schema).graph()
    return graph.finish(
        {"scores": graph.op("Softmax", graph.op("Sqrt", graph.columns("numbers", [0, 1])))}
    ).SerializeToString()


def too_few_classes(schema):
    return (graph := kind_of(schema).graph()).finish({"scores": graph.filled(1, 1.0)}).SerializeToString()


@pytest.mark.parametrize("bad", [garbage, fails_on_real_rows, too_few_classes])
def test_the_others_go_on_when_a_peer_publishes_a_bad_model(bad, monkeypatch):
    export = paper.export_base

    def corrupt(learner, *arguments):
        base = export(learner, *arguments)
        return Base(bad(learner.setup.schema), base.fields, None) if learner.setup.settings.name == "east" else base

    def carry_on_regardless(context, perform, task):
        corrupted = context.name == "east" and context.own and context.own.manifest.version
        return Report(task=task.number, outcome="no_progress") if corrupted else perform(task)

    monkeypatch.setattr(paper, "export_base", corrupt)
    around_tasks(monkeypatch, carry_on_regardless)
    found = simulate(strategy="paper", budget=12)
    assert found.summary["examples_sent"] > 3
    assert found.summary["parties"][0]["stale"] == ["east"]
    assert "east" in found.model.parties_
    assert np.isfinite(found.model.predict_scores(np.array([[-1.0, -1, -1]]))).all()
