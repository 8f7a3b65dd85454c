"""From a learner to a base that is fit to leave: exported, checked against the original, and free of rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from hmr_common import limits
from hmr_common.errors import HmrError, Refused
from hmr_common.graphs.inspection import graphs
from hmr_common.graphs.runtime import EMBEDDING, SCORES, LocalRuntime
from hmr_common.kinds.base import scales_of
from hmr_common.records import digest
from hmr_common.rows import PIXELS, TEXTS, Array, Labelled, Rows
from hmr_common.scales import Scales
from hmr_party.learners.base import CannotExport, Learner, rare_categories
from hmr_party.models import leak_scan
from hmr_party.models.embedding import emit_embedding

STAND_IN = " (stand-in)"  # after the name of the learner that it imitates
_CHECKED_ROWS = 300
_CHECKED_IMAGES = 24  # a network has no branch that few rows take, and an image is slow to score
ROUNDED_SHARE = 0.02  # float32 thresholds may send a few rows down another branch of a tree
_PLAINER = "use more usual steps or layers, and export any ONNX file with a batch size that can vary"
_SCANNED_CELLS = 20_000_000


@dataclass(frozen=True)
class Base:
    content: bytes
    fields: dict[str, Any]  # for the manifest
    scales: Scales | None
    holds_rows: bool = False
    notes: list[str] = field(default_factory=list)
    layout: str = ""  # a digest of all but its weights


def spread_over(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


def share_differing(scores: Array, expected: Array) -> float:
    return float((np.abs(scores - expected).max(axis=1) > 2e-3).mean()) if scores.shape == expected.shape else 1.0


def _check(content: bytes, learner: Learner, rows: Rows) -> None:
    """The export must give the original's scores, at several batch sizes."""
    count = _CHECKED_IMAGES if learner.costly and PIXELS in rows.inputs else _CHECKED_ROWS
    sample = rows[places := spread_over(len(rows), count)]
    expected, runtime = learner.scores(sample), LocalRuntime()
    if given := learner.setup.given:  # a model in double precision may part from the export on rounded cells alone
        own = places < len(given.rows)
        theirs = learner.scores_as_given(given[places[own]])
        references = [expected, np.concatenate([theirs, expected[~own]])]
    else:
        references = [expected]
    if len(content) > limits.PART_BYTES:
        raise CannotExport(f"its export is over {limits.PART_BYTES // limits.MB} MB", "use a smaller model")
    try:
        found = [
            runtime.run("", {"": content}, part).scores for part in (sample[:1], sample[1:3], sample[3:]) if len(part)
        ]
    except Refused as refusal:
        raise CannotExport(f"its export is refused: {refusal}", _PLAINER) from refusal
    scores = np.concatenate(found)
    if min(share_differing(scores, reference) for reference in references) > ROUNDED_SHARE:
        raise CannotExport("its export gives other scores than it does", _PLAINER)
    if scores.sum(axis=1).max() > 1.001 and not learner.supplied:
        raise CannotExport("its scores add up to more than 1")


def _holds_rows(model: onnx.ModelProto, learner: Learner, rows: Rows) -> bool:
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    if any(node.op_type == "TopK" for node in nodes):  # a search for nearest neighbours
        return True
    if any(attribute.name == "support_vectors" and attribute.floats for n in nodes for attribute in n.attribute):
        return True
    stored = leak_scan.Stored(leak_scan.constants(model))
    cells = max(sum(array[0].size for array in rows.inputs.values()), np.size(learner.view(rows[:1])))
    for batch in rows.batches(max(1, _SCANNED_CELLS // 10 // cells)):
        forms: list[Array] = [array for name, array in batch.inputs.items() if name != TEXTS]
        viewed = np.asarray(learner.view(batch))
        forms += [viewed] if viewed.dtype.kind == "f" else []
        if any(map(stored.holds_any, forms)):
            return True
    return learner.supplied and any(map(stored.holds_any, leak_scan.inner_forms(model, rows)))


def _export(learner: Learner, own: Labelled, everything: Rows, embed: bool, rng: np.random.Generator) -> Base:
    setup, policy = learner.setup, learner.setup.settings.policy
    graph = setup.kind.graph()
    scores, features = learner.emit(graph)
    outputs, fields = {SCORES: scores}, {"learner": learner.name, "agreement": None}
    if embed:
        outputs[EMBEDDING], described = emit_embedding(graph, learner, features, own.rows, rng)
        fields |= described
    model = graph.finish(outputs)
    _check(content := model.SerializeToString(), learner, everything)
    texts = everything.texts() | setup.held_back_texts
    arrays = leak_scan.constants(model)
    if rare := leak_scan.rare_categories_in(arrays, own.rows, texts, policy.min_category_rows, setup.classes):
        raise rare_categories(leak_scan.columns_compared_with(model, rare, setup.schema), "it")
    holds_rows = _holds_rows(model, learner, everything)
    # A party may let its own rows out, but never those that it was sent.
    if holds_rows and not (policy.rows_in_model and len(everything) == len(own)):
        raise CannotExport("it holds rows", "use a model that stores none, or allow the policy's `rows_in_model`")
    layout = _layout_of(model) if learner.changes_only_weights else ""
    is_constant = setup.reserved == 1 and len(everything) == len(own) and not embed  # so its graph holds no scales
    return Base(content, fields, None if is_constant else scales_of(learner.view), holds_rows, layout=layout)


def export_for_home(learner: Learner, own: Rows) -> bytes:
    """A base for the party's own files. It never leaves, so it may hold rows and rare categories."""
    graph = learner.setup.kind.graph()
    content: bytes = graph.finish({SCORES: learner.emit(graph)[0]}).SerializeToString()
    _check(content, learner, own)
    return content


def _layout_of(model: onnx.ModelProto) -> str:
    nodes = b"".join(node.SerializeToString() for node in model.graph.node)
    return digest(nodes + repr([(tensor.name, list(tensor.dims)) for tensor in model.graph.initializer]).encode())


def with_new_weights(learner: Learner, checked: str) -> Base | None:
    """Its base, if that differs in its weights alone from the one whose layout was `checked`. Then no check is due."""
    if not checked or not learner.changes_only_weights:
        return None
    graph = learner.setup.kind.graph()
    model = graph.finish({SCORES: learner.emit(graph)[0]})
    if _layout_of(model) != checked or not np.isfinite(learner.scores(learner.setup.kind.probe(1))).all():
        return None
    fields = {"learner": learner.name, "agreement": None}
    return Base(model.SerializeToString(), fields, scales_of(learner.view), layout=checked)


def export_base(learner: Learner, own: Labelled, everything: Rows, embed: bool, rng: np.random.Generator) -> Base:
    """`everything` is the party's rows and the examples that it has. `embed` adds an embedding for gates."""
    why, remedy = "the setting `publish` says so", ". site.hmr and own.hmr may hold the real model, so keep them home"
    if learner.setup.settings.publish == "model":
        try:
            return _export(learner, own, everything, embed, rng)
        except CannotExport as reason:
            if not learner.supplied:
                raise HmrError(f"the {learner.name} model cannot be published: {reason}") from reason
            why, remedy = str(reason), f". To publish the model itself, {reason.remedy or _PLAINER}"
    from hmr_party.importers.stand_in import distil

    student, agreement = distil(learner, own, everything, rng)
    base = export_base(student, own, everything, embed, rng)
    note = (
        f"{learner.name} is published as a stand-in, because {why}. The two agree on {agreement.at_home:.1%} of the "
        f"rows set aside to compare them{remedy}"
    )
    fields = base.fields | {"learner": learner.name + STAND_IN, "agreement": agreement.shared}
    return Base(base.content, fields, base.scales, notes=[note])
