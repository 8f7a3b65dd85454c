"""site.hmr: model.hmr, moved towards one party's own cases. The party's `site_model` fits how far.

    log P(y) = own * log(own base(y) + floor) + others * log(model.hmr(y)) + bias(y) + a constant

The own base scores 0 for a class that it does not know, which the floor keeps possible.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hmr_common.model.arrays import Matrix, softmax
from hmr_common.schema import Schema

if TYPE_CHECKING:
    from hmr_common.model.parts import Manifest

SITE_FILE = "site.hmr"
OWN_FILE = "own.hmr"  # the party's first model by itself
_LEAST_PROBABILITY = 1e-6  # one step of a score


class SiteFormula:
    """The formula above, laid out for one list of models. Columns count through `classes`."""

    def __init__(self, manifests: Sequence["Manifest"], schema: Schema) -> None:
        self.own, self.adaptation = next((place, m.adaptation) for place, m in enumerate(manifests) if m.adaptation)
        numbers = [[schema.positions[label] for label in manifest.classes] for manifest in manifests]
        self.classes = np.unique(np.concatenate(numbers))  # in the schema, of those that some party knows
        self.columns = [np.searchsorted(self.classes, known) for known in numbers]  # of each model's classes
        self._bias = np.array([self.adaptation.bias.get(schema.classes[number], 0.0) for number in self.classes])

        knows = np.zeros((len(manifests), len(self.classes)), bool)
        for place, known in enumerate(self.columns):
            knows[place, known] = True
        sizes = knows * np.array([[self.adaptation.parties.get(manifest.party, 1.0)] for manifest in manifests])
        sizes[self.own] = 0
        sizes[self.own] = sizes.sum(axis=0) == 0
        self.shares = sizes / sizes.sum(axis=0)  # models x classes: each one's share among the other parties
        # For each class, the model that is named when it wins.
        self.speakers = np.where(knows[self.own], self.own, self.shares.argmax(axis=0))

    def log_own(self, own_base: Matrix, zeros: Matrix) -> Matrix:
        """`zeros` has a column for each class."""
        logs = zeros + np.log(self.adaptation.floor)
        logs[:, self.columns[self.own]] = np.log(own_base + self.adaptation.floor)
        return logs

    def log_model(self, scores: Sequence[Matrix], zeros: Matrix) -> Matrix:
        """From each party's scores in the combination."""
        for matrix, columns in zip(scores, self.columns, strict=True):
            zeros[:, columns] = np.maximum(zeros[:, columns], matrix)
        best = zeros + _LEAST_PROBABILITY
        return np.log(best / best.sum(axis=1, keepdims=True))

    def probabilities(self, log_own: Matrix, log_model: Matrix) -> Matrix:
        return softmax(self.adaptation.own * log_own + self.adaptation.others * log_model + self._bias)
