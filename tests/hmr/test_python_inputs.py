"""What people hand to `hmr.run` works, or is refused with a remedy."""

import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn

import hmr
from hmr_common.settings import PartySettings
from hmr_party.rows.declared_images import DeclaredImages
from hmr_party.rows.declared_table import DeclaredTable
from tests.support.data import simulate, stripes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = np.random.default_rng(0).normal(size=(300, 4)).astype("float32")
Y = X[:, :3].argmax(axis=1)
ONE_HOT, TENSOR = np.eye(3)[Y], torch.tensor(X)
QUICK = {"strategy": "paper", "budget": 0}
GATES = {"budget": 0, "tuning": {"steps": 20, "tree_rounds": 0}}


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, ONE_HOT),
        (X.tolist(), (ONE_HOT > 0).tolist()),
        (X, pd.DataFrame({"y": Y})),
        (TENSOR.clone().requires_grad_(), torch.tensor(Y)[:, None]),
        (list(TENSOR), list(torch.tensor(Y))),
        (scipy.sparse.csr_matrix(X), scipy.sparse.csr_matrix(ONE_HOT)),
    ],
    ids=range(6),
)
def test_every_form_of_the_same_rows_gives_the_same_model(x, y):
    model, plain = simulate([(x, y)], **QUICK).model, simulate([(X, Y)], **QUICK).model
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(model.predict_proba(x), plain.predict_proba(X))
    assert model.score(x, y) == plain.score(X, Y) > 0.9


def test_one_hot_columns_are_matched_by_name():
    names = np.array(["ant", "bee", "cat"])[Y]
    parties = [(X[left_out != Y], pd.get_dummies(names[left_out != Y])) for left_out in (0, 2)]
    model = simulate(parties, **QUICK).model
    assert model.classes_.tolist() == ["ant", "bee", "cat"] and model.score(X, names) > 0.8


@pytest.mark.parametrize(("x", "y"), [(X, Y), stripes(range(3))], ids=["table", "images"])
def test_one_hot_labels_in_an_archive_and_under_privacy_an_odd_one_affects_its_own_row(x, y):
    np.savez("a.npz", x=x, y=(labels := np.eye(3)[y]))
    assert simulate(["a.npz"], **QUICK).model.score(x, y) > 0.9
    labels[0] = 1
    np.savez("a.npz", x=x, y=labels)
    with pytest.raises(hmr.InputError, match="row 1 of `y` has several labels"):
        simulate(["a.npz"], **QUICK)
    reader, declared = (DeclaredTable, {"bounds": {"x1": (-4, 4)}}) if x.ndim == 2 else (DeclaredImages, {})
    found = reader(PartySettings(name="a", data="a.npz", **declared), []).labels
    assert found.tolist() == ["", *map(str, y[1:])]


def test_an_image_with_no_label_makes_no_class():
    x, y = stripes(range(2))
    assert simulate([(x, [None, *y[1:]])], **QUICK).model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("party", "remedy"),
    [
        ((X, ONE_HOT * 0.7 + 0.1), "argmax"),
        ((X, np.ones((300, 3))), "one run for each label"),
        ((X, [["a"], ["a", "b"]] * 150), "one run for each label"),
        ((X, pd.Series([{"a"}, {"a", "b"}] * 150)), "one run for each label"),
        ((X, ONE_HOT[:, 1:]), "add a column"),
        ((X, "label"), "use `label=`"),
        ((X, ONE_HOT[1:]), "300 rows and 299 labels"),
        (([[1, 2], [1]] * 150, Y), "Pad or cut"),
        ((scipy.sparse.csr_matrix((300, 50_000)), Y), "fewer columns"),
        ((X, Y, Y), "hmr.Party"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_refused_with_a_remedy(party, remedy):
    with pytest.raises(hmr.InputError, match=remedy):
        simulate([party], **QUICK)


def trained():
    layer = nn.Linear(4, 3, bias=False)
    layer.weight.data = 5 * torch.eye(3, 4)
    return layer.eval()


def own_model(model, y=Y, transport="in-process", **settings):
    """What the first party published, and the accuracy of that."""
    parties = [hmr.Party(X[:150], y[:150], model=model), (X[150:], y[150:])]
    party = simulate(parties, test=(X, y), transport=transport, **settings).summary["parties"][0]
    return party["model"], party["own"]["accuracy"]


@pytest.mark.parametrize(
    ("wrap", "name", "transport"),
    [
        (lambda module: torch.jit.trace(module, TENSOR[:2]), "Linear", "grpc"),
        (lambda module: nn.Sequential(torch.jit.script(module)), "Sequential", "in-process"),
        (torch.compile, "Linear", "in-process"),
    ],
)
def test_a_trained_module_is_published_as_itself_however_it_is_wrapped(wrap, name, transport):
    assert own_model(wrap(trained()), transport=transport, **GATES) == (name, 1)


def test_torchscript_is_trained_and_stored():
    torch.manual_seed(0)
    name, accuracy = own_model(torch.jit.script(nn.Linear(4, 3)), strategy="paper", budget=2)
    assert name == "Linear" and accuracy > 0.85


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Identity()])
def test_the_single_output_of_torchscript_may_be_a_probability_or_a_logit(last):
    layer = nn.Linear(4, 1, bias=False)
    layer.weight.data = 5 * torch.eye(1, 4)
    model = torch.jit.freeze(torch.jit.script(nn.Sequential(layer, last).eval()))
    assert own_model(model, X[:, 0] > 0, **GATES)[1] == 1


def test_an_exported_program_and_its_module_work_as_the_module_that_they_came_from():
    program = torch.export.export((module := trained()).eval(), (TENSOR[:2],))
    expected = "ExportedProgram", own_model(module, **GATES)[1]
    assert own_model(program, **GATES) == own_model(program.module(), **GATES) == expected


def test_models_that_cannot_work_are_refused_with_a_remedy():
    locked = trained()
    locked.lock = threading.Lock()
    frozen = torch.jit.freeze(torch.jit.script(nn.Linear(4, 3).eval()))
    with pytest.raises(hmr.InputError, match="Take that part out"):
        own_model(locked, **QUICK)
    with pytest.raises(hmr.InputError, match="unfrozen"):
        own_model(frozen, trained=False, **QUICK)
