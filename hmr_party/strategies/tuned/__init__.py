"""Strategy `tuned`."""

from hmr_party.strategies.tuned.strategy import Tuned

STRATEGY = Tuned
