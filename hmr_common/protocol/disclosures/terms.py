"""The settings that decide what may leave one party."""

from dataclasses import dataclass

from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings, Policy


@dataclass(frozen=True)
class Terms:
    run: RunSettings
    party: PartySettings
    table: bool  # and not images
    public_view: bool = False  # the run has summaries, and some party sets `epsilon`

    @property
    def policy(self) -> Policy:
        return self.party.policy

    @property
    def sketches(self) -> bool:
        return self.table or self.party.encoder is not None

    @property
    def sends_rows(self) -> bool:
        return self.run.budget > 0 and self.policy.max_rows != 0 and self.policy.receivers != ()
