"""What the models said of a party's held-back rows, for its own report. It stays in the party's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from hmr_common.errors import InputError, Refused
from hmr_common.measures.flattery import Flattery
from hmr_common.measures.importance import Importance
from hmr_common.measures.judging import Answers
from hmr_common.model.arrays import pack, unpack
from hmr_common.names import sorted_labels
from hmr_common.protocol.messages import Measurement
from hmr_common.records import Record
from hmr_common.rows import Array
from hmr_common.storage import files

OWN_SCORES_FILE = "own-scores.safetensors"
_MOST_SCORES = 4_000_000  # for each model


def rows_to_keep(rows: int, classes: int, rng: np.random.Generator) -> Array:
    """A sample that bounds the file."""
    return np.sort(rng.permutation(rows)[: _MOST_SCORES // classes])


class OwnFindings(Record):
    """What else the party has found, for its own report."""

    all_rows: int = 0  # behind `compared`
    compared: tuple[Measurement, ...] = ()  # its three files, on the held-back rows and out of fold
    lent: tuple[Measurement, ...] = ()  # its part of the totals from which the parties borrow
    cases: int = 0  # out of fold, which set the scale of what it borrows
    flattery: Flattery | None = None
    giveaways: tuple[str, ...] = ()
    importances: tuple[Importance, ...] = ()
    # With `time`.
    periods: tuple[tuple[str, str], ...] = ()  # the first and the last time of each
    period_of_each_row: tuple[int, ...] = ()
    independent_rows: int | None = None
    # The lowest hashes of its training rows, by which `hmr evaluate` knows them again.
    trained_on: tuple[int, ...] = ()


@dataclass(frozen=True)
class OwnScores:
    run: str
    party: str
    classes: Sequence[str]  # if it is empty, the schema's
    y: Array  # counts through the classes, as the probabilities' columns do
    groups: Array | None  # a number for each row, which its copies and its group share
    probabilities: dict[str, Array]  # of `own`, `final`, `site` and perhaps `outsider`; see `scorecard`
    initial: tuple[int, int, float] | None = None  # the first combination: rows right, rows, and balanced accuracy
    at_home: OwnFindings = field(default_factory=OwnFindings)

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
        fields = {"classes": list(self.classes), "initial": self.initial, "at_home": self.at_home.model_dump()}
        content = pack(arrays, run=self.run, party=self.party, **fields)
        files.write(folder / OWN_SCORES_FILE, content, owner_only=True)

    @staticmethod
    def load(folder: Path, run: str | None = None) -> "OwnScores | None":
        """None if the party has none, or none for that run."""
        path = folder / OWN_SCORES_FILE
        if not path.exists():
            return None
        try:
            arrays, fields = unpack(files.read(path))
            y, groups = arrays.pop("y").astype(int), arrays.pop("groups", None)
            classes, initial = fields.get("classes", ()), fields.get("initial")
            found = OwnScores(fields["run"], fields["party"], classes, y, groups, arrays, initial)
            found = replace(found, at_home=OwnFindings.model_validate(fields.get("at_home", {})))
        except (Refused, KeyError, ValidationError) as error:
            raise InputError(f"cannot read {path} ({error}); delete it to get a report without it") from None
        return found if run in (None, found.run) else None
