"""A party's rows as the joint model reads them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmr_common import limits
from hmr_common.model.arrays import Feed
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import Scorer
from hmr_common.rows import NUMBERS, TEXTS, Array, Labelled, Rows
from hmr_party.methods.gates.checking import CheckRows
from hmr_party.methods.gates.space_choice import barred_columns, has_a_lone_class, needs_sketches, sketches_of
from hmr_party.methods.gates.trainer import with_copies
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.joint.fitting import Material, Scored
from hmr_party.methods.joint.view import joint_view
from hmr_party.models.embedding import gate_sources
from hmr_party.ordinary.sample import Sample, sample_of
from hmr_party.run.context import Context

_MOST_ROWS, _MOST_CELLS = 50_000, 20_000_000  # that one party trains on, which bounds its time and memory
_MOST_IMAGE_CELLS = 75_000_000
_ROWS_AT_ONCE = 8192
_LEAST_SPREAD = 0.02  # they are published to two decimals

_Features = tuple[tuple[Feed, ...], Array, Array | float]  # their sources, steps and scales; see `Material`


def material(
    context: Context,
    tuning: Tuning,
    models: Sequence[Published],
    sample: Sample,
    scorer: Scorer,
    check: CheckRows,
) -> Material | None:
    """None if the parties have no feature in common. Only rows that the policy lets leave are in it.

    `scorer` scores the sample out of fold.
    """
    sources, steps, scales = _sources(context, models)
    if not sources:
        return None
    local, rng = context.local, context.secret_rng("joint rows")
    rows = np.flatnonzero(context.may_leave)
    most = min(_MOST_ROWS, (_MOST_IMAGE_CELLS if context.schema.has_plain_images else _MOST_CELLS) // len(steps))
    if len(rows) > most:
        rows = rows[sample_of(local.training.y[rows], most, rng)]
    data = local.training[rows]
    if has_a_lone_class(models):  # a gap would then give the site away, and with it the class
        data = Labelled(_filled(data.rows, rng), data.y)
    checked = check.for_a_joint_model
    batches = (context.scorer(batch).features(sources) for batch in data.rows.batches(_ROWS_AT_ONCE))
    x = np.vstack([scorer.features(sources)[:0], *batches])
    x, originals = with_copies(context, tuning, sources, data.rows, x, rng)
    rows = rows[originals]

    def scored(by: Scorer, among: Array, kept: Array) -> Scored:
        """`by` scores the rows of the sample that are `among`."""
        places = np.flatnonzero(kept)
        plain = [replace(model, manifest=model.manifest.but(class_weights=())) for model in models]
        combined, risks = by.combined(plain), np.zeros((among.sum(), len(context.schema.classes)))
        risks[:, combined.classes] = combined.scores
        weights = sample.row_weights(np.arange(len(kept)))[places]
        x, cases = by.features(sources)[kept[among]], local.together[sample.indices[places]]
        return Scored(x, sample.data.y[places], cases, weights, risks[kept[among]])

    return Material(
        x=x,
        y=local.training.y[rows],
        cases=local.together[rows],
        is_checked=np.isin(local.together[rows], local.together[sample.indices[checked]]),
        check=scored(check.scorer, check.rows, checked),
        sample=scored(scorer, np.ones(len(checked), bool), context.may_leave[sample.indices]),
        least=context.policy.min_summary_rows,
        sources=sources,
        steps=steps,
        scales=scales,
        tuning=tuning,
    )


def _of_the_bases(manifests: Sequence[Manifest]) -> _Features:
    """Each is divided by the root of its spread. The minor axes of a party's rows matter more for others' rows."""
    sources = gate_sources(manifests, limits.JOINT_WIDTH, limits.JOINT_WIDTH)
    published = {manifest.base: manifest.embedding_spread or [1] * manifest.embedding_width for manifest in manifests}
    spreads = np.array([published[source.base][column] for source in sources for column in source.columns], float)
    spreads = spreads.clip(_LEAST_SPREAD)
    return sources, spreads, np.sqrt(spreads * spreads.sum() / max(len(spreads), 1))


def _sources(context: Context, models: Sequence[Published]) -> _Features:
    """A view of the columns and vectors, whose features are scaled. Failing that, the bases' own features."""
    schema = context.schema
    sketches = sketches_of(context, models) if needs_sketches(schema, models) else []
    of_columns = [(manifest, sketch) for manifest, sketch in sketches if not sketch.is_empty]
    if not of_columns and not schema.encoder:
        return _of_the_bases([model.manifest for model in models])
    rows = [manifest.rows for manifest, _ in of_columns]
    base, steps = joint_view(schema, [sketch for _, sketch in of_columns], rows, barred_columns(context))
    return ((Feed(base=context.drafts.add(base), columns=tuple(range(len(steps)))),) if base else ()), steps, 1.0


def _filled(rows: Rows, rng: np.random.Generator) -> Rows:
    """Each gap takes the value of another of the rows."""

    def filled(cells: Array, gaps: Array) -> Array:
        cells = cells.copy()
        for column in np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0)):
            own = gaps[:, column]
            cells[own, column] = rng.choice(cells[~own, column], own.sum())
        return cells

    inputs = dict(rows.inputs)
    if NUMBERS in inputs:
        inputs[NUMBERS] = filled(inputs[NUMBERS], np.isnan(inputs[NUMBERS]))
    if TEXTS in inputs:
        inputs[TEXTS] = filled(inputs[TEXTS], inputs[TEXTS] == "")
    return Rows(inputs)
