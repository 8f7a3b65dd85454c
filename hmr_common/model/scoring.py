"""A fixed set of rows under changing models. Each base and each gate sees the rows once."""

from collections.abc import Sequence

import numpy as np

from hmr_common.errors import Refused
from hmr_common.graphs.runtime import Outputs, Parts, Runtime
from hmr_common.margin import Margins, MaxModel, max_model, mpmc_margin
from hmr_common.model.arrays import Feed
from hmr_common.model.gate import FLOOR, mixed
from hmr_common.model.joint import Joint
from hmr_common.model.parts import Manifest, Published, mixing_of, with_the_joint_model
from hmr_common.model.site import SiteFormula, is_site_model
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


def log_class_weights(manifest: Manifest) -> Array:
    return np.asarray(np.log(manifest.class_weights or [1.0] * len(manifest.classes)))


def log_size(manifest: Manifest) -> Array:
    """A party's say grows with its rows. For each own class, with that class's weight and offset."""
    return np.asarray(np.log(max(manifest.rows, 1)) + log_class_weights(manifest) + (manifest.offsets or 0))


def _rounded(scores: Array) -> Array:
    return np.asarray(np.rint(scores * SCORE_STEPS) / SCORE_STEPS)


def _key(model: Published, mixing: Sequence[float] | None) -> tuple[object, ...]:
    manifest = model.manifest
    return manifest.base, manifest.head, manifest.gate, manifest.rows, manifest.class_weights, manifest.offsets, mixing


class Scorer:
    """Caches by the digests of parts, and forgets what the latest models no longer use."""

    def __init__(self, rows: Rows, schema: Schema, parts: Parts, runtime: Runtime) -> None:
        self.rows, self.schema, self._parts, self._runtime = rows, schema, parts, runtime
        self._outputs: dict[str, Outputs] = {}
        self._pinned: set[str] = set()
        self._features: tuple[tuple[Feed, ...], Array] | None = None
        self._evidence: dict[tuple[str, str], list[Array]] = {}
        self._scores: dict[tuple[object, ...], Array] = {}
        self._joint_logits: tuple[str, Array] | None = None
        self.joint_in_place: Joint | None = None  # scores the rows in place of the published one

    def outputs(self, base: str) -> Outputs:
        if base not in self._outputs:
            try:
                self._outputs[base] = self._runtime.run(base, self._parts, self.rows)
            except Refused as refusal:
                raise BadBase(base, refusal) from refusal
        return self._outputs[base]

    def pin(self, base: str) -> Outputs:
        """Outputs that are never dropped from the cache, and so may be edited."""
        self._pinned.add(base)
        return self.outputs(base)

    def features(self, sources: tuple[Feed, ...]) -> Array:
        """The embeddings that a gate reads, side by side."""
        if self._features is None or self._features[0] != sources:
            embeddings = [self.outputs(source.base).embedding for source in sources]
            for source, embedding in zip(sources, embeddings, strict=True):
                if max(source.columns) >= embedding.shape[1]:
                    raise BadBase(source.base, "the embedding is narrower than a gate expects")
            self._features = (
                sources,
                np.hstack([e[:, list(s.columns)] for s, e in zip(sources, embeddings, strict=True)]),
            )
        return self._features[1]

    def _base_scores(self, manifest: Manifest) -> Array:
        scores = self.outputs(manifest.base).scores
        if scores.shape[1] != len(manifest.classes):
            raise BadBase(manifest.base, "the model's scores do not match its list of classes")
        return scores

    def evidence(self, model: Published) -> list[Array]:
        """Each kind in `gate.EVIDENCE`, as rows x own classes, or as a column. Without a gate, the gates' are 0."""
        manifest, gate = model.manifest, model.gate
        if (key := (manifest.base, manifest.gate)) not in self._evidence:
            base, nothing = self._base_scores(manifest), np.zeros((len(self.rows), 1), np.float32)
            with np.errstate(all="ignore"):
                scores, odds = gate.opinion(self.features(gate.sources), base.shape[1]) if gate else (base, nothing)
            if not np.isfinite(scores).all() or not np.abs(odds).max(initial=0) < 1e30:
                raise BadBase(manifest.gate, "the model's gate gave numbers that are not finite")
            trees = self.outputs(gate.trees).embedding.clip(-1e30, 1e30) if gate and gate.trees else nothing
            if gate and trees.shape[1] != 1:
                raise BadBase(gate.trees, "a gate's trees must give one number for each row")
            self._evidence[key] = [np.log(base + FLOOR), np.log(scores + FLOOR), odds, trees]
        return self._evidence[key]

    def _log_say(self, model: Published, mixing: Sequence[float]) -> Array:
        weighted = sum(weight * kind for weight, kind in zip(mixing, self.evidence(model), strict=True))
        return np.asarray(weighted + log_size(model.manifest), np.float32)

    def ungated(self, model: Published) -> Array:
        manifest = model.manifest
        scores = self._base_scores(manifest)
        if model.head:
            with np.errstate(all="ignore"):
                scores = model.head.scores(self.features(model.head.sources), scores)
            if not np.isfinite(scores).all():
                raise BadBase(manifest.head, "the model's head gave numbers that are not finite")
        if manifest.class_weights:  # the classes' shares change, and their total does not
            weighted = scores * np.array(manifest.class_weights, np.float32)
            scores = weighted * scores.sum(axis=1, keepdims=True) / (weighted.sum(axis=1, keepdims=True) + 1e-12)
        return _rounded(scores)

    def scores(self, model: Published) -> Array:
        """Of one model alone."""
        mixing = model.manifest.mixing
        return self._gated([model], mixing, None)[0] if mixing else self._cached(model, None)

    def _cached(self, model: Published, mixing: Sequence[float] | None) -> Array:
        if (key := _key(model, mixing)) not in self._scores:
            self._scores[key] = self._log_say(model, mixing) if mixing else self.ungated(model)
        return self._scores[key]

    def joint_logits(self, model: Published) -> Array:
        joint, part = self.joint_in_place or model.joint, model.manifest.joint
        assert joint
        if self._joint_logits is None or self._joint_logits[0] != part:
            with np.errstate(all="ignore"):
                logits = joint.logits(self.features(joint.sources))
            if not np.abs(logits).max(initial=0) < 1e30 or joint.classes[-1] >= len(self.schema.classes):
                raise BadBase(part, "the joint model has other classes, or gave numbers that are not finite")
            self._joint_logits = part, logits
        return self._joint_logits[1]

    def _joint_factors(self, holder: Published, models: Sequence[Published], log_says: Sequence[Array]) -> Array:
        """By how much the joint model changes each probability. It knows nothing of class weights, which then stay."""
        joint, logits = self.joint_in_place or holder.joint, self.joint_logits(holder)
        assert joint
        classes, count = [class_numbers(self.schema, model.manifest) for model in models], len(self.schema.classes)
        plain = [say - log_class_weights(model.manifest) for say, model in zip(log_says, models, strict=True)]
        own_models = np.zeros((len(self.rows), count))
        for scores, known in zip(mixed(plain, classes, count), classes, strict=True):
            own_models[:, known] = np.maximum(own_models[:, known], scores)
        return np.asarray(joint.mixed_into(own_models, logits) / np.maximum(own_models, 1e-30))

    def _gated(self, models: Sequence[Published], mixing: Sequence[float], holder: Published | None) -> list[Array]:
        """`holder` has the joint model to mix in."""
        classes = [class_numbers(self.schema, model.manifest) for model in models]
        log_says = [self._cached(model, mixing) for model in models]
        factors = self._joint_factors(holder, models, log_says) if holder else 1
        return list(map(_rounded, mixed(log_says, classes, len(self.schema.classes), factors)))

    def keep_only(self, models: Sequence[Published]) -> None:
        """Drop whatever other models left in the cache."""
        keys, parts = {_key(m, mixing_of(models)) for m in models}, {"", *(p for m in models for p in m.scoring_parts)}
        parts |= {source.base for source in self._features[0]} if self._features else set()
        self._scores = {key: scores for key, scores in self._scores.items() if key in keys}
        self._evidence = {key: evidence for key, evidence in self._evidence.items() if parts.issuperset(key)}
        self._outputs = {key: outputs for key, outputs in self._outputs.items() if key in parts | self._pinned}

    def all_scores(self, models: Sequence[Published]) -> tuple[list[Array], list[Array]]:
        """Each model's scores in the combination, and its class numbers."""
        self.keep_only(models)
        return self._in_combination(models)

    def of_some(self, models: Sequence[Published]) -> MaxModel:
        """Some of the parties combined. What is cached for the others stays."""
        return max_model(*self._in_combination(models))

    def _in_combination(self, models: Sequence[Published]) -> tuple[list[Array], list[Array]]:
        mixing = mixing_of(models)
        if mixing:
            scores = self._gated(models, mixing, with_the_joint_model(models))
        else:
            scores = [self._cached(model, None) for model in models]
        return scores, [class_numbers(self.schema, model.manifest) for model in models]

    def combined(self, models: Sequence[Published]) -> MaxModel:
        if is_site_model(models):
            formula = SiteFormula.of(models, self.schema)
            return formula.combined(self.all_scores(models)[0], self.ungated(models[formula.own]), SCORE_STEPS)
        return max_model(*self.all_scores(models))

    def margins(self, models: Sequence[Published], y: Array) -> Margins:
        return mpmc_margin(*self.all_scores(models), y)
