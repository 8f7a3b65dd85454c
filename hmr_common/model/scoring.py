"""A fixed set of rows under changing models. Each base and each gate sees the rows once."""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from hmr_common.errors import Refused
from hmr_common.graphs.runtime import Outputs, Parts, Runtime
from hmr_common.margin import Margins, MaxModel, max_model, mpmc_margin
from hmr_common.model.arrays import Feed, Matrix, log_sum_exp
from hmr_common.model.formula import FLOOR, LEAST_LOG_WEIGHT, Evidence, Formula, Offers, class_numbers
from hmr_common.model.joint import Joint
from hmr_common.model.parts import Manifest, Published, mixing_of, with_the_joint_model
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema

_LARGEST = 1e30
InProcess = dict[str, Callable[[Rows], Outputs]]  # bases that are run as Python objects, and not as graphs


class BadBase(Refused):
    def __init__(self, base: str, reason: object) -> None:
        super().__init__(str(reason))
        self.base = base


def _key(model: Published, mixing: Sequence[float] | None) -> tuple[object, ...]:
    manifest = model.manifest
    return (
        model.scoring_parts,
        manifest.base,
        manifest.rows,
        manifest.class_weights,
        manifest.offsets,
        mixing,
    )


def _are_sound(*arrays: Array) -> bool:
    return all(np.abs(array).max(initial=0) < _LARGEST for array in arrays)  # false for NaN too


class Scorer(Formula):
    """The formula in NumPy. It checks what each part gives, and caches that by the parts' digests."""

    def __init__(
        self, rows: Rows, schema: Schema, parts: Parts, runtime: Runtime, in_process: InProcess | None = None
    ) -> None:
        super().__init__(schema)
        self._in_process = {} if in_process is None else in_process
        self.rows, self._parts, self._runtime = rows, parts, runtime
        self._outputs: dict[str, Outputs] = {}
        self._pinned: set[str] = set()
        self._features: tuple[tuple[Feed, ...], Array] | None = None
        self._evidence: dict[tuple[str, str], Evidence] = {}
        self._scores: dict[tuple[object, ...], Array] = {}
        self._joint_logits: tuple[str, Array] | None = None
        self.joint_in_place: Joint | None = None  # scores the rows in place of the published one
        # For a party whose gate has trained on these rows: by how much that has raised its evidence.
        self.optimism: dict[str, Evidence] = {}

    def combined(self, models: Sequence[Published]) -> MaxModel:
        self.keep_only(models)
        return max_model(*self.offers(models))

    def of_some(self, models: Sequence[Published]) -> MaxModel:
        """Combine some of the parties. What is cached for the others stays."""
        return max_model(*self.in_combination(models))

    def all_scores(self, models: Sequence[Published]) -> Offers:
        self.keep_only(models)
        return self.in_combination(models)

    def log_shares(self, models: Sequence[Published], real: Published) -> Array:
        """The weights of a model in place of its party's stand-in, as shares of the weight of the published `models`.

        All the parties divide by the same total, so a client can add up their shares.
        """
        mixing, holder = mixing_of(models) or (), with_the_joint_model(models)
        logs = [self.log_weight(model, mixing) for model in models]
        shares = self.log_weight(real, mixing) - log_sum_exp(np.hstack(logs))
        if holder:
            factors = self._joint_factors(holder, models, logs)[:, class_numbers(self.schema, real.manifest)]
            shares = shares + np.log(factors.clip(1 / _LARGEST))
        return np.asarray(shares).clip(LEAST_LOG_WEIGHT)

    def as_if_new_to(self, model: Published, scores: Array) -> "Scorer":
        """Give a copy with those scores for the model's base, and for its gate's network if that knows the labels."""
        other, base, logs = copy(self), model.manifest.base, np.log(scores + FLOOR)
        evidence = self.evidence(model)._replace(base=logs)
        if model.manifest.party not in self.optimism:
            evidence = evidence._replace(network=logs)
        other._outputs = self._outputs | {base: Outputs(scores, self.outputs(base).embedding)}
        other._scores, other._evidence = {}, self._evidence | {(base, model.manifest.gate): evidence}
        return other

    def margins(self, models: Sequence[Published], y: Array) -> Margins:
        return mpmc_margin(*self.all_scores(models), y)

    def scores(self, model: Published) -> Matrix:
        """Score with one party's model, and its gate if it has one."""
        return self.in_combination([model], with_joint=False).scores[0]

    def outputs(self, base: str) -> Outputs:
        if base not in self._outputs and base in self._in_process:
            self._outputs[base] = self._in_process[base](self.rows)
        if base not in self._outputs:
            try:
                self._outputs[base] = self._runtime.run(base, self._parts, self.rows)
            except Refused as refusal:
                raise BadBase(base, refusal) from refusal
        return self._outputs[base]

    def pin(self, base: str) -> Outputs:
        """Give outputs that are never dropped from the cache, and so may be edited."""
        self._pinned.add(base)
        return self.outputs(base)

    def keep_only(self, models: Sequence[Published]) -> None:
        """Drop whatever other models left in the cache."""
        mixing = mixing_of(models)
        keys = {_key(model, mixing) for model in models}
        parts = {"", *(part for model in models for part in model.scoring_parts)}
        parts |= {source.base for source in self._features[0]} if self._features else set()
        self._scores = {key: scores for key, scores in self._scores.items() if key in keys}
        self._evidence = {key: evidence for key, evidence in self._evidence.items() if parts.issuperset(key)}
        self._outputs = {key: outputs for key, outputs in self._outputs.items() if key in parts | self._pinned}

    # The steps of the formula.

    def zeros(self, width: int, kind: type = np.float32) -> Array:
        return np.zeros((len(self.rows), width), kind)

    def base_scores(self, manifest: Manifest) -> Array:
        scores = self.outputs(manifest.base).scores
        if scores.shape[1] != len(manifest.classes):
            raise BadBase(manifest.base, "the model's scores do not match its list of classes")
        return scores

    def embedding(self, source: Feed) -> Array:
        embedding = self.outputs(source.base).embedding
        if max(source.columns) >= embedding.shape[1]:
            raise BadBase(source.base, "the embedding is narrower than a gate expects")
        return embedding[:, list(source.columns)]

    def features(self, sources: tuple[Feed, ...]) -> Array:
        if self._features is None or self._features[0] != sources:
            self._features = sources, super().features(sources)
        return self._features[1]

    def ungated(self, model: Published) -> Array:
        if (key := _key(model, None)) not in self._scores:
            self._scores[key] = super().ungated(model)
        return self._scores[key]

    def evidence(self, model: Published) -> Evidence:
        if (key := (model.manifest.base, model.manifest.gate)) not in self._evidence:
            with np.errstate(all="ignore"):
                evidence = super().evidence(model)
            if not _are_sound(evidence.network, evidence.network_odds):
                raise BadBase(model.manifest.gate, "the model's gate gave numbers that are not finite")
            if model.gate and (optimism := self.optimism.get(model.manifest.party)):
                evidence = Evidence(*map(np.subtract, evidence, optimism))
            self._evidence[key] = evidence
        return self._evidence[key]

    def log_weight(self, model: Published, mixing: Sequence[float]) -> Array:
        if (key := _key(model, mixing)) not in self._scores:
            self._scores[key] = super().log_weight(model, mixing)
        return self._scores[key]

    def joint_of(self, holder: Published) -> Joint:
        return self.joint_in_place or super().joint_of(holder)

    def joint_logits(self, holder: Published) -> Array:
        part = holder.manifest.joint
        if self._joint_logits is None or self._joint_logits[0] != part:
            with np.errstate(all="ignore"):
                logits = super().joint_logits(holder)
            if not _are_sound(logits) or self.joint_of(holder).classes[-1] >= len(self.schema.classes):
                raise BadBase(part, "the joint model has other classes, or gave numbers that are not finite")
            self._joint_logits = part, logits
        return self._joint_logits[1]
