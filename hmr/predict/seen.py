"""Whether rows are some party's training rows, as far as the parties' folders lie beside the model."""

from pathlib import Path

import numpy as np

from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_of
from hmr_common.rows import Rows
from hmr_common.schema import Schema
from hmr_party.state.own_scores import OwnScores

_LEAST_KNOWN, _MOST_MET = 20, 0.5


class SeenRows:
    """Each party keeps the hashes of a few of its training rows. Half of those do not turn up by chance."""

    def __init__(self, model: Path) -> None:
        folder = model if model.is_dir() else model.parent
        self._known: dict[str, set[int]] = {}
        for each in (folder, *sorted(folder.glob("parties/*"))):
            try:
                scores = OwnScores.load(each)
            except (InputError, OSError):  # another user's folder is none of our business
                continue
            if scores and len(scores.at_home.trained_on) >= _LEAST_KNOWN:
                self._known[scores.party] = set(scores.at_home.trained_on)
        self._wanted = np.array([key for keys in self._known.values() for key in keys], np.uint64)
        self._met: set[int] = set()

    def add(self, rows: Rows, schema: Schema) -> None:
        if self._known:
            keys = kind_of(schema).row_keys(rows)
            self._met.update(keys[np.isin(keys, self._wanted)].tolist())

    @property
    def parties(self) -> list[str]:
        return [party for party, keys in self._known.items() if len(keys & self._met) >= _MOST_MET * len(keys)]
