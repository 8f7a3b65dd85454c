"""Made-up foreign rows, from nothing but what the other parties' bases already publish.

An owner's rows are centred in its own embedding, with a known spread. A draw from there looks more like the
owner's rows than like ours, and can stand for the reserved class before any example has arrived.
"""

from collections.abc import Sequence

import numpy as np

from hmr_common.model.parts import Manifest, Source, softmax
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array

# Their weight in a head's training, against 1 for the own rows. Principal components are uncorrelated, so
# draws of them are lifelike. A table's columns are drawn as if they were, and are only a rough backdrop.
COMPONENTS_SHARE = 0.8
COLUMNS_SHARE = 0.1
_ROWS = 8000
_RIDGE = 0.1


def _from_components(
    own: Manifest, theirs: Manifest, joint: Array, block: Array, scores: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw their block of columns. Our rows show how the other columns, and their scores, vary with it."""
    centred = joint - joint.mean(axis=0)
    gram = centred[:, block].T @ centred[:, block]
    solver = np.linalg.solve(
        gram + (_RIDGE * gram.trace() / len(block) + 1e-6) * np.eye(len(block)), centred[:, block].T
    )
    drawn = rng.standard_normal((count, len(block))) * theirs.embedding_spread[: len(block)]
    logits = np.log(scores + 1e-12)
    logits -= logits.mean(axis=1, keepdims=True)
    belief = softmax(logits.mean(axis=0) + (drawn - joint[:, block].mean(axis=0)) @ (solver @ logits))
    # Keep what their model would confidently put in a class that we lack.
    confident = belief.max(axis=1) >= min(0.6, np.median(belief.max(axis=1)))
    drawn = drawn[confident & ~np.isin(theirs.classes, own.classes)[belief.argmax(axis=1)]]
    rows = joint[rng.integers(len(joint), size=len(drawn))]
    rows = rows + (drawn - rows[:, block]) @ (solver @ centred)
    rows[:, block] = drawn
    return np.asarray(rows)


def _from_columns(joint: Array, places: Array, embedding: Array, count: int, rng: np.random.Generator) -> Array:
    """A table's column is read once, in one party's units. Our rows show how another party's units relate."""
    varies = embedding.std(axis=0) > 1e-4
    places, embedding = places[varies], embedding[:, varies]
    rows = joint[rng.integers(len(joint), size=count if len(places) else 0)]
    unit = joint[:, places].std(axis=0) / embedding.std(axis=0)
    drawn = rng.standard_normal((len(rows), len(places)))
    rows[:, places] = joint[:, places].mean(axis=0) + unit * (drawn - embedding.mean(axis=0))
    return np.asarray(rows)


def foreign_rows(
    own: Manifest, manifests: Sequence[Manifest], sources: tuple[Source, ...], scorer: Scorer, rng: np.random.Generator
) -> tuple[Array, float]:
    """Rows of the joint space, and their weight. Only a party with a class that we lack counts as foreign."""
    joint, by_base = scorer.joint(sources), {manifest.base: manifest for manifest in manifests}
    read = [(by_base.get(source.base), column) for source in sources for column in source.columns]
    named = {m.embedding_names[column]: place for place, (m, column) in enumerate(read) if m and m.embedding_names}
    foreign = [manifest for manifest in manifests if not set(manifest.classes) <= set(own.classes)]
    made = [joint[:0]]
    for theirs in foreign:
        count = _ROWS // len(foreign)
        block = np.array([place for place, (manifest, _) in enumerate(read) if manifest is theirs], int)
        pairs = [(c, named[n]) for c, n in enumerate(theirs.embedding_names) if n.startswith("number:") and n in named]
        if theirs.embedding_spread and len(block):
            made.append(_from_components(own, theirs, joint, block, scorer.outputs(theirs.base).scores, count, rng))
        elif pairs:
            columns, places = np.array(pairs).T
            made.append(_from_columns(joint, places, scorer.outputs(theirs.base).embedding[:, columns], count, rng))
    return np.concatenate(made), COLUMNS_SHARE if named else COMPONENTS_SHARE
