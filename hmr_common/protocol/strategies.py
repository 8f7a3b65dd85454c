"""The strategies, as far as the scheduler, the settings and the list of disclosures must know them.

A new strategy is one entry in `STRATEGIES`, and one module of that name in `hmr_party.strategies`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from hmr_common.protocol import revisions
from hmr_common.protocol.tasks import TASKS, Phase, TaskKind


class Combination(Enum):
    """How the parties' models make one."""

    MAXIMUM = auto()  # each class gets the highest score that any party gives it
    SUM = auto()  # each class gets its share of all the parties' say, by the weights in their manifests


@dataclass(frozen=True)
class Outline:
    """What all members must know of a strategy. A party does no task and lets out nothing that is not in it."""

    # The keys of `DISCLOSURES` that may leave a party. Its settings can only make them fewer.
    discloses: frozenset[str]
    combines: Combination = Combination.MAXIMUM
    # The tasks between the first measurement and the first turn. `summarise` is skipped without summaries.
    opening: tuple[TaskKind, ...] = ()
    # The tasks of its exchange, if it has one.
    exchange: tuple[TaskKind, ...] = (TaskKind.TURN, TaskKind.LEARN, TaskKind.SETTLE)
    # Whether it trains a party's own model again, which not every model allows.
    retrains: bool = False
    # Whether a table's default model is the blend, which takes too long to train again after every example.
    blends: bool = False
    # Whether receivers learn several examples at a time. A sender then keeps the turn until one has learned.
    in_batches: bool = False
    # Whether a run may ask for a joint model too.
    joins: bool = False
    # The protocol revision that last changed it. Parties from before and after that cannot share a run.
    revision: int = 0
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
        """A status's stage. One from a later release is shown as it is."""
        tasks = {kind.value: self.doing.get(kind, rule.doing) for kind, rule in TASKS.items()}
        return (tasks | {Phase.JOIN: "Waiting for the parties", Phase.DONE: "Done"}).get(stage, stage)


# What the party itself lets out under any strategy.
ORDINARY = frozenset(
    {"profile", "sizes", "common_categories", "model", "class_weights", "rows_in_model", "rows", "grants"}
    | {"contact", "held_back", "tally", "scores", "comparisons", "bands", "class_counts", "answers"}
)
_JOINT = {"offer", "shares"}

STRATEGIES = {
    "paper": Outline(ORDINARY, retrains=True, revision=revisions.HELD_BACK_TOTALS),
    "tuned": Outline(
        ORDINARY | {"embedding", "sketch", "summary", "gate", "proposal", "head", "sums"} | _JOINT | {"joint"},
        Combination.SUM,
        opening=(TaskKind.SKETCH, TaskKind.SUMMARISE, TaskKind.ADAPT, TaskKind.WEIGH, TaskKind.MIX, TaskKind.MEASURE),
        exchange=(TaskKind.APPRAISE, TaskKind.TURN, TaskKind.LEARN, TaskKind.JUDGE, TaskKind.ADOPT, TaskKind.SETTLE),
        blends=True,
        in_batches=True,
        joins=True,
        revision=revisions.HELD_BACK_TOTALS,
    ),
}
# A private run uses no strategy. A party's one version is its noised statistics.
PRIVATE = Outline(
    frozenset({"declared", "release", "noised_counts", "tally", "contact"} | _JOINT),
    exchange=(),
    joins=True,
    revision=revisions.HELD_BACK_TOTALS,
    doing={TaskKind.TRAIN: "Publishing noised statistics"},
)
