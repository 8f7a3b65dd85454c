"""Published parts on disk, each under its digest: the party's own, and copies of its peers'."""

import re
from collections.abc import Sequence
from pathlib import Path

from hmr_common.errors import Refused
from hmr_common.records import digest
from hmr_common.storage import files

PARTS_FOLDER = "parts"


class PartStore:
    """Whatever it gives out matches the digest that was asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, part: str) -> bytes:
        try:
            content = (self._folder / part).read_bytes() if re.fullmatch("[0-9a-f]{64}", part) else b""
        except FileNotFoundError:
            content = b""
        if digest(content) != part:  # also true of a copy that a crash cut short
            raise Refused("there is no such part here")
        return content

    def __contains__(self, part: str) -> bool:
        try:
            self[part]
        except Refused:
            return False
        return True

    def add(self, content: bytes, durable: bool = True) -> str:
        """A copy of a peer's part need not be durable: it can be fetched again."""
        files.write(self._folder / (part := digest(content)), content, owner_only=True, durable=durable)
        return part

    def keep_only(self, parts: set[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in parts:
                path.unlink()


class Drafts:
    """The stored parts, and some that the party has made. Those stay in memory until a version names them."""

    def __init__(self, stored: PartStore) -> None:
        self._stored = stored
        self._made: dict[str, bytes] = {}

    def __getitem__(self, part: str) -> bytes:
        return self._made[part] if part in self._made else self._stored[part]

    def add(self, content: bytes) -> str:
        self._made[digest(content)] = content
        return digest(content)

    def made_among(self, parts: Sequence[str]) -> list[bytes]:
        return [self._made[part] for part in parts if part in self._made]
