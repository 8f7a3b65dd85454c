"""What a privacy officer must weigh. Each kind of disclosure belongs to one concern, and the gravest stands first."""

from enum import Enum
from typing import NamedTuple

from hmr_common.protocol.disclosures.terms import Terms

_ONLY_PRIVATE = "`private = true`"


class _Words(NamedTuple):
    title: str
    level: str
    danger: str
    remedy: str


class Concern(Enum):
    ALL_RECORDS = _Words("All training records", "high", "Every party can read them.", "`rows_in_model = false`")
    RECORDS = _Words("Single records", "high", "Treat one that is sent to any party as known to all.", "`max_rows = 0`")
    MODEL = _Words(
        "The trained model",
        "medium",
        "It can betray whether someone is in the data.",
        _ONLY_PRIVATE,
    )
    JOINT = _Words("Masked sums for training together", "medium", "", "`joint = false`")
    SUMMARIES = _Words("Statistics of each class", "medium", "", "`summaries = false`")
    ANSWERS = _Words("Answers to queries", "medium", "Many queries can copy the model.", "`clients = []`")
    COLUMNS = _Words("Statistics of the data", "medium", "An extreme value can show.", _ONLY_PRIVATE)
    NOISED = _Words("Statistics with noise", "low", "", "A smaller `epsilon` lowers it.")
    RESULTS = _Words(
        "Test results",
        "low",
        "",
        f"{_ONLY_PRIVATE}; `class_counts = false` removes those by class.",
    )
    NAMES = _Words(
        "Names of columns and classes", "low", "A name alone can be telling.", "Changing the name in the file."
    )
    RUNNING = _Words("Running the service", "low", "", "Nothing, since a run needs it.")

    def level(self, terms: Terms) -> str:
        """In a private run, all that rests on a row is noised."""
        return "low" if terms.run.private else self.value.level

    def remedy(self, terms: Terms) -> str:
        if terms.run.private and self is Concern.RESULTS:
            return "The run's `holdout = 0`"
        return self.value.remedy
