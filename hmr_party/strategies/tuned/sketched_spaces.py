"""From the parties' sketches to the space that their gates work in."""

from collections.abc import Sequence

from hmr_common import limits
from hmr_common.model.parts import Manifest
from hmr_common.names import column_key
from hmr_common.rows import VECTORS, Array
from hmr_party.modes.ordinary.context import Context
from hmr_party.strategies.tuned.common_view import CommonView
from hmr_party.strategies.tuned.sketch import Sketch
from hmr_party.strategies.tuned.spaces import Columns, Components, Public, Space
from hmr_party.strategies.tuned.tuning import Tuning
from hmr_party.strategies.tuned.vector_space import Sketched, Vectors

Sketches = Sequence[tuple[Manifest, Sketch]]


def _columns(context: Context, tuning: Tuning, sketches: Sketches, most: int) -> Columns | None:
    # Categories that differ between parties are often what tells their classes apart, so those columns stay.
    barred = {column_key(found.column) for found in context.store.artefacts or () if found.kind != "categories"}
    rows = [manifest.rows for manifest, _ in sketches]
    view = CommonView(context.setup.schema, [sketch for _, sketch in sketches], rows, barred, most)
    peers = [(sketch, manifest.rows) for manifest, sketch in sketches if manifest.party != context.name]
    return Columns(context, tuning, view, peers) if 0 < view.width <= most else None


def space_from(
    context: Context, tuning: Tuning, manifests: Sequence[Manifest], sketches: Sketches, y: Array
) -> Space | None:
    """`y` are the classes of the rows that the gate trains on. Where no party may sketch, other features serve."""
    with_columns = [(manifest, sketch) for manifest, sketch in sketches if not sketch.is_empty]
    if context.setup.schema.encoder:
        (width,) = context.setup.kind.shapes[VECTORS]
        parties = [
            Sketched(manifest, *sketch.vectors.arrays(width), sketch) for manifest, sketch in sketches if sketch.vectors
        ]
        columns = _columns(context, tuning, with_columns, limits.JOINT_WIDTH - tuning.axes) if with_columns else None
        return Vectors(context, tuning, parties, columns, y) if parties else Public(context, tuning)
    if with_columns:
        return _columns(context, tuning, with_columns, limits.JOINT_WIDTH)
    space = Components(context, tuning, manifests)
    return space if space.sources else None
