"""Rows as a model that was trained elsewhere expects them: unscaled, under the party's own column names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmr_common.data.columns import find
from hmr_common.errors import InputError, listing
from hmr_common.model.graphs import Graph
from hmr_common.names import label_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_party.learners.base import CannotExport, Setup


class RawColumns:
    def __init__(self, setup: Setup, names: Sequence[str] = (), as_frame: bool = False) -> None:
        schema = setup.schema
        agreed = [column.name for column in (*schema.numbers, *schema.texts)]
        own = [name for name in setup.layout or agreed if find(name, agreed) is not None]
        self.names = list(setup.settings.inputs or names or own)
        if absent := [name for name in self.names if find(name, agreed) is None]:
            raise InputError(
                f"the model reads {listing(absent)}, which the parties do not share: a column that any party "
                "ignores or withholds is dropped by all. Retrain the model without it"
            )
        places = [find(name, agreed) or 0 for name in self.names]
        count = len(schema.numbers)
        self.places = {
            n: (NUMBERS, p) if p < count else (TEXTS, p - count) for n, p in zip(self.names, places, strict=True)
        }
        self.numeric = max(places) < count
        self.as_frame = as_frame or not self.numeric

    def __call__(self, rows: Rows) -> Any:
        if not self.as_frame:
            return rows.inputs[NUMBERS][:, [place for _, place in self.places.values()]]
        import pandas as pd

        columns = {name: rows.inputs[kind][:, place] for name, (kind, place) in self.places.items()}
        return pd.DataFrame(
            {
                n: pd.Series(np.where(c == "", np.nan, c), dtype=object) if c.dtype == object else c
                for n, c in columns.items()
            }
        )

    def emit(self, graph: Graph) -> str:
        if not self.numeric:
            raise CannotExport("it reads text columns as one matrix")
        return graph.columns(NUMBERS, [place for _, place in self.places.values()])

    def emit_each(self, graph: Graph) -> list[str]:
        return [graph.columns(kind, [place]) for kind, place in self.places.values()]


def output_targets(setup: Setup, labels: Sequence[Any]) -> Array:
    """The own class that each of a trained model's outputs stands for."""
    settings = setup.settings
    aliases = {label_key(old): label_key(new) for old, new in settings.labels.items()}
    places = {label_key(label): place for place, label in enumerate(setup.classes)}
    keys = list(map(label_key, labels))
    targets = np.array([places.get(aliases.get(key, key), places.get(key, -1)) for key in keys])
    if unknown := [label for place, label in enumerate(setup.classes) if place not in targets]:
        raise InputError(
            f"the model's classes are {listing(labels)}, but the party's rows have {listing(unknown)}. "
            "List the label of each of the model's outputs, in order, under `classes`"
        )
    return targets
