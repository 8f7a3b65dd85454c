"""What a party has once it has entered an ordinary run. Its strategy gets only the `briefing`."""

from collections.abc import Callable
from dataclasses import dataclass

from hmr_common.model.parts import Published
from hmr_party.modes.base import Seat
from hmr_party.policy.permissions import Permissions
from hmr_party.strategies.briefing import Briefing


@dataclass(frozen=True)
class Context:
    seat: Seat
    briefing: Briefing
    permissions: Permissions
    note: Callable[[str], None]  # tells the party's operator

    def on_curve(self) -> list[Published]:
        """The party's own versions that are on the accuracy curve, as far as it still holds them."""
        parts = self.seat.parts
        return [Published.at(manifest, parts) for manifest in self.seat.store.marked if manifest in parts]

    def first_model(self) -> Published | None:
        """What the party had before it learned from any other."""
        return min(self.on_curve(), key=lambda model: model.manifest.version, default=None)
