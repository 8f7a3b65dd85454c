"""Every kind of task: who gets it, what the scheduler does with the reports, and what a missing report means.

`hmr_server.core` goes by this table to open and close a task, and a party goes by it to know how far the run has got.
To add a kind, give it a line here, name it in an `Outline` or return it from a phase, and give a method its handler.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Phase(StrEnum):
    """The parts of a run, in their order. They are stored in ledgers."""

    JOIN = "join"
    START = "start"  # the parties agree on a schema, and publish their first models
    OPENING = "opening"  # those are measured, and the strategy prepares whatever it needs
    EXCHANGE = "exchange"  # examples are sent and learned
    ENDING = "ending"
    DONE = "done"


class TaskKind(StrEnum):
    """The values go on the wire, so they never change."""

    AGREE = "agree"
    TRAIN = "train"
    MEASURE = "measure"
    SKETCH = "sketch"
    ADAPT = "adapt"
    WEIGH = "weigh"
    MIX = "mix"
    JOINT = "joint"
    APPRAISE = "appraise"
    TURN = "turn"
    LEARN = "learn"
    JUDGE = "judge"
    ADOPT = "adopt"
    SETTLE = "settle"
    FINISH = "finish"
    COLLECT = "collect"


class Audience(Enum):
    """Who gets a task. An absent party does only if the task waits for it."""

    ALL = auto()
    SENDER = auto()  # the party whose turn it is
    LEARNERS = auto()  # those that have something new to learn
    PROPOSERS = auto()  # those whose proposals were just judged


class Adds(Enum):
    """What the scheduler makes of the reports."""

    NOTHING = auto()
    SUMS = auto()  # one total, which the parties get with their next task
    HELD_BACK = auto()  # a point on the accuracy curve


class Absence(Enum):
    """What it means if a party misses the deadline."""

    FAILS = auto()  # the run stops, until it is resumed
    WAITS = auto()  # it needs even those that were absent. It fails, unless some party has seen it to its end
    GOES_ON = auto()  # the others go on, and the party catches up when it is back
    BEGINS_AGAIN = auto()  # likewise, but the rounds' totals are compared, so all must be over the same parties


Rounds = Sequence[Sequence[float]]  # the totals of each round so far


@dataclass(frozen=True)
class TaskRule:
    phase: Phase  # the first in which it can be given
    doing: str  # for people who watch the run
    audience: Audience = Audience.ALL
    adds: Adds = Adds.NOTHING
    absence: Absence = Absence.GOES_ON
    again: Callable[[Rounds], bool] = lambda rounds: False  # whether it has another round


_WEIGHING_ROUNDS = 6  # Fisher scoring needs about four steps, and some are cut short
_EXCHANGING = "Exchanging examples"

TASKS = {
    TaskKind.AGREE: TaskRule(Phase.START, "Agreeing on the data", absence=Absence.FAILS),
    TaskKind.TRAIN: TaskRule(Phase.START, "Training the parties' own models", absence=Absence.FAILS),
    TaskKind.MEASURE: TaskRule(Phase.OPENING, "Measuring accuracy", adds=Adds.HELD_BACK),
    TaskKind.SKETCH: TaskRule(Phase.OPENING, "Sketching the columns"),
    TaskKind.ADAPT: TaskRule(Phase.OPENING, "Fitting gates"),
    TaskKind.WEIGH: TaskRule(
        Phase.OPENING,
        "Weighing the gates",
        adds=Adds.SUMS,
        absence=Absence.BEGINS_AGAIN,
        again=lambda rounds: len(rounds) < _WEIGHING_ROUNDS,
    ),
    TaskKind.MIX: TaskRule(Phase.OPENING, "Weighing the gates"),
    TaskKind.JOINT: TaskRule(Phase.OPENING, "Training the joint model", absence=Absence.WAITS),
    TaskKind.APPRAISE: TaskRule(Phase.EXCHANGE, "Asking whether examples would pay", adds=Adds.SUMS),
    TaskKind.TURN: TaskRule(Phase.EXCHANGE, _EXCHANGING, Audience.SENDER),
    TaskKind.LEARN: TaskRule(Phase.EXCHANGE, _EXCHANGING, Audience.LEARNERS),
    TaskKind.JUDGE: TaskRule(Phase.EXCHANGE, _EXCHANGING, adds=Adds.SUMS),
    TaskKind.ADOPT: TaskRule(Phase.EXCHANGE, _EXCHANGING, Audience.PROPOSERS),
    TaskKind.SETTLE: TaskRule(Phase.EXCHANGE, _EXCHANGING),
    TaskKind.FINISH: TaskRule(Phase.ENDING, "Finishing", adds=Adds.HELD_BACK),
    TaskKind.COLLECT: TaskRule(Phase.ENDING, "Finishing"),
}
