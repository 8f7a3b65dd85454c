"""Formats that people bring and HMR does not read, so that a message can name each and say what to do."""

import re
from pathlib import Path

from hmr_common.errors import InputError

_SCANS = "16-bit PNG or TIFF, or to an .npz"
# For each: a pattern for its names, one for its first bytes, and what to convert it to.
_FORMATS = {
    "DICOM": (r"\.(dcm|dicom|ima)$", rb"(?s).{128}DICM", _SCANS),
    "NIfTI": (r"\.nii(\.gz)?$", rb"(?s).{344}n[+i]1\0", f"slices in {_SCANS}"),
    "HEIC": (r"\.hei[cf]$", rb"(?s).{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)", "JPEG"),
}


def format_of(path: Path) -> str | None:
    """Which of these the file has, by its name or its first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(348)
    except OSError:
        start = b""
    fits = (
        name for name, (end, mark, _) in _FORMATS.items() if re.search(end, path.name.lower()) or re.match(mark, start)
    )
    return next(fits, None)


def advice_for(name: str) -> str:
    return f"HMR does not read {name}; convert such files to {_FORMATS[name][2]}"


def refuse_known(path: Path) -> None:
    if name := format_of(path):
        raise InputError(f"{path} cannot be read: {advice_for(name)}")
