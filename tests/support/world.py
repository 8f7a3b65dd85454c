"""The simulated federation, for tests that step it by hand."""

from contextlib import suppress
from pathlib import Path

from hmr_common.errors import Unreachable
from tests.support.fault_world import World, write_parties


class QuietWorld(World):
    def step_all(self, but=()):
        self.now += 0.5
        for name, party in self.parties.items():
            with suppress(Unreachable):
                if name not in but:
                    party.step()
        self.scheduler.tick()


def started_without_faults(seed=0, out="out"):
    """An even seed has `paper`, and an odd one `tuned`."""
    world = QuietWorld(write_parties(Path()), Path(out), seed)
    world.rate = world.meddling = 0
    world.profiles()
    for name in list(world.down):
        world._start(name)
    return world
