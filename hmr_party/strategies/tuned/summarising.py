"""A party's summary, made as its policy allows, and its peers' summaries."""

from collections.abc import Sequence

import numpy as np

from hmr_common.errors import InputError
from hmr_common.model.arrays import Feed
from hmr_common.model.parts import Published
from hmr_common.records import digest
from hmr_party.learners.base import seed_from
from hmr_party.models.peer_models import PeerModels
from hmr_party.modes.ordinary.context import Context
from hmr_party.rows import holdout
from hmr_party.strategies.base import NewVersion
from hmr_party.strategies.sample import sample_of
from hmr_party.strategies.tuned.private_summaries import summarise_privately
from hmr_party.strategies.tuned.summaries import Summary, summarise

_MOST_ROWS = 10_000


def of_peers(
    context: Context, peers: PeerModels, models: Sequence[Published], sources: tuple[Feed, ...]
) -> dict[str, Summary]:
    taken = peers.extras(models, "summary", lambda part: Summary.from_bytes(part, len(context.setup.schema.classes)))
    return {party: summary for party, summary in taken.items() if party != context.name and summary.sources == sources}


def summary_update(context: Context, own: Published, sources: tuple[Feed, ...]) -> NewVersion | None:
    """None if the party has published one in this space already."""
    schema, policy = context.setup.schema, context.setup.settings.policy
    if (
        own.manifest.summary
        and Summary.from_bytes(context.parts[own.manifest.summary], len(schema.classes)).sources == sources
    ):
        return None
    spent = context.log.epsilon_spent()
    if not policy.summaries:
        raise InputError("the run asks for summaries, and this party's policy does not allow them")
    if policy.epsilon and not schema.private_summaries:
        raise InputError("`epsilon` was set after the parties agreed on the data; start a new run with --new-run")
    if policy.max_epsilon is not None and spent + (policy.epsilon or np.inf) > policy.max_epsilon + 1e-9:
        raise InputError(f"a summary would pass `max_epsilon`, {policy.max_epsilon:g}; {spent:g} is spent")
    summary = (_private if policy.epsilon else _plain)(context, sources)
    content = summary.to_bytes()
    entry = {
        "digest": digest(content),
        "classes": len(set(summary.classes)),
        "numbers": summary.means.size + sum(spread.factor.size + spread.diagonal.size for spread in summary.spreads),
        "epsilon": policy.epsilon,
        "delta": policy.epsilon and policy.delta,
    }
    return NewVersion({"summary": digest(content)}, [content]).logging(("summary", entry))


def _private(context: Context, sources: tuple[Feed, ...]) -> Summary:
    policy, training, may_leave = context.setup.settings.policy, context.local.training, context.permissions.may_leave
    assert policy.epsilon
    if not context.local.by_content:
        raise InputError(
            "this run holds rows back in a way that a private summary's guarantee does not cover; use --new-run"
        )
    # Rows that train only because their class has no other are left out: whether they do depends on those others.
    may_leave = may_leave & (holdout.lots(context.local.together, context.run.seed) >= context.run.holdout)
    view = context.scorer(training.rows).joint(sources)[may_leave]
    classes = np.flatnonzero(context.local.targets < context.setup.reserved)
    terms = policy.min_summary_rows, policy.epsilon, policy.delta
    return summarise_privately(sources, view, training.y[may_leave], classes, *terms)


def _plain(context: Context, sources: tuple[Feed, ...]) -> Summary:
    """Rows and classes that may not leave are left out of the summary too."""
    training, may_leave, rng = context.local.training, context.permissions.may_leave, context.secret_rng("summary")
    rows = sample_of(training.y, _MOST_ROWS, rng)
    joint, usable = context.scorer(training.rows[rows]).joint(sources), may_leave[rows]
    counts, least = np.bincount(training.y[may_leave]), context.setup.settings.policy.min_summary_rows
    width = context.setup.kind.cells_a_row
    return summarise(sources, joint[usable], training.y[rows][usable], counts, width, least, seed_from(rng))
