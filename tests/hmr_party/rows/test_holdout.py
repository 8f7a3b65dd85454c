import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from hmr_common.kinds.catalogue import kind_of
from hmr_common.rows import Rows
from hmr_common.schema import Column, Schema
from hmr_party.rows import holdout
from tests.support.data import simulate

TABLE = kind_of(Schema(classes=("a",), columns=tuple(Column(name=name, type="number") for name in "xyz")))


def held(numbers, seed=0):
    return holdout.lots(holdout.case_keys(TABLE, Rows({"numbers": numbers.astype(np.float32)})), seed) < 0.2


@given(st.integers(0, 2**32))
def test_a_rows_side_depends_on_that_row_alone(seed):
    rng = np.random.default_rng(seed)
    numbers, some = rng.normal(size=(1000, 3)), rng.permutation(1000)[:700]
    assert 140 < held(numbers, seed).sum() < 260
    assert (held(numbers[some], seed) == held(numbers, seed)[some]).all()
    assert (held(np.tile(numbers, (3, 1)), seed) == np.tile(held(numbers, seed), 3)).all()


def test_common_rows_of_a_coarse_table_are_on_both_sides():
    numbers = np.random.default_rng(0).integers(2, size=(2000, 3))
    shares = pd.Series(held(numbers)).groupby(numbers @ [1, 2, 4]).mean()
    assert shares.between(0.1, 0.3).all()


def test_copies_of_rows_do_not_inflate_the_reported_accuracy():
    """The labels are noise, so only memory could beat a half."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 4)), columns=list("abcd")).assign(label=rng.integers(2, size=600))
    parties = [pd.concat([rows[:400]] * 4), pd.concat([rows[200:]] * 4)]
    assert simulate(parties, model="forest", budget=0).accuracy < 0.6


def test_a_class_is_never_held_back_whole():
    y = np.array([0, 0, 1, 2, 2])
    assert holdout.keep_every_class(np.array([1, 0, 1, 1, 1], bool), y).tolist() == [True, False, False, False, False]
