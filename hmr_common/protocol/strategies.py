"""The strategies, as far as the scheduler and the settings must know them.

A new strategy is one line in `STRATEGIES`, and one module of that name in `hmr_party.strategies`.
"""

from dataclasses import dataclass
from typing import Literal

FirstKind = Literal["agree", "train", "summarise", "adapt", "measure", "turn", "learn", "settle", "finish", "collect"]
TaskKind = Literal[FirstKind, "sketch", "weigh", "mix", "judge", "adopt"]  # the first release knows only the former


@dataclass(frozen=True)
class Outline:
    # The tasks between the first measurement and the first turn. `summarise` is skipped without summaries.
    opening: tuple[TaskKind, ...] = ()
    # Whether it trains a party's own model again, which not every model allows.
    retrains: bool = False
    # Whether receivers learn several examples at a time. A sender then keeps the turn until one has learned.
    in_batches: bool = False
    # The protocol revision that last changed it. Parties from before and after that cannot share a run.
    revision: int = 0

    @property
    def takes_summaries(self) -> bool:
        return "summarise" in self.opening


_WEIGHING: tuple[TaskKind, ...] = ("weigh",) * 6  # Fisher scoring needs about four steps, and some are cut short

PRIVATE = Outline(revision=1)  # a private run uses no strategy
STRATEGIES = {
    "paper": Outline(retrains=True),
    "tuned": Outline(
        opening=("sketch", "summarise", "adapt", *_WEIGHING, "mix", "measure"), in_batches=True, revision=1
    ),
}
