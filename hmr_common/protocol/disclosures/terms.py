"""The settings that decide what may leave one party."""

from dataclasses import dataclass

from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings, Policy


@dataclass(frozen=True)
class Terms:
    run: RunSettings
    party: PartySettings
    table: bool  # and not images
    declared: frozenset[str]  # the keys of `DISCLOSURES` that the run's method declares

    @property
    def policy(self) -> Policy:
        return self.party.policy

    @property
    def sketches(self) -> bool:
        return self.table or self.party.wants_encoder

    @property
    def record(self) -> str:
        """What goes when a row is sent."""
        embedding = "numbers from which it can be partly rebuilt (an embedding)"
        if self.table:
            return "every column that is used" + (f", free text as {embedding}" if self.party.wants_encoder else "")
        return f"the image as {embedding}" if self.party.wants_encoder else "the whole image"

    @property
    def sends_rows(self) -> bool:
        return self.run.budget > 0 and self.policy.max_rows != 0 and self.policy.receivers != ()
