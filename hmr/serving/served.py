"""The model that is being served, and how a new version in its file takes its place."""

import base64
import io
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from pydantic_core import to_json

from hmr.predict.combiner import Combiner
from hmr.predict.decision import Decision
from hmr.predict.predictions import Predictor
from hmr.serving.recent import Recent
from hmr.serving.requests import RequestForm
from hmr_common import logs
from hmr_common.children import explain
from hmr_common.data.dataset import Request
from hmr_common.errors import InputError, listing
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.names import column_key
from hmr_common.settings import Reading

_LOOK_SECONDS = 0.5


@dataclass(frozen=True)
class Choices:
    """The flags that `serve` shares with `predict`."""

    reading: Reading
    thresholds: Mapping[str, str]
    abstain_below: float
    device: str = "auto"


def _blank_image() -> str:
    Image.new("L", (8, 8), 128).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


class Served:
    """One version. It has answered once by the time that it is made, so all that it needs is loaded."""

    def __init__(self, bundle: Bundle, choices: Choices) -> None:
        self.predictor = Predictor(Combiner(bundle, choices.device), choices.reading)
        self.form, self.recent = RequestForm(bundle.schema, choices.reading), Recent(self.predictor)
        self.named = {"version": bundle.version, "digest": bundle.digest}
        self.is_quick = not (bundle.schema.image or bundle.schema.encoder)  # for a few rows
        self._decision = Decision(bundle.schema, choices.thresholds, choices.abstain_below)
        self._standing_notes = [bundle.shortfall] if bundle.shortfall else []
        samples = {"image": _blank_image(), "prose": "a text"}
        self.example = {name: samples.get(kind) for name, kind in self.form.fields.items()}
        list(self.predictor(Request([self.example]), self._decision, []))

    def answer(self, body: bytes) -> bytes:
        request, predictor, notes = self.form.read(body), self.predictor, list(self._standing_notes)
        batches = list(predictor(request, self._decision, notes)) if request.rows else []
        predictions = []
        for found in batches:
            self.recent.add(found)
            chances = [
                dict(zip(predictor.classes, row, strict=True)) for row in predictor.probabilities(found).tolist()
            ]
            predictions += [
                {"label": label, "score": score, "party": party, "probabilities": own}
                for label, score, party, own in zip(*predictor.written(found), chances, strict=True)
            ]
        return to_json({"model": self.named, "notes": notes, "predictions": predictions})

    def check_takes(self, fields: Mapping[str, str]) -> None:
        """A request with just those fields must still get an answer."""
        sent = {(column_key(name), kind) for name, kind in fields.items()}
        if new := [name for name, kind in self.form.fields.items() if (column_key(name), kind) not in sent]:
            raise InputError(
                f"it needs {listing(new)}, unlike the model that the server started with. Once callers send it, restart"
            )


class ModelFile:
    """`served` is replaced whole, so a request that takes it once is answered by one version."""

    def __init__(self, path: Path, choices: Choices) -> None:
        self._path, self._choices = path / MODEL_FILE if path.is_dir() else path, choices
        self._loaded = self._seen = self._stamp()
        self.served = Served(Bundle.load(self._path), choices)
        self._first_fields = self.served.form.fields
        self.is_refused = False  # the file now holds something that is not served

    def _stamp(self) -> tuple[int, ...]:
        try:
            found = self._path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def look(self) -> None:
        """Load the file if it has changed, and has stayed the same since the last look: a copy takes a while."""
        before, self._seen = self._seen, self._stamp()
        if self._seen != before or self._seen == self._loaded:
            return
        self._loaded = self._seen
        try:
            new = Served(Bundle.load(self._path), self._choices)
            new.check_takes(self._first_fields)
        except Exception as error:  # whatever is wrong with it, the old one must go on
            self.is_refused = True
            logs.warning("kept the model, since the file's new content cannot be served", reason=explain(error)[0])
            return
        self.served, self.is_refused = new, False
        logs.event("serving a new model", model=new.named)

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_LOOK_SECONDS):
            self.look()
