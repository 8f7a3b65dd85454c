"""The first step of docker-compose.yml: make the federation, and give each party its data and its invitation."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hmr.demos import digits

root = Path(sys.argv[1])
federation = root / "scheduler" / "federation"
if not federation.exists():
    sites = [f"--party={name}={name}:7410" for name in digits.PARTIES]
    subprocess.run(["hmr", "init", str(federation), "--scheduler=scheduler:7400", *sites], check=True)
with tempfile.TemporaryDirectory() as scratch:
    digits.write(Path(scratch))
    for name, (_, model) in digits.PARTIES.items():
        shutil.copyfile(Path(scratch, f"{name}.csv"), root / name / "data.csv")
        (root / name / "party.toml").write_text(f'data = "data.csv"\nlabel = "digit"\nmodel = "{model}"\n')
        shutil.copy(federation / "invitations" / f"{name}.invite", root / name / "party.invite")
