"""Why the exchange of examples stopped, in words, for a run's result and for its status alike."""

from dataclasses import dataclass

from hmr.report.records import RunResult
from hmr_common.protocol.messages import Status, StopReason
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.votes import LEAST_EXPECTED_GAIN

_STOPPED = {
    "budget": "the budget is spent",
    "no_violations": "nothing is left to mend: the combination gets every row that was checked right",
    "no_progress": "more examples would not buy accuracy: the remaining errors are not ones that sending a row mends",
    "policy": "the rows that would help are held back by a party's policy or review",
    "released": "every party has made its one release, and the model is made from those",
    "absence": "a party did not answer, and the others had nothing more to send",
}


@dataclass(frozen=True)
class Ending:
    """How an exchange ended, and under which settings."""

    settings: RunSettings | RunResult  # a result repeats the run's settings
    stop_reason: StopReason
    examples_sent: int
    expected_gain: float | None

    @staticmethod
    def of_result(result: RunResult) -> "Ending":
        return Ending(result, result.stop_reason, result.examples_sent, result.expected_gain)

    @staticmethod
    def of_status(status: Status) -> "Ending":
        return Ending(status.settings, status.stop_reason, status.spent, status.promise)

    @property
    def declined_gain(self) -> float | None:
        """The expected gain, if the appraisal found it too small to send examples for."""
        gain = self.expected_gain
        return gain if self.settings.appraise and gain is not None and gain < LEAST_EXPECTED_GAIN else None

    def in_words(self) -> str:
        settings = self.settings
        if self.declined_gain is not None:
            gain = "under 0.1" if self.declined_gain < 0.001 else f"about {100 * self.declined_gain:.1f}"
            sent = "no more were" if self.examples_sent else "none was"
            return f"examples would not pay, so {sent} sent: a budget would be likely to buy {gain} points of accuracy"
        if settings.joint and not settings.budget and not settings.private:
            return "a joint run sends no example unless it is given a --budget"
        if self.stop_reason == "budget" and self.examples_sent < settings.budget:
            return "what is left of the budget is too little for a batch that a receiver could learn from"
        if self.stop_reason == "no_progress" and not self.examples_sent:
            return "no party had a batch of errors that examples would mend, so none was sent"
        return _STOPPED[self.stop_reason]
