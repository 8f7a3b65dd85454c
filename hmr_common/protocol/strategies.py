"""The order of each strategy's tasks, for the scheduler. `hmr_party.methods` says what a party does in them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hmr_common.protocol.tasks import TASKS, Phase, TaskKind


@dataclass(frozen=True)
class Outline:
    """What all members must know of a strategy. A party does no task that is not in it."""

    method: str  # its folder in `hmr_party.methods`
    # The tasks between the first measurement and the first turn.
    opening: tuple[TaskKind, ...] = ()
    # The tasks of its exchange, if it has one.
    exchange: tuple[TaskKind, ...] = (TaskKind.TURN, TaskKind.LEARN, TaskKind.SETTLE)
    # Whether it trains a party's own model again, which not every model allows.
    retrains: bool = False
    # Whether receivers learn several examples at a time. A sender then keeps the turn until one has learned.
    in_batches: bool = False
    # Whether a run may ask for a joint model too.
    joins: bool = False
    # Words for people who watch the run, where those of `TASKS` do not fit.
    doing: Mapping[TaskKind, str] = field(default_factory=dict)

    def has(self, kind: TaskKind) -> bool:
        in_every_run = kind is TaskKind.MEASURE or TASKS[kind].phase in (Phase.START, Phase.ENDING)
        return in_every_run or kind in self.opening or kind in self.exchange or (self.joins and kind is TaskKind.JOINT)

    def is_opened_by(self, kind: TaskKind) -> bool:
        """Whether a party that is given this task has nothing of the opening before it."""
        is_all_of_it = kind is TaskKind.MEASURE and not self.opening
        return is_all_of_it or TASKS[kind].phase in (Phase.EXCHANGE, Phase.ENDING)

    def in_words(self, stage: str) -> str:
        """Describe a status's stage."""
        tasks = {kind.value: self.doing.get(kind, rule.doing) for kind, rule in TASKS.items()}
        return (tasks | {Phase.JOIN: "Waiting for the parties", Phase.DONE: "Done"}).get(stage, stage)


STRATEGIES = {
    "paper": Outline("paper", retrains=True),
    "tuned": Outline(
        "gates",
        opening=(TaskKind.SKETCH, TaskKind.ADAPT, TaskKind.WEIGH, TaskKind.MIX, TaskKind.MEASURE),
        exchange=(TaskKind.APPRAISE, TaskKind.TURN, TaskKind.LEARN, TaskKind.JUDGE, TaskKind.ADOPT, TaskKind.SETTLE),
        in_batches=True,
        joins=True,
    ),
}
# A private run uses no strategy. A party's one version is its noised statistics.
PRIVATE = Outline("private", exchange=(), joins=True, doing={TaskKind.TRAIN: "Publishing noised statistics"})
