"""The one place that says which space the parties' gates work in.

private summaries                        Public
an encoder                               Vectors, with Columns for any ordinary ones; Public if nobody may sketch
a table whose features all bases name    Columns; Components if nobody may sketch
images, or a very wide table             Components
"""

from collections import Counter
from collections.abc import Sequence

from hmr_common import limits
from hmr_common.model.parts import Manifest, Published
from hmr_common.names import column_key
from hmr_common.rows import VECTORS, Array
from hmr_common.schema import Schema
from hmr_party.strategies.briefing import Briefing, Peers
from hmr_party.strategies.tuned.common_view import CommonView
from hmr_party.strategies.tuned.sketch import Sketch
from hmr_party.strategies.tuned.spaces import Columns, Components, Public, Space
from hmr_party.strategies.tuned.tuning import Tuning
from hmr_party.strategies.tuned.vector_space import Sketched, Vectors

Sketches = Sequence[tuple[Manifest, Sketch]]


def needs_embedding(schema: Schema) -> bool:
    """Whether a base must offer features. With an encoder, every party has the same ones already."""
    return schema.encoder is None


def needs_sketches(schema: Schema, models: Sequence[Published]) -> bool:
    are_named = all(model.manifest.embedding_names for model in models)
    return (are_named or schema.encoder is not None) and not schema.private_summaries


def has_a_lone_class(models: Sequence[Published]) -> bool:
    """Whether some class is at one party alone."""
    return min(Counter(label for model in models for label in model.manifest.classes).values()) == 1


def sketches_of(schema: Schema, peers: Peers, models: Sequence[Published]) -> Sketches:
    taken = peers.extras(models, "sketch", lambda part: Sketch.from_bytes(part, "a sketch").checked(schema))
    return [(model.manifest, taken[model.manifest.party]) for model in models if model.manifest.party in taken]


def barred_columns(briefing: Briefing) -> set[str]:
    """Those that give a site away. Categories that differ between parties often tell their classes apart, and stay."""
    return {column_key(found.column) for found in briefing.memory.artefacts() if found.kind != "categories"}


def choose_space(
    briefing: Briefing, tuning: Tuning, peers: Peers, models: Sequence[Published], y: Array
) -> Space | None:
    """None where the parties have no feature that a gate could use. `y` are the classes of its own rows."""
    schema, manifests = briefing.setup.schema, [model.manifest for model in models]
    if schema.private_summaries:
        return Public(briefing, tuning)
    if not needs_sketches(schema, models):
        return Components(briefing, tuning, manifests)
    sketches = sketches_of(schema, peers, models)
    of_columns = [(manifest, sketch) for manifest, sketch in sketches if not sketch.is_empty]
    if schema.encoder:
        return _vectors(briefing, tuning, sketches, of_columns, y)
    if of_columns:
        return _columns(briefing, tuning, of_columns, limits.GATE_WIDTH)
    space = Components(briefing, tuning, manifests)
    return space if space.sources else None


def _vectors(briefing: Briefing, tuning: Tuning, sketches: Sketches, of_columns: Sketches, y: Array) -> Space:
    (width,) = briefing.setup.kind.shapes[VECTORS]
    parties = [
        Sketched(manifest, *sketch.vectors.arrays(width), sketch) for manifest, sketch in sketches if sketch.vectors
    ]
    if not parties:
        return Public(briefing, tuning)
    columns = _columns(briefing, tuning, of_columns, limits.GATE_WIDTH - tuning.axes) if of_columns else None
    return Vectors(briefing, tuning, parties, columns, y)


def _columns(briefing: Briefing, tuning: Tuning, sketches: Sketches, most: int) -> Columns | None:
    rows = [manifest.rows for manifest, _ in sketches]
    view = CommonView(briefing.setup.schema, [sketch for _, sketch in sketches], rows, barred_columns(briefing), most)
    peers = [(sketch, manifest.rows) for manifest, sketch in sketches if manifest.party != briefing.name]
    return Columns(briefing, tuning, view, peers) if 0 < view.width <= most else None
