"""Schemas and published models of up to format 4."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.formats import Fields
from hmr_common.graphs.inspection import inspect_base
from hmr_common.graphs.runtime import Parts
from hmr_common.model.arrays import Feed, Matrix
from hmr_common.model.columns import ColumnFacts, categories_in
from hmr_common.model.parts import Published
from hmr_common.model.site import SiteFormula
from hmr_common.schema import Schema
from hmr_common.upgrade.heads import Head
from hmr_common.upgrade.spreads import scales_in


def schema(fields: Fields, found: int) -> Fields:
    fields.pop("private_summaries", None)
    return fields


def could_have_been(agreed: Schema, stored: Schema) -> bool:
    """Whether an earlier release would have stored that schema for the profiles on which this one has agreed."""
    untyped = [column.but(typed=False, booleans=(), percent=False, date_limits=()) for column in agreed.columns]
    format_3 = tuple(column.but(type="number") if column.type == "duration" else column for column in untyped)
    format_2 = tuple(column.but(notation=None, recode={}) for column in format_3)
    unpinned = agreed.encoder and agreed.encoder.but(revision=None)
    return stored in (agreed.but(columns=format_3), agreed.but(columns=format_2, encoder=unpinned))


def manifest(fields: Fields, found: int) -> Fields:
    """What is dropped here stays in the manifest's bytes, where `published` finds it."""
    kept = {key: value for key, value in fields.items() if key not in ("head", "summary")}
    if isinstance(kept.get("adaptation"), dict):
        kept["adaptation"] = {key: value for key, value in kept["adaptation"].items() if key != "from_model"}
    return kept


class _OfBases(SiteFormula):
    """A site.hmr of format 2 holds only the bases.

    In place of log(model.hmr(y)) it has the mean of log(other base(y) + floor), over the other parties that know y.
    Where none does, the own base takes their place.
    """

    def log_model(self, scores: Sequence[Matrix], zeros: Matrix) -> Matrix:
        for matrix, columns, shares in zip(scores, self.columns, self.shares, strict=True):
            zeros[:, columns] += shares[columns] * np.log(matrix + self.adaptation.floor)
        return zeros


@dataclass(frozen=True)
class _Earlier(Published):
    head: Head | None = None
    averages_bases: bool = False

    @property
    def bases(self) -> list[str]:
        read = [source.base for source in self.head.sources] if self.head else []
        return list(dict.fromkeys([*super().bases, *read]))

    @property
    def scoring_parts(self) -> frozenset[str]:
        return super().scoring_parts | ({self.head.part} if self.head else set())

    def corrected(self, scores: Matrix, features: Callable[[tuple[Feed, ...]], Matrix]) -> Matrix:
        return self.head.scores(features(self.head.sources), scores) if self.head else scores

    def site_formula(self, models: Sequence[Published], schema: Schema) -> SiteFormula:
        return (_OfBases if self.averages_bases else SiteFormula)([model.manifest for model in models], schema)

    def column_facts(self, schema: Schema, parts: Parts) -> ColumnFacts:
        scales = scales_in(inspect_base(parts[self.manifest.base]).graph, len(schema.numbers))
        return ColumnFacts.of(scales, [categories_in(base, parts, schema) for base in self.bases])


def published(model: Published, parts: Parts) -> Published:
    """A model that stores no facts of its columns. It may have a head, or be the site.hmr of format 2."""
    stored = json.loads(model.manifest.to_bytes())
    part, adaptation = stored.get("head"), stored.get("adaptation")
    head = Head.from_bytes(part, parts[part], len(model.manifest.classes)) if part else None
    averages_bases = bool(adaptation) and stored["format"] == 2
    return _Earlier(model.manifest, model.gate, model.joint, head, averages_bases)
