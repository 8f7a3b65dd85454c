"""The simulated federation, for tests that step it by hand."""

from pathlib import Path

from benchmarks.fault_world import World, write_parties


def started_without_faults():
    world = World(write_parties(Path()), Path("out"), seed=0)
    world.rate = 0
    world.profiles()
    for name in list(world.down):
        world._start(name)
    return world
