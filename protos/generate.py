"""Write the typed stubs in hmr_common/stubs. With --check, only say whether they are current."""

import os
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).parent
STUBS = PROTOS.parent / "hmr_common" / "stubs"


def generate() -> dict[str, str]:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        if protoc.main(["protoc", f"-I{PROTOS}", *outputs, "hmr/v1/hmr.proto"]):
            sys.exit("protoc failed")
        # protoc names Python modules after the proto package, and `hmr` is the front door's name.
        return {
            path.name: path.read_text()
            .replace("from hmr.v1 import", "from hmr_common.stubs import")
            .replace("'hmr.v1.hmr_pb2'", "'hmr_common.stubs.hmr_pb2'")
            for path in Path(folder, "hmr", "v1").iterdir()
        }


def main() -> None:
    stale = {n: text for n, text in generate().items() if not (STUBS / n).exists() or (STUBS / n).read_text() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date: {', '.join(sorted(stale))}; run python protos/generate.py")
    for name, text in stale.items():
        (STUBS / name).write_text(text)


if __name__ == "__main__":
    main()
