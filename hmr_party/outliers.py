"""Made-up foreign rows, from nothing but what the other parties' bases already publish.

An owner's rows are centred in its own embedding, with a known spread. So a row whose foreign columns are
drawn from there looks more like the owner's than like ours, and can stand for the reserved class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.model.parts import Manifest, Source
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array


@dataclass(frozen=True)
class Region:
    """Where some columns of the joint space lie, for rows that are not ours."""

    columns: Array
    mean: Array
    spread: Array

    def draw(self, own: Array, rng: np.random.Generator) -> Array:
        rows = own.copy()
        rows[:, self.columns] = self.mean + self.spread * rng.standard_normal((len(rows), len(self.columns)), np.float32)
        return rows


def foreign_regions(own: Manifest, manifests: Sequence[Manifest], sources: Sequence[Source], scorer: Scorer) -> list[Region]:
    """Only parties that have a class which we lack count as foreign."""
    by_base = {manifest.base: manifest for manifest in manifests}
    foreign = [manifest for manifest in manifests if not set(manifest.classes) <= set(own.classes)]
    read = [(by_base.get(source.base), column) for source in sources for column in source.columns]
    spreads = {
        place: manifest.embedding_spread[column]
        for place, (manifest, column) in enumerate(read)
        if manifest in foreign and manifest and manifest.embedding_spread
    }
    if spreads:
        return [Region(np.array(list(spreads)), np.zeros(len(spreads)), np.array(list(spreads.values())))]
    # A table's column is read once, in one party's units. Our rows show how another party's units relate.
    places = {m.embedding_names[column]: place for place, (m, column) in enumerate(read) if m and m.embedding_names}
    joint, regions = scorer.joint(tuple(sources)), []
    for manifest in foreign:
        pairs = [(c, places[n]) for c, n in enumerate(manifest.embedding_names) if n.startswith("number:") and n in places]
        theirs = scorer.outputs(manifest.base).embedding[:, [column for column, _ in pairs]]
        columns = np.array([place for _, place in pairs], int)
        if (varies := theirs.std(axis=0) > 1e-4).any():
            ours, theirs = joint[:, columns[varies]], theirs[:, varies]
            unit = ours.std(axis=0) / theirs.std(axis=0)
            regions.append(Region(columns[varies], ours.mean(axis=0) - unit * theirs.mean(axis=0), unit))
    return regions
