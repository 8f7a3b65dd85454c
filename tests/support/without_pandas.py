"""Importing this bars pandas from the process, as `hmr run` and `hmr predict` do for text files."""

from hmr_common.startup import will_read_only

will_read_only([])
