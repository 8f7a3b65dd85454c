"""The strategies, as far as the scheduler and the settings must know them.

A new strategy is one line in `STRATEGIES`, and one module of that name in `hmr_party.strategies`.
"""

from dataclasses import dataclass
from typing import Literal

TaskKind = Literal["agree", "train", "summarise", "adapt", "measure", "turn", "learn", "settle", "finish", "collect"]


@dataclass(frozen=True)
class Outline:
    # The tasks between the first measurement and the first turn. `summarise` is skipped without summaries.
    opening: tuple[TaskKind, ...] = ()
    # Whether it trains a party's own model again, which not every model allows.
    retrains: bool = False
    # The protocol revision that last changed it. Parties from before and after that cannot share a run.
    revision: int = 0

    @property
    def takes_summaries(self) -> bool:
        return "summarise" in self.opening


STRATEGIES = {
    "paper": Outline(retrains=True),
    "tuned": Outline(opening=("summarise", "adapt", "measure")),
}
