"""The one place that says which space the parties' gates work in.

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
from hmr_party.methods.gates.common_view import CommonView
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.methods.gates.spaces import Columns, Components, Public, Space
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.gates.vector_space import Sketched, Vectors
from hmr_party.run.context import Context

Sketches = Sequence[tuple[Manifest, Sketch]]


def needs_embedding(schema: Schema) -> bool:
    """Whether a base must offer features. With an encoder, every party has the same ones already."""
    return schema.encoder is None


def needs_sketches(schema: Schema, models: Sequence[Published]) -> bool:
    return schema.encoder is not None or all(model.manifest.embedding_names for model in models)


def has_a_lone_class(models: Sequence[Published]) -> bool:
    """Whether some class is at one party alone."""
    return min(Counter(label for model in models for label in model.manifest.classes).values()) == 1


def sketches_of(context: Context, models: Sequence[Published]) -> Sketches:
    taken = context.peers.sketches(models, lambda part: Sketch.from_bytes(part, "a sketch").checked(context.schema))
    return [(model.manifest, taken[model.manifest.party]) for model in models if model.manifest.party in taken]


def barred_columns(context: Context) -> set[str]:
    """Those that give a site away. Categories that differ between parties often tell their classes apart, and stay."""
    return {column_key(found.column) for found in context.store.artefacts or () if found.kind != "categories"}


def choose_space(context: Context, tuning: Tuning, models: Sequence[Published], y: Array) -> Space | None:
    """None where the parties have no feature that a gate could use. `y` are the classes of its own rows."""
    schema, manifests = context.schema, [model.manifest for model in models]
    if not needs_sketches(schema, models):
        return Components(context, tuning, manifests)
    sketches = sketches_of(context, models)
    of_columns = [(manifest, sketch) for manifest, sketch in sketches if not sketch.is_empty]
    if schema.encoder:
        return _vectors(context, tuning, sketches, of_columns, y)
    if of_columns:
        return _columns(context, tuning, of_columns, limits.GATE_WIDTH)
    space = Components(context, tuning, manifests)
    return space if space.sources else None


def _vectors(context: Context, tuning: Tuning, sketches: Sketches, of_columns: Sketches, y: Array) -> Space:
    (width,) = context.setup.kind.shapes[VECTORS]
    parties = [
        Sketched(manifest, *sketch.vectors.arrays(width), sketch) for manifest, sketch in sketches if sketch.vectors
    ]
    if not parties:
        return Public(context, tuning)
    columns = _columns(context, tuning, of_columns, limits.GATE_WIDTH - tuning.axes) if of_columns else None
    return Vectors(context, tuning, parties, columns, y)


def _columns(context: Context, tuning: Tuning, sketches: Sketches, most: int) -> Columns | None:
    rows = [manifest.rows for manifest, _ in sketches]
    view = CommonView(context.schema, [sketch for _, sketch in sketches], rows, barred_columns(context), most)
    peers = [(sketch, manifest.rows) for manifest, sketch in sketches if manifest.party != context.name]
    return Columns(context, tuning, view, peers) if 0 < view.width <= most else None
