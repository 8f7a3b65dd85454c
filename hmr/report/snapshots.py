"""A finished run's models at each point of its curve, read from what the parties published."""

from collections.abc import Sequence
from pathlib import Path

from hmr_common.errors import Refused
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Published
from hmr_common.model.site import OWN_FILE
from hmr_common.protocol.messages import Mark
from hmr_party.state.part_store import PARTS_FOLDER, PartStore


class Snapshots:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._stores = [PartStore(folder / PARTS_FOLDER) for folder in folders]
        self._folders = folders

    def __getitem__(self, part: str) -> bytes:
        for parts in self._stores:
            try:
                return parts[part]
            except Refused:
                continue
        raise Refused("a published part is no longer in the parties' folders")

    def own_model(self, party: str) -> Bundle | None:
        """The party's own.hmr, if its folder is here."""
        paths = (folder / OWN_FILE for folder in self._folders if folder.name == party)
        return next((Bundle.load(path) for path in paths if path.exists()), None)

    def at(self, mark: Mark) -> list[Published]:
        return [Published.at(version.manifest, self) for version in mark.versions]
