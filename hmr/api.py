"""`hmr.run`: the same run as the command's, from Python objects."""

import html
import json
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hmr.local import repeats
from hmr.local.job import job_from_file, make_job
from hmr.local.progress import Watcher
from hmr.local.runner import REPORT_FILE, run_job
from hmr.model import Model, load
from hmr.predict.json_form import as_dict
from hmr.report import advice, joint_model
from hmr_common.data.arrays import as_numpy, check_label_count, dimensions, label_column
from hmr_common.errors import InputError, listing, plain
from hmr_common.locations import located
from hmr_party.importers.sorts import is_exported
from hmr_party.rows.own_frame import CATEGORIES_KEY
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Violation

_TRACED = {"turn", "source", "receivers", "margin", "i_plus", "i_minus", "y", "y_minus"}
_RAGGED = (
    "the rows differ in length or shape. Pad or cut them to one shape, or give images of several sizes as a folder. "
    "Rows and their labels go in a tuple, (X, y)"
)


class Party:
    """One party's data and its own settings, which are those of a [[party]] table in a settings file.

    `data` is a path, a DataFrame, or an array of rows or images. `y` gives the labels, unless `data` holds them.
    """

    def __init__(
        self, data: Any, y: Any = None, *, name: str | None = None, model: Any = None, **settings: Any
    ) -> None:
        self._data, self._y = data, y
        self._settings = {
            key: value for key, value in {"name": name, "model": model, **settings}.items() if value is not None
        }


@dataclass(frozen=True, repr=False)
class Result:
    model: Model
    summary: dict[str, Any]  # the content of result.json
    report: str  # the content of report.html
    trace: list[dict[str, Any]] = field(default_factory=list)

    @property
    def accuracy(self) -> float | None:
        """The final accuracy, on the test data or the held-back rows."""
        accuracy: float | None = self.summary["accuracy"]["final"]
        return accuracy

    def __repr__(self) -> str:
        accuracy = "not measured" if self.accuracy is None else f"{self.accuracy:.1%}"
        return f"<hmr.Result: accuracy {accuracy}, {self.summary['rows_disclosed']} rows disclosed>"

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.report)}" style="width:100%;height:40em;border:0"></iframe>'


def _numeric_categories(data: Any) -> dict[str, tuple[list[Any], bool]]:
    """The categories that Parquet would forget, and whether they are ordered."""
    types = data.dtypes.items() if hasattr(data, "iloc") else ()
    return {
        str(name): (kind.categories.tolist(), bool(kind.ordered))
        for name, kind in types
        if kind.name == "category" and kind.categories.dtype.kind in "biuf"
    }


def _warn_of_index(data: Any) -> None:
    if hasattr(data, "iloc") and (names := [name for name in data.index.names if name and name not in data.columns]):
        warnings.warn(
            f"the DataFrame's index {listing(names)} is not read; `reset_index()` makes it a column", stacklevel=2
        )


def _pair(data: Any) -> tuple[Any, Any]:
    """Rows, and their labels if those come apart."""
    if not isinstance(data, tuple):
        return data, None
    if len(data) not in (1, 2):
        raise InputError(f"a tuple must be (X, y), and this has {len(data)} items; for settings, use hmr.Party")
    return data[0], data[1] if len(data) == 2 else None


class _Staging:
    """Objects reach the parties' processes as files, in a private folder that is removed afterwards."""

    def __init__(self, folder: Path, private: bool = False) -> None:
        self._folder, self._count = folder, 0
        self._private = private  # no row may then stop the run

    def _path(self, suffix: str) -> Path:
        self._count += 1
        return self._folder / f"{self._count}{suffix}"

    def data(self, data: Any, y: Any, label: Any) -> dict[str, Any]:
        if isinstance(data, str | os.PathLike):
            if y is not None:
                raise InputError("`y` goes with a DataFrame or an array; a file holds its own labels")
            return {"data": located(data)}
        data, y = as_numpy(data), None if y is None else label_column(y, lenient=self._private)
        are_images = not hasattr(data, "schema") and dimensions(data, _RAGGED) > 2
        return self._images(data, y) if are_images else self._table(data, y, label)

    def _images(self, data: Any, y: Any) -> dict[str, Any]:
        if y is None:
            raise InputError("an array of images needs its labels: give (images, labels)")
        import pandas as pd

        check_label_count(len(data), y)
        given, path = np.asarray(y), self._path(".npz")
        labels = np.array(np.where(pd.isna(given), np.nan, given).tolist()) if given.dtype == object else given
        if labels.dtype.kind in "OU":
            labels = np.where(pd.isna(given), "", labels.astype(str))
        np.savez(path, x=np.asarray(data), y=labels)
        return {"data": path}

    def _table(self, data: Any, y: Any, label: Any) -> dict[str, Any]:
        import pyarrow.parquet as pq

        from hmr_common.data.readers.frames import to_arrow
        from hmr_common.data.readers.sheets import UNNAMED

        _warn_of_index(data)
        table, settings = to_arrow(data), {}
        if y is not None:
            check_label_count(table.num_rows, y)
            name = str(label or "label") if UNNAMED not in (table.schema.metadata or {}) else "label"
            if name in table.column_names:
                raise InputError(f"the table has a column {name!r} and there is a `y` too; give only one of them")
            labels = y.to_frame() if hasattr(y, "to_frame") else np.asarray(y, object).reshape(len(y), 1)
            table, settings = table.append_column(name, to_arrow(labels).column(0)), {"label": "last"}
        if categories := _numeric_categories(data):
            table = table.replace_schema_metadata(
                {**(table.schema.metadata or {}), CATEGORIES_KEY: json.dumps(categories)}
            )
        pq.write_table(table, path := self._path(".parquet"))
        return {"data": path, **settings}

    def code(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.code(item) for item in value]
        if value is None or isinstance(value, str | os.PathLike):
            return value and os.fspath(value)
        from hmr_party.plugins.pickling import pickled

        if is_exported(value):  # it cannot be pickled
            from hmr_party.importers.torch_files import program_as_onnx

            value = program_as_onnx(value)
        try:
            content = pickled(value)
        except Exception as error:  # an object's own code can fail in any way
            raise InputError(
                f"the {type(value).__name__} cannot be pickled, which is how it reaches its party ({error}). "
                "Take that part out of it. A trained model can also be given as an .onnx file"
            ) from None
        (path := self._path(".pkl")).write_bytes(content)
        return str(path)

    def settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {k: self.code(v) if k in ("model", "selection", "calibration") else v for k, v in settings.items()}

    def party(self, party: Any, name: str, named: bool, label: Any) -> dict[str, Any]:
        party = party if isinstance(party, Party) else Party(*_pair(party))
        own = self.settings(party._settings)
        from_file = isinstance(party._data, str | os.PathLike)
        return (
            ({"name": name} if named or not from_file else {})
            | own
            | self.data(party._data, party._y, own.get("label", label))
        )


def _trace(out: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    steps = []
    for name in names:
        database = open_state(out / "parties" / name, create=False)
        with closing(database):
            log = DisclosureLog(database)
            last_run = next(entry.run for entry in reversed(log.entries()) if entry.run)  # an erasure has none
            found = log.of_kind(Violation, last_run)
        steps += [{"sender": name} | entry.model_dump(mode="json", include=_TRACED) for entry in found]
    return sorted(steps, key=lambda step: step["turn"])


def run(
    parties: Sequence[Any] | Mapping[str, Any] | str | os.PathLike[str],
    *,
    test: Any = None,
    out: str | os.PathLike[str] | None = None,
    transport: Literal["grpc", "in-process"] = "grpc",
    trace: bool = False,
    new_run: bool = False,
    update: bool = False,
    again: str = "",
    **settings: Any,
) -> Result:
    """Combine the parties' models.

    `parties` is a list, or a dict by name, of paths, DataFrames, `(X, y)` pairs or `hmr.Party` objects; or the
    path of a settings file. `settings` are the top-level keys of such a file: `label`, `model`, `budget`,
    `strategy`, `seed`, `joint`, `private`, `epsilon`, `ignore`, `policy` and the rest. Without `out`,
    nothing stays on disk.
    """
    if transport not in ("grpc", "in-process"):
        raise InputError(f"transport must be 'grpc' or 'in-process', not {transport!r}")
    if isinstance(parties, Party) or hasattr(parties, "shape") or hasattr(parties, "columns"):
        raise InputError("`parties` must be a list or a dict, with an item for each party")
    with tempfile.TemporaryDirectory(prefix="hmr-") as scratch:
        staging, label = _Staging(Path(scratch), bool(settings.get("private"))), settings.get("label")
        general = staging.settings({key: value for key, value in settings.items() if value is not None})
        staged_test = {}
        if test is not None:
            staged_test = staging.data(*_pair(test), label)
            general["test"] = staged_test.pop("data")
        if isinstance(parties, str | os.PathLike):
            job = job_from_file(Path(parties), general)
        else:
            named = parties if isinstance(parties, Mapping) else {f"party{n + 1}": p for n, p in enumerate(parties)}
            job = make_job([staging.party(p, str(name), named is parties, label) for name, p in named.items()], general)
        job = replace(job, test_reading=job.test_reading.but(**staged_test))
        folder = Path(out or job.out or Path(scratch, "out"))
        with repeats.from_python(repeats.order_of(job, new_run, update, again), folder, Path(scratch)) as order:
            result = run_job(job, folder, Watcher(), order, in_process=transport == "in-process")
        for failing in (*advice.failings(result), *joint_model.warnings(result)):
            warnings.warn(plain(failing), stacklevel=2)
        steps = _trace(folder, [party.name for party in job.parties]) if trace else []
        return Result(load(folder), as_dict(result), (folder / REPORT_FILE).read_text("utf-8"), steps)
