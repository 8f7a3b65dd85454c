"""What may import what."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import hmr
from tests.support.data import ROOT


def names_imported_by(path):
    """Modules, and each name that is taken from one, in full."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("hmr_common", {"hmr", "hmr_party", "hmr_server"}),
        ("hmr_party", {"hmr", "hmr_server"}),
        ("hmr_server", {"hmr", "hmr_party"}),
        ("tests", {"benchmarks"}),
    ],
)
def test_imports_point_one_way(package, barred):
    names = [name for path in (ROOT / package).rglob("*.py") for name in names_imported_by(path)]
    assert not barred & {name.partition(".")[0] for name in names}


def test_nothing_imports_a_test_file():
    names = [name for path in (ROOT / "tests").rglob("*.py") for name in names_imported_by(path)]
    assert not [name for name in names if name.startswith("tests.") and ".test_" in name]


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
