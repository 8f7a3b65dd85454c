"""The spaces that a gate can work in, and the made-up rows that stand there for all that is not the party's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from hmr_common.model.arrays import Feed, softmax
from hmr_common.model.parts import Manifest
from hmr_common.model.scoring import Scorer
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_party.learners.base import seed_from
from hmr_party.learners.trees import emit_boosted
from hmr_party.methods.gates.common_view import CommonView, as_base
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.models.embedding import gate_sources
from hmr_party.ordinary.sample import Scored
from hmr_party.run.context import Context

_TYPICAL_CELLS = 512
_RIDGE = 0.1
_FEATURES_A_SPLIT = 32
_TREE_CELLS = 600_000  # rows x features that the trees are fitted on, which bounds their time
# Boosting stops once this many rounds have together lowered the log loss by less than this.
_ROUNDS_IN_VAIN, _LEAST_GAIN = 10, 0.001


@dataclass(frozen=True)
class Trees:
    base: bytes
    out_of_fold: Scored


def smooth_features(rows: Array) -> Array:
    """Which features take more than two values."""
    return np.asarray(((rows > rows.min(axis=0)) & (rows < rows.max(axis=0))).any(axis=0))


def _shuffled(rows: Array, column_of: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows whose every column comes from another of `rows`."""
    picked = rng.integers(len(rows), size=(count, column_of.max() + 1), dtype=np.int32)
    return np.asarray(rows[picked[:, column_of], np.arange(len(column_of))])


class Space(ABC):
    """`sources` say how a row gets here. Each feature belongs to one column, and a column's features move together."""

    sources: tuple[Feed, ...]
    column_of: Array
    has_columns = False
    is_linear = False  # whether a gate here has no hidden layer

    def __init__(self, context: Context, tuning: Tuning) -> None:
        self._context, self._tuning = context, tuning

    def _read(self, base: bytes, width: int) -> None:
        self.sources = (Feed(base=self._context.drafts.add(base), columns=tuple(range(width))),)
        self.column_of = np.arange(width)

    @abstractmethod
    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        """Rows that resemble the other parties'. `own` starts with the rows that `scorer` scores."""

    def classed_rows(
        self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Far rows and their classes, where the space can tell them."""
        return None

    def near_rows(self, own: Array, count: int, rng: np.random.Generator) -> Array:
        """Own rows, spoilt. Half get some columns from other rows, and noise; half stray as far as two rows differ.

        A yes-or-no feature is only ever swapped: a value in between would mark the row as made up.
        """
        smooth, half = smooth_features(own), count // 2
        rows = own[rng.integers(len(own), size=2 * half)]
        chosen = (rng.random((2 * half, self.column_of.max() + 1)) < 0.3)[:, self.column_of]
        chosen[half:] &= ~smooth
        rows = np.where(chosen, _shuffled(own, self.column_of, 2 * half, rng), rows)
        rows[:half] += 0.4 * own.std(axis=0) * smooth * rng.standard_normal((half, own.shape[1]), np.float32)
        first, second = own[rng.integers(len(own), size=(2, half))]
        rows[half:] += rng.uniform(0.4, 1, (half, 1)) * (first - second) * smooth
        return rows

    def filled(self, own: Array, rng: np.random.Generator) -> Array:
        """The rows without their gaps."""
        return own

    def blanked(self, rows: Array, like: Array, rng: np.random.Generator) -> Array:
        """The rows with the gaps that the rows `like` have, and some more."""
        return rows

    def trees(self, own: Array, check: Array, scorer: Scorer, rng: np.random.Generator) -> Trees | None:
        """The gate's second opinion, where the space has one. `check` marks the check rows among `own`."""
        return None


class Columns(Space):
    """A table's own columns. The far rows are all the parties' sketches, each column drawn on its own.

    That is the same background for every party, so their gates measure against one standard and can be compared.
    """

    has_columns = True

    def __init__(self, context: Context, tuning: Tuning, view: CommonView, peers: Sequence[tuple[Sketch, int]]) -> None:
        """Each of the `peers` comes with its weight."""
        super().__init__(context, tuning)
        weights = np.array([context.weight, *(rows for _, rows in peers)])
        self._shares = weights / weights.sum()
        self._read(view.to_base(), view.width)
        self._view, self.column_of, self._peers = view, view.column_of, peers
        self._flags = np.flatnonzero(view.is_gap_flag)

    def _typical_cells(self, sketch: Sketch) -> Rows:
        others = self._context.setup.kind.probe(_TYPICAL_CELLS).inputs  # for any input that the view does not read
        cells = sketch.typical_cells(_TYPICAL_CELLS, [peer for peer, _ in self._peers], smooth=bool(self._tuning.cloud))
        return Rows(others | cells.inputs)

    def _typical(self, sketch: Sketch) -> Array:
        return self._context.scorer(self._typical_cells(sketch)).features(self.sources)

    def far_cells(self, own: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Far rows as a base reads them."""
        parties = [own, *(self._typical_cells(sketch) for sketch, _ in self._peers)]
        # Columns draw in the order of their names, so that their order in a file does not matter.
        kinds = {NUMBERS: self._context.schema.numbers, TEXTS: self._context.schema.texts}
        ranks = {kind: np.argsort([column_key(c.name) for c in columns]).argsort() for kind, columns in kinds.items()}
        drawn = [
            Rows({kind: _shuffled(cells, ranks[kind], share, rng) for kind, cells in rows.inputs.items()})
            for rows, share in zip(parties, rng.multinomial(count, self._shares), strict=True)
        ]
        return Rows.join(drawn)

    @cached_property
    def _peers_cells(self) -> list[Array]:
        cells = [self._typical_cells(sketch) for sketch, _ in self._peers]
        return np.split(self._context.scorer(Rows.join(cells)).features(self.sources), len(cells)) if cells else []

    def like(self, sketch: Sketch, count: int, rng: np.random.Generator) -> Array:
        """Rows whose every column is spread as in that sketch."""
        return _shuffled(self._typical(sketch), self.column_of, count, rng)

    def near_rows(self, own: Array, count: int, rng: np.random.Generator) -> Array:
        """Some are own rows moved towards a peer's centre. Like real rows, they keep the links between columns."""
        moved = round(count * self._tuning.moved_share) if self._peers else 0
        ways = np.array([(cells.mean(axis=0) - own.mean(axis=0)) for cells in self._peers_cells] or own[:1])
        steps = rng.uniform(0.3, 1.2, (moved, 1)) * ways[rng.integers(len(ways), size=moved)] * smooth_features(own)
        rows = own[rng.integers(len(own), size=moved)] + steps
        return np.vstack([rows, super().near_rows(own, count - moved, rng)], dtype=np.float32)

    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        cells = self._peers_cells
        counts = rng.multinomial(count, self._shares)
        return np.vstack([_shuffled(x, self.column_of, n, rng) for x, n in zip([own, *cells], counts, strict=True)])

    def filled(self, own: Array, rng: np.random.Generator) -> Array:
        own = own.copy()
        for flag in self._flags:
            gaps, features = np.flatnonzero(own[:, flag]), np.flatnonzero(self.column_of == self.column_of[flag])
            if len(present := np.flatnonzero(own[:, flag] == 0)):
                own[np.ix_(gaps, features)] = own[np.ix_(rng.choice(present, len(gaps)), features)]
        return own

    def blanked(self, rows: Array, like: Array, rng: np.random.Generator) -> Array:
        blank = np.zeros((len(rows), self.column_of.max() + 1), bool)
        extra = rng.random((len(rows), len(self._flags))) < self._tuning.blanking
        blank[:, self.column_of[self._flags]] = (like[:, self._flags] > 0) | extra
        kept = np.where(self._view.is_gap_flag, 0, rows)
        return np.where(blank[:, self.column_of], self._view.is_gap_flag, kept).astype(np.float32)

    def trees(self, own: Array, check: Array, scorer: Scorer, rng: np.random.Generator) -> Trees | None:
        """Boosted trees that tell own rows from far ones. Their log odds, less the prior's, is a ratio of densities.

        A trial without the check rows finds how many rounds help, and how the trees do on rows that are new to them.
        """
        from sklearn.ensemble import HistGradientBoostingClassifier

        tuning = self._tuning
        if not tuning.tree_rounds:
            return None
        count = max(min(tuning.tree_made_up * len(own), _TREE_CELLS // own.shape[1]), len(own), 2000)
        far = self.far_rows(self.filled(own, rng), scorer, count, rng)
        x = self.blanked(np.vstack([own, far]), np.vstack([own, own[rng.integers(len(own), size=count)]]), rng)
        is_own, prior = np.arange(len(x)) < len(own), float(np.log(len(own) / count))
        # Where every row is a check row, a third is set aside all the same. A gate on few rows takes each in turn.
        thirds = [np.arange(len(own)) % 3 == third for third in range(3 if tuning.cloud else 1)]
        first, *others = thirds if check.all() else [check]
        aside = np.r_[first, rng.random(count) < first.mean()]
        boosting = HistGradientBoostingClassifier(
            learning_rate=tuning.tree_rate,
            min_samples_leaf=tuning.tree_leaf,
            max_leaf_nodes=int(np.clip(len(own) // tuning.rows_a_leaf, 8, 31)),
            l2_regularization=tuning.tree_penalty,
            max_features=min(1.0, _FEATURES_A_SPLIT / own.shape[1]),
            random_state=seed_from(rng),
            max_iter=tuning.tree_rounds,
            early_stopping=True,
            n_iter_no_change=_ROUNDS_IN_VAIN,
            tol=_LEAST_GAIN,
        )
        boosting.fit(x[~aside], is_own[~aside], X_val=x[aside], y_val=is_own[aside])
        places, log_odds = [np.zeros(0, int)], [np.zeros(0)]  # the trial is its own copy, unless it is fitted again
        if tuning.tree_refit:
            rounds = max(1, int(boosting.validation_score_.argmax()))
            places += map(np.flatnonzero, (first, *others))
            log_odds.append(next(islice(boosting.staged_decision_function(own[first]), rounds - 1, None)))
            boosting.set_params(max_iter=rounds, early_stopping=False)
            for third in others:
                used = ~np.r_[third, rng.random(count) < third.mean()]
                log_odds.append(boosting.fit(x[used], is_own[used]).decision_function(own[third]))
            boosting.fit(x, is_own)
        graph = self._context.setup.kind.graph()
        odds = emit_boosted(graph, self._view.emit(graph), boosting)
        out_of_fold = Scored(np.concatenate(places), np.concatenate(log_odds)[:, None] - prior)
        return Trees(as_base(graph, graph.op("Sub", odds, prior)), out_of_fold)


class Components(Space):
    """The bases' embeddings side by side: principal components, for images and for very wide tables.

    A party's rows are centred in its own embedding, with a known spread, so a draw from there resembles them.
    """

    def __init__(self, context: Context, tuning: Tuning, manifests: Sequence[Manifest]) -> None:
        super().__init__(context, tuning)
        self._by_base = {manifest.base: manifest for manifest in manifests}
        self.sources = gate_sources(manifests)
        self.column_of = np.arange(sum(len(source.columns) for source in self.sources))

    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        owners = [self._by_base[source.base] for source in self.sources for _ in source.columns]
        peers = [m for m in self._by_base.values() if m.party != self._context.name and m.embedding_spread]
        blocks = [(peer, np.flatnonzero([owner is peer for owner in owners])) for peer in peers]
        drawn = [
            self._like_those_of(peer, block, own[: len(scorer.rows)], scorer, count // len(peers), rng)
            for peer, block in blocks
            if len(block)
        ]
        return np.vstack([own[:0], *drawn], dtype=np.float32)

    def _like_those_of(
        self, peer: Manifest, block: Array, own: Array, scorer: Scorer, count: int, rng: np.random.Generator
    ) -> Array:
        """Draw the peer's block of features. A ridge regression on the own rows gives the rest, and its scores."""
        centred = own - own.mean(axis=0)
        gram = centred[:, block].T @ centred[:, block]
        ridge = (_RIDGE * gram.trace() / len(block) + 1e-6) * np.eye(len(block))
        solver = np.linalg.solve(gram + ridge, centred[:, block].T)
        drawn = rng.standard_normal((count, len(block))) * peer.embedding_spread[: len(block)]
        if (lacked := ~np.isin(peer.classes, self._context.setup.classes)).any():
            # Keep what the peer's model would confidently put in a class that this party lacks.
            logits = np.log(scorer.outputs(peer.base).scores + 1e-12)
            logits -= logits.mean(axis=1, keepdims=True)
            belief = softmax(logits.mean(axis=0) + (drawn - own[:, block].mean(axis=0)) @ (solver @ logits))
            confident = belief.max(axis=1) >= min(0.6, np.median(belief.max(axis=1)))
            drawn = drawn[confident & lacked[belief.argmax(axis=1)]]
        rows = own[rng.integers(len(own), size=len(drawn))]
        rows = rows + (drawn - rows[:, block]) @ (solver @ centred)
        rows[:, block] = drawn
        return np.asarray(rows)


class Public(Space):
    """A view of embeddings that rests on no party's rows, for when none may publish a sketch."""

    has_columns = True

    def __init__(self, context: Context, tuning: Tuning) -> None:
        super().__init__(context, tuning)
        graph = context.setup.kind.graph()
        unit, width = context.setup.kind.emit_public_view(graph)
        view = graph.op("Clip", graph.op("Sub", graph.op("Mul", unit, 2.0), 1.0), -1.0, 1.0)
        self._read(as_base(graph, view), width)

    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-1, 1, (count, own.shape[1])).astype(np.float32)
