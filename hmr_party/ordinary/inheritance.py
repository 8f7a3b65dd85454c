"""What a party takes from its last run into an update: which rows were held back, and perhaps its base."""

from dataclasses import dataclass
from typing import Any

from hmr_common.errors import InputError, Refused
from hmr_common.model.parts import Manifest
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import Schema
from hmr_common.settings import changes
from hmr_party.ordinary.own_data import OwnData
from hmr_party.rows.holdout import Split
from hmr_party.rows.local_data import LocalData
from hmr_party.state.part_store import PartStore
from hmr_party.state.stores import RunStore


@dataclass(frozen=True)
class Inheritance:
    store: RunStore  # of the last run in which the party published a model
    split: Split | None

    @staticmethod
    def of(store: RunStore, data: OwnData, run: RunSettings) -> "Inheritance | None":
        if (earlier := store.earlier) is None:
            return None
        if run.holdout and earlier.fixed and bool(earlier.fixed.settings.get("time")) != bool(data.settings.time):
            raise InputError("an update cannot add or drop --time, which changes the rows held back. Use --new-run")
        split = earlier.split or _unrecorded_split(earlier, data, run)
        if split is None and run.holdout:
            data.note(
                "the last run kept no record of which rows it held back, and the file has changed since. "
                "So the held-back rows are chosen anew"
            )
        return Inheritance(earlier, split)

    def base_to_keep(
        self, local: LocalData, settings: dict[str, Any], recipe: str, parts: PartStore
    ) -> Manifest | None:
        """The last manifest, if the same settings would train its base on the same rows."""
        fixed = self.store.fixed
        if (
            not self.split
            or not fixed
            or self.split.content != local.split.content
            or changes(fixed.settings, settings)
        ):
            return None
        if self.store.recipe not in ("", recipe):
            return None
        try:
            manifest = Manifest.from_bytes(parts[self.store.manifest], "a manifest")
        except Refused:
            return None
        return manifest if manifest.base in parts and manifest.classes == local.classes else None


def _unrecorded_split(earlier: RunStore, data: OwnData, run: RunSettings) -> Split | None:
    """It can be worked out again, as long as the file is as it was."""
    fixed, schema = earlier.fixed, Schema.from_bytes(earlier.schema.encode(), "the last run's schema")
    if fixed is None or any(schema.class_index(label) < 0 for label in data.profile.classes):
        return None
    local = LocalData.of(data.dataset, schema, data.profile, run, data.settings.policy, fixed.by_content)
    return local.split if local.fingerprint == fixed.data else None
