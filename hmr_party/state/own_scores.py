"""What the models said of a party's held-back rows, for its own report. It stays in the party's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmr_common.errors import InputError, Refused
from hmr_common.measures.judging import Answers
from hmr_common.model.arrays import pack, unpack
from hmr_common.names import sorted_labels
from hmr_common.rows import Array
from hmr_common.storage import files

OWN_SCORES_FILE = "own-scores.safetensors"
_MOST_SCORES = 4_000_000  # for each model


def rows_to_keep(rows: int, classes: int, rng: np.random.Generator) -> Array:
    """A sample that bounds the file."""
    return np.sort(rng.permutation(rows)[: _MOST_SCORES // classes])


@dataclass(frozen=True)
class OwnScores:
    run: str
    party: str
    classes: Sequence[str]  # if it is empty, the schema's
    y: Array  # counts through the classes, as the probabilities' columns do
    groups: Array | None  # a number for each row, which its copies and its group share
    probabilities: dict[str, Array]  # of `own`, `final`, `site` and perhaps `outsider`; see `scorecard`
    initial: tuple[int, int, float] | None = None  # the first combination: rows right, rows, and balanced accuracy

    @staticmethod
    def of(
        run: str,
        party: str,
        labels: Array,
        groups: Array,
        answers: Mapping[str, Answers],
        initial: tuple[int, int, float] | None = None,
    ) -> "OwnScores":
        classes = sorted_labels({*labels, *(label for each in answers.values() for label in each.classes)})
        places = {label: place for place, label in enumerate(classes)}
        tables = {name: np.zeros((len(labels), len(classes))) for name in answers}
        for name, each in answers.items():
            tables[name][:, [places[label] for label in each.classes]] = each.probabilities
        y = np.array([places[label] for label in labels])
        return OwnScores(run, party, classes, y, np.unique(groups, return_inverse=True)[1], tables, initial)

    def save(self, folder: Path) -> None:
        given = self.probabilities | {"y": self.y, "groups": self.groups}
        arrays = {name: np.asarray(array, np.float32) for name, array in given.items()}
        content = pack(arrays, run=self.run, party=self.party, classes=list(self.classes), initial=self.initial)
        files.write(folder / OWN_SCORES_FILE, content, owner_only=True)

    @staticmethod
    def load(folder: Path, run: str) -> "OwnScores | None":
        """None if the party has none for that run."""
        path = folder / OWN_SCORES_FILE
        if not path.exists():
            return None
        try:
            arrays, fields = unpack(files.read(path))
            y, groups = arrays.pop("y").astype(int), arrays.pop("groups", None)
            classes, initial = fields.get("classes", ()), fields.get("initial")
            found = OwnScores(fields["run"], fields["party"], classes, y, groups, arrays, initial)
        except (Refused, KeyError) as error:
            raise InputError(f"cannot read {path} ({error}); delete it to get a report without it") from None
        return found if found.run == run else None
