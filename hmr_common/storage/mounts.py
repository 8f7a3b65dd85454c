"""Whether a folder is on a network file system, where SQLite's journal and our locks cannot be relied on."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hmr_common.errors import InputError

_LINUX_MOUNTS = Path("/proc/self/mounts")
_NETWORK = """
    nfs nfs4 cifs smb3 smbfs afs afpfs webdav davfs ceph glusterfs lustre gpfs beegfs
    sshfs s3fs gcsfuse rclone blobfuse blobfuse2 ceph-fuse juicefs
"""
_DRIVE_REMOTE = 4


def _mounts() -> list[tuple[str, str]]:
    """Each mount point and its type, in the order in which they were mounted. Empty where that cannot be told."""
    try:
        if sys.platform == "darwin":
            listed = subprocess.run(["/sbin/mount"], capture_output=True, timeout=10).stdout
            return re.findall(r" on (/.*) \((\w+)", os.fsdecode(listed))
        lines = [line.split(" ") for line in os.fsdecode(_LINUX_MOUNTS.read_bytes()).split("\n") if line]
    except (OSError, subprocess.TimeoutExpired):
        return []
    # A space in a path is written as its octal code.
    return [(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line[1]), line[2]) for line in lines]


def _network_type(folder: Path) -> str:
    if sys.platform == "win32":
        import ctypes

        return "a network drive" if ctypes.windll.kernel32.GetDriveTypeW(folder.anchor) == _DRIVE_REMOTE else ""
    above = {Path(point): kind.removeprefix("fuse.") for point, kind in _mounts() if folder.is_relative_to(point)}
    kind = above[max(above, key=lambda point: len(point.parts))] if above else ""
    return kind if kind in _NETWORK.split() else ""


def check_local(folder: Path) -> None:
    if kind := _network_type(folder.resolve()):
        raise InputError(
            f"{folder} is on a network file system ({kind}), where the count of disclosed rows could be lost. "
            "Use a folder on a local disk. If this one holds a run, move all of it there"
        )
