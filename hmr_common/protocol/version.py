"""All the members of a run speak the same protocol."""

# It rises whenever members must say or do something new for each other.
PROTOCOL = 4


def mismatch(party: str, of_party: int, of_scheduler: int) -> str:
    """Say who must upgrade. It is empty if the two can work together."""
    if of_party == of_scheduler:
        return ""
    behind, ahead = (f"party {party!r}", "the scheduler")[:: 1 if of_party < of_scheduler else -1]
    return f"{behind} must upgrade HMR to the release that {ahead} has. After that, the same commands resume the run"
