"""A party's summary, made as its policy allows, and its peers' summaries."""

from collections.abc import Sequence

import numpy as np

from hmr_common.errors import InputError
from hmr_common.model.arrays import Feed
from hmr_common.model.parts import Published
from hmr_common.records import digest
from hmr_party.learners.base import seed_from
from hmr_party.policy.noise import Accountant, check_allowance
from hmr_party.rows import holdout
from hmr_party.state.entries import Summarised
from hmr_party.strategies.base import NewVersion
from hmr_party.strategies.briefing import Briefing, Peers
from hmr_party.strategies.sample import sample_of
from hmr_party.strategies.tuned.private_summaries import summarise_privately
from hmr_party.strategies.tuned.summaries import Summary, summarise

_MOST_ROWS = 10_000


def of_peers(
    briefing: Briefing, peers: Peers, models: Sequence[Published], sources: tuple[Feed, ...]
) -> dict[str, Summary]:
    taken = peers.extras(models, "summary", lambda part: Summary.from_bytes(part, len(briefing.setup.schema.classes)))
    return {party: summary for party, summary in taken.items() if party != briefing.name and summary.sources == sources}


def summary_version(briefing: Briefing, own: Published, sources: tuple[Feed, ...]) -> NewVersion | None:
    """None if the party has published one in this space already."""
    schema, policy = briefing.setup.schema, briefing.setup.settings.policy
    if (
        own.manifest.summary
        and Summary.from_bytes(briefing.parts[own.manifest.summary], len(schema.classes)).sources == sources
    ):
        return None
    if not policy.summaries:
        raise InputError("the run asks for summaries, and this party's policy does not allow them")
    if policy.epsilon and not schema.private_summaries:
        raise InputError("`epsilon` was set after the parties agreed on the data; start a new run with --new-run")
    check_allowance(policy, briefing.memory.epsilon_spent(), policy.epsilon, "a summary")
    summary = (_private if policy.epsilon else _plain)(briefing, sources)
    content = summary.to_bytes()
    entry = Summarised(
        digest=digest(content),
        classes=len(set(summary.classes)),
        numbers=summary.means.size + sum(spread.factor.size + spread.diagonal.size for spread in summary.spreads),
        epsilon=policy.epsilon,
        delta=policy.epsilon and policy.delta,
    )
    return NewVersion({"summary": digest(content)}, [content]).logging(entry)


def _private(briefing: Briefing, sources: tuple[Feed, ...]) -> Summary:
    policy, training, may_leave = briefing.setup.settings.policy, briefing.local.training, briefing.may_leave
    assert policy.epsilon
    if not briefing.local.by_content:
        raise InputError(
            "this run holds rows back in a way that a private summary's guarantee does not cover; use --new-run"
        )
    # Rows that train only because their class has no other are left out: whether they do depends on those others.
    may_leave = may_leave & ~holdout.drawn(briefing.local.together, briefing.run)
    view = briefing.scorer(training.rows).features(sources)[may_leave]
    classes = np.flatnonzero(briefing.local.targets < briefing.setup.reserved)
    accountant = Accountant(policy.epsilon, policy.delta)
    return summarise_privately(sources, view, training.y[may_leave], classes, policy.min_summary_rows, accountant)


def _plain(briefing: Briefing, sources: tuple[Feed, ...]) -> Summary:
    """Rows and classes that may not leave are left out of the summary too."""
    training, may_leave, rng = briefing.local.training, briefing.may_leave, briefing.secret_rng("summary")
    rows = sample_of(training.y, _MOST_ROWS, rng)
    features, usable = briefing.scorer(training.rows[rows]).features(sources), may_leave[rows]
    counts, least = np.bincount(training.y[may_leave]), briefing.setup.settings.policy.min_summary_rows
    width = briefing.setup.kind.cells_a_row
    return summarise(sources, features[usable], training.y[rows][usable], counts, width, least, seed_from(rng))
