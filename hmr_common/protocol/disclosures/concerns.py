"""What a privacy officer must weigh. Each kind of disclosure belongs to one concern, and the gravest stands first."""

from enum import Enum
from typing import NamedTuple

from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.settings import names_a_file

_ONLY_PRIVATE = "`private = true`"
_MOST_EPSILON_OF_LOW_RISK = 3  # an outcome is then at most 20 times as likely with a row as without it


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
    ANSWERS = _Words("Answers to queries", "medium", "Many queries can copy the model.", "`clients = []`")
    COLUMNS = _Words("Statistics of the data", "medium", "An extreme value can show.", _ONLY_PRIVATE)
    NOISED = _Words("Statistics with noise", "medium", "", "A smaller `epsilon` lowers it.")
    COMPARISONS = _Words("Test results", "low", "", "`comparisons = false`")
    COUNTS = _Words("Counts of errors", "low", "", _ONLY_PRIVATE)
    NAMES = _Words(
        "Names of columns and classes", "low", "A name alone can be telling.", "Changing the name in the file."
    )
    RUNNING = _Words("Running the service", "low", "", "Nothing, since a run needs it.")

    def level(self, terms: Terms) -> str:
        """In a private run, all that rests on a row is noised."""
        is_well_noised = terms.run.private and terms.run.privacy_for(terms.policy)[0] <= _MOST_EPSILON_OF_LOW_RISK
        return "low" if is_well_noised else self.value.level

    def remedy(self, terms: Terms) -> str:
        if terms.run.private and self is Concern.COUNTS:
            return "The run's `holdout = 0`"
        if self.value.remedy != _ONLY_PRIVATE or not names_a_file(terms.party.model or ""):
            return self.value.remedy
        may_stay_home = self is Concern.MODEL and terms.party.publish == "model"
        lesser = ' `publish = "stand-in"` keeps the weights at home.' if may_stay_home else ""
        return f"{_ONLY_PRIVATE}, which cannot use your own model.{lesser}"
