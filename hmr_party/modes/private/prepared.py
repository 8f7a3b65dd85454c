"""A party's data for a private run."""

from functools import cached_property

import numpy as np

from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_at
from hmr_common.schema import Profile
from hmr_party.modes.base import Mode, Prepared, Seat
from hmr_party.modes.private.mode import PrivateMode
from hmr_party.rows.declared import Declared
from hmr_party.rows.declared_images import DeclaredImages
from hmr_party.rows.declared_table import DeclaredTable

# What a private run has no use for, or could not keep its guarantee with.
_NOT_PRIVATE = ("model", "options", "trained", "inputs", "selection", "calibration", "class_weight", "tuning")
_NOT_PRIVATE_POLICY = ("summaries", "class_counts", "rows_in_model", "review", "clients")


class PrivatePrepared(Prepared):
    @cached_property
    def declared(self) -> Declared:
        settings = self.settings
        stated = [key for key in _NOT_PRIVATE if getattr(settings, key)]
        stated += [key for key in _NOT_PRIVATE_POLICY if getattr(settings.policy, key)]
        if stated:
            raise InputError(
                f"a private run cannot have {', '.join(f'`{key}`' for key in stated)}: only noised statistics leave "
                "a party, and the model is made from those. Leave that out, or run without --private"
            )
        reader = DeclaredTable if kind_at(settings.data).has_columns else DeclaredImages
        return reader(settings, self._notes)

    def is_possible(self) -> bool:
        """This rests on the settings and the file's description, so no row can keep the party out of such a run."""
        try:
            return bool(self.declared)
        except InputError:
            return False

    def _profile(self) -> Profile:
        return self.declared.profile

    def count(self) -> tuple[int, int]:
        labels = self.declared.labels
        return int(np.sum(labels != "")), len(set(labels) - {""})

    def begin(self, seat: Seat) -> Mode:
        return PrivateMode(seat, self, self.declared)
