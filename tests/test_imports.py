import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import hmr
from hmr_common import schema
from hmr_common.protocol import messages
from hmr_common.stubs import hmr_pb2
from tests.support.data import ROOT


def test_the_stubs_are_current():
    assert subprocess.run([sys.executable, ROOT / "protos" / "generate.py", "--check"]).returncode == 0


def test_messages_and_values_have_the_same_fields():
    values = vars(schema) | vars(messages)
    on_the_wire = {name: m for name, m in hmr_pb2.DESCRIPTOR.message_types_by_name.items() if name in values}
    assert len(on_the_wire) > 15
    for name, message in on_the_wire.items():
        assert set(message.fields_by_name) == set(values[name].model_fields), name


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("hmr_common", {"hmr", "hmr_party", "hmr_server"}),
        ("hmr_party", {"hmr", "hmr_server"}),
        ("hmr_server", {"hmr", "hmr_party"}),
    ],
)
def test_imports_point_one_way(package, barred):
    nodes = [node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert not barred & {name.partition(".")[0] for name in names}


def folders_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("hmr"):
            module = ROOT.joinpath(*node.module.split("."))
            for name in (alias.name for alias in node.names):
                yield next(folder for folder in (module / name, module, module.parent) if folder.is_dir())


def test_no_folder_imports_one_that_imports_it():
    """`__main__.py` is only ever run, so it may import anything."""
    imports = {}
    for path in ROOT.glob("hmr*/**/*.py"):
        if path.name != "__main__.py":
            imports.setdefault(path.parent, set()).update(set(folders_imported_by(path)) - {path.parent})
    assert len(list(TopologicalSorter(imports).static_order())) > 30  # it raises if there is a cycle


@pytest.mark.parametrize(
    ("modules", "barred"),
    [
        ("hmr_server.__main__, hmr_server.host, hmr.cli", "torch sklearn pandas onnxruntime numpy"),
        ("hmr.cli", "grpc pydantic numpy"),
        ("hmr.predict.batch, hmr.model, hmr_common.model.export", "torch sklearn"),
    ],
)
def test_light_processes_load_nothing_heavy(modules, barred):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not set(barred.split()) & set(loaded.split())


def test_every_public_name_exists():
    assert all(getattr(hmr, name).__doc__ for name in hmr.__all__)
