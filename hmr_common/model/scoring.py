"""A fixed set of rows under changing models. Each base and each head sees the rows once."""

from collections.abc import Sequence

import numpy as np

from hmr_common.errors import Refused
from hmr_common.margin import Margins, MaxModel, max_model, mpmc_margin
from hmr_common.model.parts import Manifest, Parts, Published, Source
from hmr_common.model.runtime import Outputs, Runtime
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema

# Scores vary in their last digits with the batch size, so they are rounded before any comparison.
SCORE_STEPS = 1e6


class BadBase(Refused):
    def __init__(self, base: str, reason: object) -> None:
        super().__init__(str(reason))
        self.base = base


def class_numbers(schema: Schema, manifest: Manifest) -> Array:
    return np.array([schema.positions[label] for label in manifest.classes])


class Scorer:
    def __init__(self, rows: Rows, schema: Schema, parts: Parts, runtime: Runtime) -> None:
        self.rows, self._schema, self._parts, self._runtime = rows, schema, parts, runtime
        self._outputs: dict[str, Outputs] = {}
        self._joint: tuple[tuple[Source, ...], Array] | None = None
        self._scores: dict[str, Array] = {}

    def outputs(self, base: str) -> Outputs:
        if base not in self._outputs:
            try:
                self._outputs[base] = self._runtime.run(base, self._parts, self.rows)
            except Refused as refusal:
                raise BadBase(base, refusal) from refusal
        return self._outputs[base]

    def joint(self, sources: tuple[Source, ...]) -> Array:
        """The embeddings that a head reads, side by side."""
        if self._joint is None or self._joint[0] != sources:
            embeddings = [self.outputs(source.base).embedding for source in sources]
            for source, embedding in zip(sources, embeddings, strict=True):
                if max(source.columns) >= embedding.shape[1]:
                    raise BadBase(source.base, "the embedding is narrower than a head expects")
            self._joint = (
                sources,
                np.hstack([e[:, list(s.columns)] for s, e in zip(sources, embeddings, strict=True)]),
            )
        return self._joint[1]

    def scores(self, model: Published) -> Array:
        manifest = model.manifest
        if manifest.digest not in self._scores:
            scores = self.outputs(manifest.base).scores
            if scores.shape[1] != len(manifest.classes):
                raise BadBase(manifest.base, "the model's scores do not match its list of classes")
            if model.head:
                with np.errstate(all="ignore"):
                    scores = model.head.scores(self.joint(model.head.sources), scores)
                if not np.isfinite(scores).all():
                    raise BadBase(manifest.head, "the model's head gave numbers that are not finite")
            self._scores[manifest.digest] = np.rint(scores * SCORE_STEPS) / SCORE_STEPS
        return self._scores[manifest.digest]

    def all_scores(self, models: Sequence[Published]) -> tuple[list[Array], list[Array]]:
        """Each model's scores and class numbers. Whatever other models left in the cache is dropped."""
        manifests, bases = {m.manifest.digest for m in models}, {base for m in models for base in m.bases}
        self._scores = {key: scores for key, scores in self._scores.items() if key in manifests}
        if not any(model.head for model in models) and self._joint:
            bases |= {source.base for source in self._joint[0]}
        self._outputs = {key: outputs for key, outputs in self._outputs.items() if key in bases}
        return [self.scores(m) for m in models], [class_numbers(self._schema, m.manifest) for m in models]

    def combined(self, models: Sequence[Published]) -> MaxModel:
        return max_model(*self.all_scores(models))

    def margins(self, models: Sequence[Published], y: Array) -> Margins:
        return mpmc_margin(*self.all_scores(models), y)
