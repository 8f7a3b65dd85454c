"""What the models said of a party's held-back rows, for its own report. It stays in the party's folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmr_common.errors import InputError, Refused
from hmr_common.model.arrays import pack, unpack
from hmr_common.rows import Array
from hmr_common.storage import files

OWN_SCORES_FILE = "own-scores.safetensors"


@dataclass(frozen=True)
class OwnScores:
    run: str
    party: str
    y: Array  # counts through the schema's classes, as the probabilities' columns do
    probabilities: dict[str, Array]  # of `own`, the party's first model; `final`, model.hmr; and `site`, site.hmr

    def save(self, folder: Path) -> None:
        arrays = {name: array.astype(np.float32) for name, array in (self.probabilities | {"y": self.y}).items()}
        files.write(folder / OWN_SCORES_FILE, pack(arrays, run=self.run, party=self.party), owner_only=True)

    @staticmethod
    def load(folder: Path, run: str) -> "OwnScores | None":
        """None if the party has none for that run."""
        path = folder / OWN_SCORES_FILE
        if not path.exists():
            return None
        try:
            arrays, fields = unpack(files.read(path))
            y = arrays.pop("y").astype(int)
            return OwnScores(run, fields["party"], y, arrays) if fields["run"] == run else None
        except (Refused, KeyError) as error:
            raise InputError(f"cannot read {path} ({error}); delete it to get a report without it") from None
