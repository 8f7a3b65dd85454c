"""Which kind of input some data, profiles or schema are. A new kind is one file and one line in `KINDS`."""

from pathlib import Path

from hmr_common.kinds.base import InputKind
from hmr_common.kinds.encoded import EncodedKind
from hmr_common.kinds.image import ImageKind
from hmr_common.kinds.table import TableKind
from hmr_common.locations import Location
from hmr_common.schema import Profile, Schema

# The first that fits is taken.
KINDS: tuple[type[InputKind], ...] = (
    EncodedKind,
    ImageKind,
    TableKind,
)


def kind_at(data: Location) -> type[InputKind]:
    return next(kind for kind in KINDS if kind.is_at(data)) if isinstance(data, Path) else TableKind


def kind_in(description: Profile | Schema) -> type[InputKind]:
    return next(kind for kind in KINDS if kind.describes(description))


def kind_of(schema: Schema) -> InputKind:
    return kind_in(schema)(schema)
