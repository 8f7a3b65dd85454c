"""site.hmr: model.hmr, moved towards one party's own cases. The party's `site_model` fits how far.

    log P(y) = own * log(own base(y) + floor) + others * log(model.hmr(y)) + bias(y) + a constant

The own base scores 0 for a class that it does not know, which the floor keeps possible.

A file of format 2 holds only the bases. In place of log(model.hmr(y)) it has the mean of log(other base(y) + floor),
over the other parties that know y. Where none does, the own base takes their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hmr_common.margin import MaxModel, max_model
from hmr_common.model.arrays import softmax
from hmr_common.model.parts import Published
from hmr_common.rows import Array
from hmr_common.schema import Schema

if TYPE_CHECKING:
    from hmr_common.graphs.building import Graph

SITE_FILE = "site.hmr"
OWN_FILE = "own.hmr"  # the party's first model by itself
_LEAST_PROBABILITY = 1e-6  # one step of a score


def is_site_model(models: Sequence[Published]) -> bool:
    return any(model.manifest.adaptation for model in models)


@dataclass(frozen=True)
class SiteFormula:
    """The formula above, laid out for one list of models. Columns count through `classes`."""

    classes: Array  # the schema's numbers of the classes that some party knows
    columns: list[Array]  # for each model, the column of each of its classes
    shares: Array  # models x classes: each model's share in the mean of the others
    speakers: Array  # for each class, the model that is named when it wins
    own: int  # the site's place among the models
    floor: float
    own_weight: float
    others_weight: float
    bias: Array
    from_model: bool

    @staticmethod
    def of(models: Sequence[Published], schema: Schema) -> "SiteFormula":
        manifests = [model.manifest for model in models]
        own, adaptation = next((place, m.adaptation) for place, m in enumerate(manifests) if m.adaptation)
        numbers = [[schema.positions[label] for label in manifest.classes] for manifest in manifests]
        classes = np.unique(np.concatenate(numbers))
        columns = [np.searchsorted(classes, known) for known in numbers]
        knows = np.zeros((len(models), len(classes)), bool)
        for place, known in enumerate(columns):
            knows[place, known] = True
        shares = knows * np.array([[adaptation.parties.get(manifest.party, 1.0)] for manifest in manifests])
        shares[own] = 0
        shares[own] = shares.sum(axis=0) == 0
        return SiteFormula(
            classes=classes,
            columns=columns,
            shares=shares / shares.sum(axis=0),
            speakers=np.where(knows[own], own, shares.argmax(axis=0)),
            own=own,
            floor=adaptation.floor,
            own_weight=adaptation.own,
            others_weight=adaptation.others,
            bias=np.array([adaptation.bias.get(schema.classes[number], 0.0) for number in classes]),
            from_model=adaptation.from_model,
        )

    def terms(self, scores: Sequence[Array], own_base: Array) -> tuple[Array, Array]:
        """The two logarithms, from each model's scores in the combination and those of the own base alone."""
        own = np.full((len(scores[0]), len(self.classes)), np.log(self.floor))
        own[:, self.columns[self.own]] = np.log(own_base + self.floor)
        if self.from_model:
            best = max_model(scores, self.columns).scores + _LEAST_PROBABILITY
            return own, np.log(best / best.sum(axis=1, keepdims=True))
        others = np.zeros_like(own)
        for matrix, columns, shares in zip(scores, self.columns, self.shares, strict=True):
            others[:, columns] += shares[columns] * np.log(matrix + self.floor)
        return own, others

    def combined(self, scores: Sequence[Array], own_base: Array, steps: float) -> MaxModel:
        """Its scores are probabilities, rounded to `steps` parts."""
        own, others = self.terms(scores, own_base)
        probabilities = softmax(self.own_weight * own + self.others_weight * others + self.bias)
        rounded = (np.rint(probabilities * steps) / steps).astype(np.float32)
        return MaxModel(self.classes, rounded, np.tile(self.speakers, (len(rounded), 1)))

    def offers(self, graph: "Graph", scores: Sequence[str], own_base: str, width: int, steps: float) -> list[str]:
        """`combined` in ONNX. In and out, each model has a column for each of the schema's `width` classes.

        In come its scores, with -1 where it does not know the class. Out go the probabilities, with -1 where it is
        not the class's speaker.
        """

        def term(matrix: str, floor: float, weight: float | Array) -> str:
            known = graph.op("Relu", graph.columns(matrix, self.classes))
            return graph.op("Mul", graph.op("Log", graph.op("Add", known, floor)), weight)

        terms = [term(own_base, self.floor, self.own_weight)]
        if self.from_model:
            terms.append(term(graph.op("Max", *scores), _LEAST_PROBABILITY, self.others_weight))
        else:
            weights = self.others_weight * self.shares
            terms += [term(matrix, self.floor, weight) for matrix, weight in zip(scores, weights, strict=True)]
        probabilities = graph.op("Softmax", graph.op("Sum", *terms, self.bias))
        rounded = graph.op("Div", graph.op("Round", graph.op("Mul", probabilities, steps)), steps)
        places, speakers = np.zeros(width, int), np.full(width, -1)
        places[self.classes], speakers[self.classes] = np.arange(len(self.classes)), self.speakers
        everywhere = graph.columns(rounded, places)
        return [graph.op("Where", speakers == place, everywhere, -1.0) for place in range(len(scores))]
