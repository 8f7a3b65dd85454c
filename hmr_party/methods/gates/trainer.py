"""Training a party's gate: its own rows against made-up ones, and later on the surrogates of its examples."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from hmr_common.errors import HmrError
from hmr_common.model.arrays import Feed, Layers
from hmr_common.model.formula import FLOOR, Evidence
from hmr_common.model.gate import MOST_FOREIGN, MOST_UNITS, Gate
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.fitting import network
from hmr_party.fitting.network import Batch, Geometry
from hmr_party.fitting.surrogates import surrogates_of
from hmr_party.learners.base import gather_classes
from hmr_party.methods.gates.few_rows import cloud
from hmr_party.methods.gates.spaces import Space, smooth_features
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.models import leak_scan
from hmr_party.ordinary.sample import SAMPLE_ROWS, Sample, sample_of
from hmr_party.plugins import Calibration
from hmr_party.plugins.user_code import blaming, load_object
from hmr_party.run.context import Context

_LEAST_ROWS = 2000  # a smaller sample is repeated, each time with other gaps
_NOISE_ROWS = 4096
_MOST_DECAY = 2.0  # beyond this a network learns nothing
_FEW_CLASSES = 8  # more get more units and steps


def copies_of_each(context: Context, tuning: Tuning) -> int:
    """How many distorted copies of each row to train on."""
    wanted = context.settings.options.get("augment") is not False and not context.setup.kind.has_columns
    return min(SAMPLE_ROWS // len(context.local.training), tuning.copies) if wanted else 0


def with_copies(
    context: Context, tuning: Tuning, sources: tuple[Feed, ...], rows: Rows, features: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows' features, followed by those of their distorted copies. Then the row that each comes from."""
    originals = np.arange(len(features))
    if not (copies := copies_of_each(context, tuning)):
        return features, originals
    batches = (context.setup.kind.distorted(batch, copies, rng) for batch in rows.batches(128))
    copied = [context.scorer(batch).features(sources) for batch in batches if batch]
    return np.vstack([features, *copied]), np.r_[originals, np.repeat(originals, copies)]


class Trainer:
    """Holds the rows that a gate trains on. They are the same after a restart, so a gate needs no checkpoint."""

    def __init__(
        self,
        context: Context,
        tuning: Tuning,
        space: Space,
        sample: Sample,
        scorer: Scorer,
        used: Array,
    ) -> None:
        """`scorer` scores the sample, and the network trains on the rows of it that are `used`."""
        self._context, self._tuning, self.space, self._scorer = context, tuning, space, scorer
        self._sample, self._foreign = sample, context.setup.reserved
        rng = context.secret_rng("made-up rows")
        self._features = scorer.features(space.sources)
        own_rows = sample.data[used]
        self._real, originals = with_copies(context, tuning, space.sources, own_rows.rows, self._features[used], rng)
        self._real_targets = context.local.targets[own_rows.y[originals]]
        self._may_leave = context.may_leave[sample.indices[used]][originals]
        self._size = 1.0 if space.has_columns else float(np.clip(self._foreign / _FEW_CLASSES, 1, 4))
        # Steps grow as the root of the rows: a small party has less to learn, and would learn it by heart.
        self._steps = round(tuning.steps * np.sqrt(self._size * np.clip(len(self._real) / tuning.full_rows, 0.1, 1)))
        repeats = np.arange(max(len(self._real), _LEAST_ROWS)) % len(self._real)
        own, self._targets = self._real[repeats], self._real_targets[repeats]
        own = space.blanked(own, own, rng)
        whole = space.filled(self._features, rng)
        self.geometry = Geometry.standardising(own) if space.has_columns else Geometry.whitening(own, self._targets)
        if space.is_linear:  # its axes are already in order of importance, which whitening would undo
            self.geometry = Geometry(own.mean(axis=0), np.eye(own.shape[1], dtype=np.float32))
        made_up, classes = self._made_up(whole, rng)
        # The foreign classes share a number of outputs, or just one where made-up rows have no class.
        self._foreign_output = np.full(len(context.schema.classes) + 1, self._foreign)
        if len(known := np.unique(classes[classes >= 0])):
            self._foreign_output[known] += np.arange(len(known)) % MOST_FOREIGN
        self._made_up_targets, self._outputs = self._foreign_output[classes], int(self._foreign_output.max()) + 1
        made_up = space.blanked(made_up, self._features[rng.integers(len(whole), size=len(made_up))], rng)
        self._own, self._made_up_rows = self.geometry(own), self.geometry(made_up)
        self._scatter = network.residuals(self._own, self._targets)
        self._noise = self._jitter(whole, rng)
        self._cloud: Array | None = None
        if tuning.cloud:
            smooth, scatter = smooth_features(whole), network.residuals(self._real, self._real_targets)
            self._cloud = cloud(scatter, tuning.cloud, _NOISE_ROWS, rng) @ self.geometry.transform * smooth
            # The clouds widen each class, so its rows move towards its mean, as in Liu and West's kernel.
            self._own = self._own - tuning.cloud * self._scatter * smooth
        self._rate = tuning.rate if space.has_columns else tuning.component_rate
        self._decay = min(tuning.decay / len(self._real), _MOST_DECAY)
        if not space.has_columns:
            self._decay = tuning.component_decay / self._size

    def _jitter(self, whole: Array, rng: np.random.Generator) -> Array:
        """Noise for the rows of a batch. `whole` are the own rows without their gaps."""
        normal = rng.standard_normal((_NOISE_ROWS, whole.shape[1]))
        if self.space.is_linear:
            return np.asarray(network.shaped_as(self._scatter, self._tuning.vector_jitter * normal), np.float32)
        return np.asarray(self._tuning.jitter * smooth_features(whole) * self.space.has_columns * normal, np.float32)

    def _made_up(self, own: Array, rng: np.random.Generator) -> Batch:
        """The rows, and each one's class, or -1."""
        tuning = self._tuning
        count = self._steps * tuning.batch // tuning.made_up_uses + 2
        classed = self.space.classed_rows(own, self._scorer, count, rng)
        if classed and len(classed[1]):
            return classed
        near_share = tuning.near_share if self.space.has_columns else 0
        far = self.space.far_rows(own, self._scorer, round(count * (1 - near_share)), rng)
        near = self.space.near_rows(own, round(count * near_share) if len(far) else count, rng)
        return np.vstack([far, near]), np.full(len(far) + len(near), -1)

    def _batch(self, rng: np.random.Generator) -> Batch:
        size = self._tuning.batch
        picked = rng.integers(len(self._own), size=size)
        made_up = self._made_up_rows[others := rng.integers(len(self._made_up_rows), size=size)]
        # Both sides get the jitter, or the network would learn that a noisy row is an own one.
        rows = np.concatenate([self._own[picked], made_up]) + self._noise[rng.integers(len(self._noise), size=2 * size)]
        if self._cloud is not None:
            rows[:size] += self._cloud[rng.integers(len(self._cloud), size=size)]
        return rows, np.concatenate([self._targets[picked], self._made_up_targets[others]])

    def _varied(self, examples: Array, classes: Array, count: int, rng: np.random.Generator) -> Batch:
        """Each example stands for its neighbourhood, which is taken to be shaped as an own class is.

        Returns the rows, and the example that each is a variation of.
        """
        picked, scatter = rng.integers(len(examples), size=count), rng.integers(len(self._scatter), size=count)
        rows = examples[picked] + self._tuning.example_jitter * self._scatter[scatter]
        if blend := self._tuning.example_blend:
            alike = ((classes[picked, None] == classes) * rng.random((count, len(classes)))).argmax(axis=1)
            rows += blend * rng.random((count, 1), np.float32) * (examples[alike] - examples[picked])
        return rows, picked

    @cached_property
    def first_gate(self) -> Gate:
        tuning, rng = self._tuning, self._context.secret_rng("gate")
        units = round(tuning.units * self._size**0.5)
        shapes: list[list[int]] = [[] if self.space.is_linear else [units, units]]
        has_room = units + 2 * self._outputs <= MOST_UNITS
        imitates = self._context.settings.calibration  # which a linear model could not do
        if tuning.with_linear and not self.space.is_linear and has_room and not imitates:
            shapes.append([])

        def fitted(hidden: list[int]) -> Layers:
            start = network.new_layers([self._own.shape[1], *hidden, self._outputs], rng)
            return network.fit(start, lambda: self._batch(rng), self._steps, self._rate, self._decay)

        layers = network.averaged(list(map(fitted, shapes)))
        return self._checked(Gate(self.space.sources, self.geometry.folded_into(layers)), self._features)

    def optimism(self) -> Evidence:
        """For each row, how much more the first gate says for it than a copy does that has not trained on its fold."""
        sample, features, classes = self._sample, self._features, self._context.setup.reserved
        scores, odds = self.first_gate.opinion(features, classes)
        unseen_scores, unseen_odds = scores.copy(), odds.copy()
        for fold in np.unique(sample.folds) if np.ptp(sample.folds) else ():
            inside = sample.folds == fold
            copy = Trainer(self._context, self._tuning, self.space, sample, self._scorer, ~inside).first_gate
            unseen_scores[inside], unseen_odds[inside] = copy.opinion(features[inside], classes)
        none = self._scorer.zeros(1)
        return Evidence(none, np.log((scores + FLOOR) / (unseen_scores + FLOOR)), odds - unseen_odds, none, none)

    def can_mend(self, gate: Gate) -> bool:
        """Not if it was fitted beside other peers' models."""
        return gate.sources == self.space.sources and len(gate.layers[-1][1]) == self._outputs

    def mended(self, gate: Gate, examples: Labelled, rng: np.random.Generator) -> Gate:
        """The gate after a short fit on the examples' surrogates too, or on the answers of the user's calibration."""
        features = self._context.scorer(examples.rows).features(self.space.sources)
        before = self.geometry.taken_out_of(gate.layers)
        if self._context.settings.calibration:
            sources = self.space.sources
            features, originals = with_copies(self._context, self._tuning, sources, examples.rows, features, rng)
            batch = self._imitating(features, self._context.local.targets[examples.y[originals]], rng)
            layers = network.fit(before, batch, self._steps, self._rate, self._decay)
        else:
            layers = self._fine_tuned(before, self.geometry(features), examples.y, rng)
        return self._checked(replace(gate, layers=self.geometry.folded_into(layers)), features)

    @cached_property
    def _pool(self) -> Batch:
        """The own rows that may leave and about as many made-up ones, in random order, with their targets."""
        rng, count = self._context.secret_rng("gate's pool"), len(self._real)
        own = rng.permutation(count)
        own = own[self._may_leave[own]]
        made_up = rng.permutation(sample_of(self._made_up_targets, count, rng))
        rows = np.vstack([self.geometry(self._real[own]), self._made_up_rows[made_up]])
        return rows, np.r_[self._real_targets[own], self._made_up_targets[made_up]]

    def _fine_tuned(self, layers: Layers, examples: Array, classes: Array, rng: np.random.Generator) -> Layers:
        """An example of a class that the party lacks is foreign, and its surrogates are made-up rows."""
        tuning, (pool, pool_targets) = self._tuning, self._pool
        targets = self._context.local.targets[classes]
        targets = np.where(targets == self._foreign, self._foreign_output[classes], targets)
        places, owners = surrogates_of(examples, targets, pool, pool_targets)
        if not len(places):
            return layers
        surrogates = pool[places]

        def batch() -> Batch:
            x, y = self._batch(rng)
            varied, picked = self._varied(surrogates, classes[owners], tuning.example_rows, rng)
            return np.concatenate([x, varied]), np.concatenate([y, pool_targets[places[picked]]])

        def fine_tuned(member: Layers) -> Layers:
            fitted = network.fit(member, batch, tuning.example_steps, self._rate * tuning.example_rate, self._decay)
            return network.between(member, fitted, tuning.example_stride)

        return network.averaged(list(map(fine_tuned, network.members_of(layers))))

    def _imitating(self, features: Array, targets: Array, rng: np.random.Generator) -> Callable[[], Batch]:
        """Batches that teach the answers of the user's calibration, near the own rows and the examples."""
        spec, outputs, size = self._context.settings.calibration or "", self._outputs, self._tuning.batch
        x, y = np.vstack([self._real, features]), np.r_[self._real_targets, targets]
        asked = np.vstack([self._own, self._varied(self.geometry(features), targets, len(self._own) // 2, rng)[0]])
        with blaming(f"the calibration {spec} failed"):
            fitted = load_object(spec)(Calibration(x, y, np.arange(len(y)) >= len(self._real), self._foreign, rng))
            to_outputs = gather_classes(getattr(fitted, "classes_", np.unique(y)), outputs)
            answers = fitted.predict_proba(self.geometry.undo(asked)) @ to_outputs

        def batch() -> Batch:
            picked, made_up = rng.integers(len(asked), size=size), rng.integers(len(self._made_up_rows), size=size)
            foreign = gather_classes(self._made_up_targets[made_up], outputs)
            return np.vstack([asked[picked], self._made_up_rows[made_up]]), np.vstack([answers[picked], foreign])

        return batch

    def _checked(self, gate: Gate, rows: Array) -> Gate:
        if leak_scan.Stored([gate.layers[0][0]]).holds_any(rows):
            raise HmrError("the gate cannot be published: it holds a row")
        return gate
