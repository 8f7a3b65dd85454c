"""Zip files from elsewhere, whose headers may claim anything."""

import zipfile

from hmr_common.errors import Refused

_DEFLATE_RATIO = 1032  # the most that deflate can pack into one byte
_ENCRYPTED = 0x1


def check_members(archive: zipfile.ZipFile, file_bytes: int) -> None:
    """After this, no member claims more than its stored bytes can hold, and each can be unpacked bit by bit."""
    ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _DEFLATE_RATIO}
    for member in archive.infolist():
        if member.compress_type not in ratios or member.flag_bits & _ENCRYPTED:
            raise Refused("it is encrypted, or is compressed by a method other than deflate")
        if member.file_size > ratios[member.compress_type] * member.compress_size:
            raise Refused("an entry claims more bytes than are stored")
    if sum(member.compress_size for member in archive.infolist()) > file_bytes:
        raise Refused("its entries claim more bytes than are stored")
