import fcntl
import sys
from pathlib import Path

import pytest

from hmr_common.errors import InputError
from hmr_common.formats import Format
from hmr_common.storage import files, mounts
from hmr_common.storage.database import Database


def test_commits_and_files_ask_macos_for_a_full_flush(monkeypatch):
    database = Database(Path("state.db"), "", Format())
    assert [database.query(f"PRAGMA {name}")[0][0] for name in ("fullfsync", "checkpoint_fullfsync")] == [1, 1]
    database.close()
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
        files.write(Path("part"), b"content")
    assert asked == [51, 51]  # the file, then its folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of mounts")
def test_a_state_folder_on_a_network_file_system_is_refused(monkeypatch):
    Path("my share/disk").mkdir(parents=True)
    Path("link").symlink_to("my share")
    share = f"{Path.cwd()}/my\\040share"
    Path("mounts").write_text(f"/dev/a / ext4 rw 0 0\nnas:/x {share} nfs4 rw 0 0\n/dev/b {share}/disk xfs rw 0 0\n")
    monkeypatch.setattr(mounts, "_LINUX_MOUNTS", Path("mounts"))
    with pytest.raises(InputError, match=r"network file system \(nfs4\).*local disk"):
        Database(Path("link/state.db"), "", Format())
    assert not Path("link/state.db").exists()
    Database(Path("my share/disk/state.db"), "", Format()).close()
