"""The rows of a request as a sheet whose every chunk is quick to read, so that the work can stop at its deadline."""

from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common import deadlines
from hmr_common.data.dataset import Request, source_of
from hmr_common.data.readers.frames import column_of
from hmr_common.data.readers.sheets import Sheet, chunk_rows, from_batches

# Odd text takes up to a microsecond a byte, in calls that nothing can interrupt.
_CHUNK_BYTES = 250_000
_SHORT_CELL_BYTES = 24  # these do not count, since the limit on a chunk's cells already bounds their time


def read_request(request: Request) -> Sheet:
    """Long texts make the chunks shorter than a file's."""
    columns = {}
    long_bytes = np.zeros(len(request.rows), np.int64)  # in each row
    for name in dict.fromkeys(chain.from_iterable(request.rows)):
        deadlines.check()
        columns[name] = column_of([row.get(name) for row in request.rows])
        if pa.types.is_string(columns[name].type):
            sizes = pc.binary_length(columns[name]).fill_null(0).to_numpy()
            long_bytes += np.where(sizes > _SHORT_CELL_BYTES, sizes, 0)
    table = pa.table(columns)
    starts = np.flatnonzero(np.diff(long_bytes.cumsum() // _CHUNK_BYTES)) + 1
    parts = (table[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(table)]))
    batches = chain.from_iterable(part.to_batches(chunk_rows(len(columns))) for part in parts)
    return from_batches(batches, table.schema, source_of(request))
