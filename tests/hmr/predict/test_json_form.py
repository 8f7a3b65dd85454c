import pytest

from hmr.predict.json_form import as_dict
from tests.support.data import result, simulate
from tests.support.results import typed


@pytest.mark.parametrize("settings", [{}, {"holdout": 0}], ids=["held-back rows", "nothing to measure on"])
def test_a_result_is_read_back_as_it_was_written(settings):
    found = simulate(budget=0, out="out", **settings)
    shared, own = result("out"), result("out/parties/north")
    assert found.summary == shared
    assert as_dict(typed(shared)) == shared
    assert as_dict(typed(own)) == own
    # An absent key differs from a null one.
    assert "own_rows" not in shared
    assert (own["own_rows"] is None) == ("holdout" in settings)
    assert shared["promise"] is None
    assert "run_epsilon" not in shared["parties"][0]
