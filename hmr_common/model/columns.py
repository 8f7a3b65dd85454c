"""What one party's model knows of a table's columns. Predicting compares new rows with this."""

from collections.abc import Sequence

from hmr_common.errors import Refused
from hmr_common.formats import Stored
from hmr_common.graphs.runtime import Parts
from hmr_common.scales import Scales
from hmr_common.schema import Schema

Categories = Sequence[set[str]]  # for each text column, the spellings that a graph looks for


class ColumnFacts(Stored):
    """A part of every published model. All that it holds is in the model's graphs too."""

    scales: Scales | None = None
    categories: tuple[tuple[str, ...], ...] = ()

    @staticmethod
    def of(scales: Scales | None, of_each_graph: Sequence[Categories]) -> "ColumnFacts":
        merged = (set[str]().union(*column) for column in zip(*of_each_graph, strict=True))
        return ColumnFacts(scales=scales, categories=tuple(tuple(sorted(spellings)) for spellings in merged))

    def checked(self, schema: Schema) -> "ColumnFacts":
        widths = {len(values) for _, values in self.scales or ()}
        if not widths <= {len(schema.numbers)} or len(self.categories) != len(schema.texts):
            raise Refused("what the model says of its columns does not fit the agreed ones")
        return self


def categories_in(base: str, parts: Parts, schema: Schema) -> Categories:
    """Ask a graph that is about to be published. A user's own encoder may state its categories nowhere else."""
    from hmr_common.graphs.inspection import inspect_base, texts_compared

    found: list[set[str]] = [set() for _ in schema.texts]
    for places, spellings in texts_compared(inspect_base(parts[base]).graph, len(found)) if found else ():
        for place in places:
            found[place] |= spellings - {""}
    return found
