"""Spotting columns that name or number individuals. They teach a model nothing, and must not travel."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hmr_common.data.cells.rules import Arrow, without_missing

_ID_WORDS = re.compile(
    r"\b(id|uuid|guid|index|key|mrn|ssn|nhs|serial|barcode|accession|passport|phone|e ?mail|name|surname|address"
    r"|no|nr|(patient|record|case|account|sample|subject|row) ?(id|number|num))\b"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_OF_A_PERSON = re.compile(
    r"(patient|subject|participant|person|customer) ?(id|number|num|no|nr|code)?|mrn|(p|pt|pat|user|u?subj) ?id"
)
_OF_ANYTHING = re.compile(r"\b(id|uuid|guid)\b")
_FEW_REPEATS = 0.1  # of the rows; fewer could hardly raise an accuracy by more than its own uncertainty


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\W]+", " ", name).lower().strip()


def repeated_share(name: str, cells_of: Callable[[str], Arrow], is_identifier: bool) -> float:
    """The share of rows whose value comes again, if the column seems to name individuals and that share matters."""
    of_a_person = _OF_A_PERSON.fullmatch(_words(name))
    if not (is_identifier or of_a_person or _OF_ANYTHING.search(_words(name))):
        return 0.0
    sizes = pc.value_counts(pc.drop_null(without_missing(cells_of(name), ()))).field("counts").to_numpy()
    # A column such as `ward_id` numbers categories, of which there are few.
    if len(sizes) < (5 if is_identifier or of_a_person else max(30, sizes.sum() / 50)):
        return 0.0
    share = float(sizes[sizes > 1].sum() / sizes.sum())
    return share if share >= _FEW_REPEATS else 0.0


def identifier_reason(name: str, values: NDArray[Any]) -> str | None:
    """Why the column looks like an identifier, if it does. `values` are its text or its numbers, in file order."""
    words = _words(name)
    named = bool(_ID_WORDS.search(words))
    if values.dtype == object:
        present = values[values != ""]
        distinct = set(present)
        if len(distinct) > 0.5 * len(present) and len(distinct) >= (5 if named else 15):
            return "most of its values are unique"
        if distinct and all(_EMAIL.fullmatch(value) for value in distinct):
            return "it holds email addresses"
        return (
            "it is named like one and has many values" if named and len(distinct) > max(20, len(present) / 20) else None
        )
    present = values[~np.isnan(values)]
    if len(present) < 5 or (present != np.round(present)).any():
        return None
    if len(present) >= 10 and (np.diff(present) == 1).all():
        return "it counts the rows"
    if named and len(np.unique(present)) > (0.9 * len(present) if "index" in words else max(4, len(present) / 5)):
        return "it is named like one and has many whole numbers"
    return None
