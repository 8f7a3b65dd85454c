"""Under `publish = "stand-in"`, the model that stays at home: in site.hmr, in own.hmr, and in the party's answers.

Nothing here enters the part store, from which peers can fetch.
"""

import threading
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hmr_common.graphs.runtime import Outputs
from hmr_common.model.columns import ColumnFacts, categories_in
from hmr_common.model.parts import Published
from hmr_common.records import digest
from hmr_common.rows import Rows
from hmr_party.learners.base import CannotExport, Learner
from hmr_party.models.export import export_for_home
from hmr_party.plugins.user_code import blaming
from hmr_party.run.context import Context


class KeptModel:
    """The model behind one stand-in. The party's scorers run it as it is, since it may have no ONNX form."""

    def __init__(self, context: Context, learner: Learner, stand_in: str) -> None:
        self._context, self._learner = context, learner
        self._lock = threading.Lock()  # clients ask from several threads
        self.obstacle = ""  # why no model file can hold it, if so
        try:
            self.base = context.drafts.add(export_for_home(learner, context.local.training.rows))
        except CannotExport as reason:
            self.base, self.obstacle = digest(f"behind {stand_in}".encode()), str(reason)
        context.in_process[self.base] = self._outputs

    def _outputs(self, rows: Rows) -> Outputs:
        with self._lock:
            scores = np.concatenate([self._learner.scores(batch) for batch in rows.batches(10_000)])
        return Outputs(scores.clip(0, 1).astype(np.float32), np.zeros((len(rows), 0), np.float32))

    def in_place_of(self, published: Published) -> Published:
        context, drafts = self._context, self._context.drafts
        manifest = published.manifest.but(base=self.base, learner=self._learner.name, agreement=None)
        model = replace(published, manifest=manifest)
        if self.obstacle:
            return model
        scales = published.column_facts(context.schema, drafts).scales
        facts = ColumnFacts.of(scales, [categories_in(base, drafts, context.schema) for base in model.bases])
        return replace(model, manifest=manifest.but(columns=drafts.add(facts.to_bytes())))


class AtHome:
    """The party's own versions as it uses them itself. They differ only if it has asked for a stand-in."""

    def __init__(self, context: Context, refit: Callable[[Published], Published]) -> None:
        """`refit` makes again whatever was fitted to the stand-in's scores."""
        self._context, self._refit = context, refit
        self._kept: dict[str, KeptModel] = {}  # by their stand-ins' digests
        self._real: dict[str, Published] = {}  # by the digests of the published manifests

    def _behind(self, model: Published, learner: Callable[[], Learner]) -> KeptModel | None:
        if self._context.settings.publish == "model":
            return None
        if (stand_in := model.manifest.base) not in self._kept:
            with blaming("scoring with the model failed"), warnings.catch_warnings(action="ignore"):
                kept = self._kept[stand_in] = KeptModel(self._context, learner(), stand_in)
            if kept.obstacle:
                self._context.note(f"site.hmr and own.hmr hold the stand-in, not your model, because {kept.obstacle}")
        return self._kept[stand_in]

    def real(self, model: Published, learner: Callable[[], Learner]) -> Published:
        """`learner` gives the one behind that version. It is asked only if needed, as it may have to be trained."""
        if (kept := self._behind(model, learner)) is None:
            return model
        if (version := model.manifest.digest) not in self._real:
            self._real[version] = self._refit(kept.in_place_of(model))
        return self._real[version]

    def for_a_file(self, model: Published, learner: Callable[[], Learner]) -> Published:
        kept = self._behind(model, learner)
        return model if kept and kept.obstacle else self.real(model, learner)
