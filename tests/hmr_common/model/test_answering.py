"""Leaving each party out."""

import numpy as np
import pytest

from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.model.answering import together, without_each
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.settings import Reading
from tests.support.data import ring, simulate


@pytest.mark.parametrize("strategy", ["tuned", "paper"])
def test_leaving_each_party_out_gives_what_the_others_give_together(strategy, tmp_path):
    classes = [(0, 1), (1, 2), (2, 3, 4), (0, 5), (3, 0)]
    simulate([ring(own, seed=seed) for seed, own in enumerate(classes)], strategy=strategy, budget=0, out="out")
    bundle = Bundle.load(tmp_path / "out")
    (batch,) = queries(ring(seed=9), bundle.schema, Reading(), [])
    scorer = Scorer(batch.rows, bundle.schema, bundle.parts, LocalRuntime())
    found = dict(without_each(scorer, bundle.models))
    assert list(found) == [model.manifest.party for model in bundle.models]
    for party, answers in found.items():
        expected = together(scorer, [model for model in bundle.models if model.manifest.party != party])
        assert answers.classes == expected.classes
        np.testing.assert_allclose(answers.probabilities, expected.probabilities, atol=1e-5)
