"""A party that brings its own model, taken as far as its first base, with no federation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

from hmr_common.agreement.schemas import agree
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.rows import Labelled
from hmr_common.settings import PartySettings
from hmr_party.importers.catalogue import make_learner
from hmr_party.learners.base import Learner
from hmr_party.models.export import Base, export_base
from hmr_party.models.trial import Trial, try_model
from hmr_party.ordinary.own_data import OwnData
from hmr_party.ordinary.prepared import OrdinaryPrepared
from hmr_party.plugins.pickling import pickled
from hmr_party.rows.local_data import LocalData


@dataclass
class Brought:
    learner: Learner
    own: Labelled
    base: Base
    trial: Trial

    def published(self, rows=None):
        """The base's scores, by default for the party's own rows. It must be the model itself."""
        assert self.base.fields["agreement"] is None, self.base.notes
        return LocalRuntime().run("", {"": self.base.content}, rows or self.own.rows).scores


def party_with(model, x, y, **settings) -> OwnData:
    """`model` is an object or a setting, and `x` a DataFrame or an array of images."""
    if not isinstance(model, str):
        Path("brought.pkl").write_bytes(pickled(model))
        model = "brought.pkl"
    if hasattr(x, "iloc"):
        x.assign(label=np.asarray(y)).to_parquet(data := "own.parquet")
    else:
        np.savez(data := "own.npz", x=x, y=y)
    fields = {"name": "own", "data": data, "model": model, "threads": 1, **settings}
    return OrdinaryPrepared(PartySettings.parse(fields, "the test"), lambda note: None)


def bring(model, x, y, **settings) -> Brought:
    party, rng = party_with(model, x, y, **settings), np.random.default_rng(0)
    schema = agree([party.profile.but(classes=(*party.profile.classes, "another party's"))])
    local = LocalData.of(party.dataset, schema, party.profile, RunSettings(holdout=0), party.settings.policy)
    learner = make_learner(party.model, party.setup(schema, local))
    learner.train(local.own, rng)
    base = export_base(learner, local.own, local.own.rows, False, rng)
    return Brought(learner, local.own, base, try_model(learner, local.own, base))


def digit_images(classes=5, rows=200):
    digits = load_digits(n_class=classes)
    return (15 * digits.images[:rows]).astype(np.uint8), digits.target[:rows]


def fitted(module, x, y, steps=60):
    """Train a torch module in place."""
    x, optimiser = torch.as_tensor(x).float(), torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x), torch.as_tensor(y)).backward()
        optimiser.step()
    return module.eval()


def scores_of(module, x):
    return module(torch.as_tensor(x).float()).softmax(1).detach().numpy()
