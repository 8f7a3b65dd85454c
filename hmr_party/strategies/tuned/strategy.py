"""Strategy `tuned` at one party: frozen bases, a small head, and rows chosen for what they mend."""

from collections.abc import Sequence

import numpy as np

from hmr_common import logs
from hmr_common.errors import HmrError, InputError, Refused, Unreachable
from hmr_common.kinds.catalogue import kind_of
from hmr_common.margin import mpmc_margin
from hmr_common.model.parts import Head, Published, Source
from hmr_common.protocol import Outcome, Task
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.context import Context
from hmr_party.learners.base import gather_classes, seed_from
from hmr_party.models import leak_scan
from hmr_party.models.embedding import joint_sources
from hmr_party.models.peer_models import PeerModels
from hmr_party.plugins import Calibration
from hmr_party.sample import Sample
from hmr_party.state.stores import Choice, HeldExample
from hmr_party.strategies.base import Allowance, Strategy, Update, ask_rule, choice_at
from hmr_party.strategies.tuned import private_summaries, selection
from hmr_party.strategies.tuned.head_training import BOLD, CAUTIOUS, Batch
from hmr_party.strategies.tuned.pool import Pool
from hmr_party.strategies.tuned.summaries import Summary, summarise
from hmr_party.user_code import blaming, load_object

FIRST_STEPS = 150
STEPS = 60
SUMMARY_STEPS = 800
FULL_TURN_RATE = 0.3  # a party with a smaller share of violating rows lets some of its turns pass


class Tuned(Strategy):
    def __init__(self, context: Context, sample: Sample, peers: PeerModels) -> None:
        super().__init__(context, sample, peers)
        self._pool: Pool | None = None
        self._summaries: set[str] = set()
        self._embedded: dict[str, tuple[Array, Array]] = {}

    def first_version(self) -> Update:
        return self._first_base(self._sample.trained_learner(), embed=True)

    def _own(self, models: Sequence[Published]) -> Published:
        return next(model for model in models if model.manifest.party == self._context.name)

    def _prepare(self, models: Sequence[Published]) -> Pool:
        context = self._context
        if context.setup.schema.private_summaries:
            content, width = private_summaries.public_view(context.setup.schema)
            view = digest(content) if digest(content) in context.parts else context.parts.add(content)
            sources: tuple[Source, ...] = (Source(base=view, columns=tuple(range(width))),)
        elif not (sources := joint_sources([model.manifest for model in models])):
            raise InputError("no column has a value that enough rows share, so there is nothing to learn from")
        if self._pool is None or self._pool.sources != sources:
            self._pool = Pool(context, sources, self._own(models).manifest, [model.manifest for model in models])
            self._summaries, self._embedded = set(), {}
        return self._pool

    def choose(self, task: Task, models: Sequence[Published], allowance: Allowance) -> Choice | Outcome:
        context, pool, rng = self._context, self._prepare(models), self._context.rng("choose", task.number)
        parties = [model.manifest.party for model in models]
        scores, classes = pool.scorer.all_scores(models)
        beaten_by = selection.excess(scores, classes, pool.y)
        wrong, me = beaten_by >= 0, parties.index(context.name)
        if not wrong.any():
            return "no_violations"
        # A row on which the party's own model is wrong is for the party to mend, not for others.
        wanted = wrong & ~wrong[:, [me]] & ~allowance.already_has(pool.indices)
        if not context.setup.settings.selection:
            bases = [pool.scorer.outputs(model.manifest.base).scores for model in models]
            wanted &= selection.worth_sending(pool.neighbourhoods, wrong, bases, classes)
        allowed = wanted & allowance.permits(pool.indices)
        if not allowed.any():
            return "policy" if wanted.any() else "no_progress"
        margins = mpmc_margin(scores, classes, pool.y)
        if context.setup.settings.selection:
            place = ask_rule(context, task, pool.indices, margins, np.flatnonzero(allowed.any(axis=1)), parties)
            if place is None:
                return "no_progress"
        elif allowance.only is None and rng.random() > max(0.1, wanted.any(axis=1).mean() / FULL_TURN_RATE):
            return "more"
        else:
            pending = [
                (int(np.searchsorted(pool.indices, i)), parties.index(to))
                for i, to in allowance.pending
                if to in parties
            ]
            place = selection.most_useful(pool.neighbourhoods, allowed, pending, rng)
        receivers = [int(party) for party in np.argsort(-beaten_by[place], kind="stable") if allowed[place, party]]
        return choice_at(place, pool.indices[place], margins, parties, receivers[:2])

    def learn(self, task: Task, models: Sequence[Published], examples: Sequence[HeldExample]) -> Update | None:
        """Examples are learned several at a time, so that no version differs from the last by one row's doing."""
        context, own = self._context, self._own(models)
        if task.kind == "summarise":
            return None if own.manifest.summary else self._summarise(models)
        new = [held.example.exchange for held in examples if not held.learned]
        if task.kind != "adapt" and len(new) < (context.setup.settings.publish_every if task.kind == "learn" else 1):
            return None
        pool = self._prepare(models)
        self._take_summaries(pool, models)
        rng = context.rng("head", task.number, pool.secret)
        joint, labels = self._embed(pool, examples)
        previous = own.head if own.head and own.head.sources == pool.sources else None
        if context.setup.settings.calibration:
            head = self._imitate(pool, joint, labels, rng) if examples else None
        elif examples or pool.rehearsal.has_summaries or pool.rehearsal.has_outliers:
            whitened = pool.geometry(joint)
            steps = STEPS if previous else SUMMARY_STEPS if pool.rehearsal.has_summaries else FIRST_STEPS
            pace = BOLD if pool.rehearsal.has_summaries and not previous else CAUTIOUS
            head = pool.trainer.fit(previous, lambda: pool.rehearsal.batch(whitened, labels, rng), steps, rng, pace)
        else:
            head = self._mend_locally(pool, own, rng)
        if head is None:
            return None
        if leak_scan.holds_any([head.hidden], np.concatenate([pool.joint, joint])):
            raise HmrError("the head cannot be published: it holds a row")
        content = _compactly(head, pool.joint[:256])
        return Update({"head": digest(content)}, [content], new)

    def _embed(self, pool: Pool, examples: Sequence[HeldExample]) -> tuple[Array, Array]:
        context = self._context
        for held in examples:
            if held.example.exchange not in self._embedded:
                data = context.labelled([held])
                rng = context.rng("copies", data.rows.fingerprint())
                joint = context.scorer(data.rows).joint(pool.sources)
                self._embedded[held.example.exchange] = pool.with_copies(data, joint, rng)
        parts = [(pool.joint[:0], pool.y[:0]), *(self._embedded[held.example.exchange] for held in examples)]
        return np.concatenate([joint for joint, _ in parts]), np.concatenate([y for _, y in parts])

    def _mend_locally(self, pool: Pool, own: Published, rng: np.random.Generator) -> Head | None:
        """A head on the own rows alone, kept only if it clearly beats the base on rows that it did not see."""
        targets, base = self._context.local.targets[pool.y], pool.scorer.outputs(own.manifest.base).scores
        check, train = np.split(rng.permutation(len(targets)), [len(targets) // 3])
        before = base[check].argmax(axis=1) == targets[check]
        if (~before).sum() < 5:
            return None
        head = pool.trainer.fit(
            None, lambda: pool.rehearsal.batch(pool.joint[:0], targets[:0], rng, train), FIRST_STEPS, rng
        )
        after = head.scores(pool.joint[check], base[check]).argmax(axis=1) == targets[check]
        gained, lost = (after & ~before).sum(), (before & ~after).sum()
        return head if gained - lost > 2 * np.sqrt(gained + lost) else None

    def _imitate(self, pool: Pool, joint: Array, labels: Array, rng: np.random.Generator) -> Head:
        """Fit the user's calibration, then a head that gives its answers."""
        context = self._context
        x, y = np.concatenate([pool.joint, joint]), context.local.targets[np.concatenate([pool.y, labels])]
        rows = np.concatenate([pool.rehearsal.batch(pool.geometry(joint), labels, rng)[0] for _ in range(16)])
        rows = np.concatenate([rows, pool.geometry(np.repeat(joint, max(1, 256 // len(joint)), axis=0))])
        with blaming(f"the calibration {context.setup.settings.calibration} failed"):
            given = Calibration(x, y, np.arange(len(y)) >= len(pool.y), context.setup.reserved, rng)
            fitted = load_object(context.setup.settings.calibration or "")(given)
            outputs = gather_classes(getattr(fitted, "classes_", np.unique(y)), context.setup.reserved + 1)
            answers = (fitted.predict_proba(pool.trainer.unwhiten(rows)) @ outputs).astype(np.float32)

        def batch() -> Batch:
            picked = rng.integers(len(rows), size=256)
            return rows[picked], answers[picked], np.ones(len(picked))

        return pool.trainer.fit(None, batch, 2 * FIRST_STEPS, rng)

    def _take_summaries(self, pool: Pool, models: Sequence[Published]) -> None:
        context = self._context
        offered = {model.manifest.party: model.manifest.summary for model in models if model.manifest.summary}
        if set(offered.values()) == self._summaries:
            return
        taken = {}
        for party, part in offered.items():
            try:
                summary = Summary.from_bytes(self._peers.fetch(party, part), len(context.setup.schema.classes))
            except (Refused, Unreachable) as error:
                logs.warning("summary not taken", party=party, reason=str(error))
                continue
            if summary.sources == pool.sources:
                taken[party] = summary
        self._summaries, own = {offered[party] for party in taken}, taken.pop(context.name, None)
        pool.rehearsal.add_summaries(list(taken.values()), own, len(context.local.training), context.rng("synthetic"))

    def _summarise(self, models: Sequence[Published]) -> Update:
        """Rows and classes that may not leave are left out of the summary too."""
        context, pool, policy = self._context, self._prepare(models), self._context.setup.settings.policy
        training, schema = context.local.training, context.setup.schema
        may_leave = context.permissions.may_leave
        epsilon_spent = sum(entry["epsilon"] or 0 for entry in context.log.entries("summary"))
        if not policy.summaries:
            raise InputError("the run asks for summaries, and this party's policy does not allow them")
        if policy.epsilon and not schema.private_summaries:
            raise InputError("`epsilon` was set after the parties agreed on the data; start a new run with --new-run")
        if policy.max_epsilon is not None and epsilon_spent + (policy.epsilon or np.inf) > policy.max_epsilon + 1e-9:
            raise InputError(f"a summary would pass `max_epsilon`, {policy.max_epsilon:g}; {epsilon_spent:g} is spent")
        if policy.epsilon:
            view = context.scorer(training.rows).joint(pool.sources)[may_leave]
            classes = np.flatnonzero(context.local.targets < context.setup.reserved)
            terms = policy.min_summary_rows, policy.epsilon, policy.delta
            summary = private_summaries.summarise_privately(pool.sources, view, training.y[may_leave], classes, *terms)
        else:
            usable, counts = may_leave[pool.indices], np.bincount(training.y[may_leave])
            row_width = kind_of(schema).cells_a_row
            seed = seed_from(context.rng("summary"))
            summary = summarise(
                pool.sources, pool.joint[usable], pool.y[usable], counts, row_width, policy.min_summary_rows, seed
            )
        content = summary.to_bytes()
        entry = {
            "digest": digest(content),
            "classes": len(set(summary.classes)),
            "numbers": summary.means.size
            + sum(spread.factor.size + spread.diagonal.size for spread in summary.spreads),
            "epsilon": policy.epsilon,
            "delta": policy.epsilon and policy.delta,
        }
        return Update({"summary": digest(content)}, [content]).logging(("summary", entry))


def _compactly(head: Head, sample: Array) -> bytes:
    """In half precision, unless that changes what the head says."""
    with np.errstate(over="ignore", invalid="ignore"):
        drift = np.abs(sample @ (head.hidden.astype(np.float16).astype(np.float32) - head.hidden)).max()
    return head.to_bytes(np.float16 if drift < 0.02 else np.float32)
