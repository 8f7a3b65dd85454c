"""Checkpoints of format 1 name these classes by this module, so it stays."""

from hmr_common.kinds.image import FlatPixels, Planes
from hmr_common.kinds.table_encoder import TableEncoder

__all__ = ["FlatPixels", "Planes", "TableEncoder"]
