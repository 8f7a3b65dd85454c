"""A finished run's models at each point of its curve, read from what the parties published."""

from collections.abc import Sequence
from pathlib import Path

from hmr_common.errors import Refused
from hmr_common.model.parts import Manifest, Published
from hmr_common.protocol import Mark
from hmr_party.shelf import PARTS_FOLDER, Shelf


class History:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._shelves = [Shelf(folder / PARTS_FOLDER) for folder in folders]

    def __getitem__(self, part: str) -> bytes:
        for shelf in self._shelves:
            try:
                return shelf[part]
            except Refused:
                continue
        raise Refused("a published part is no longer in the parties' folders")

    def at(self, mark: Mark) -> list[Published]:
        return [Published.load(Manifest.from_bytes(self[v.manifest], v.manifest), self) for v in mark.versions]
