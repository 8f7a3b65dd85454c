"""Pickles of a party's own learner. They are written and read here alone, and never come from the network."""

import shutil
from pathlib import Path
from typing import Any

from hmr_common.formats import upgrader
from hmr_common.records import digest
from hmr_common.storage import files


class Checkpoints:
    """Each is a file named by its digest. The party's database says which one is current."""

    def __init__(self, party_folder: Path) -> None:
        self._folder = party_folder / "checkpoints"

    def add(self, content: bytes) -> str:
        name = digest(content)
        files.write(files.owner_only_folder(self._folder) / name, content, owner_only=True)
        return name

    def load(self, name: str) -> Any:
        return upgrader("pickles:checkpoint")((self._folder / name).read_bytes())

    def content(self, name: str) -> bytes:
        """Empty if it has been erased."""
        return (self._folder / name).read_bytes() if name and (self._folder / name).exists() else b""

    def keep_only(self, name: str) -> None:
        for path in self._folder.iterdir():
            if path.name != name:
                path.unlink()

    def erase(self) -> int:
        """Returns how many there were."""
        count = len(list(self._folder.glob("*")))
        if count:
            shutil.rmtree(self._folder)
        return count
