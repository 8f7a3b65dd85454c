"""Spotting columns that name or number individuals. They teach a model nothing, and must not travel."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ID_WORDS = re.compile(
    r"\b(id|uuid|guid|index|key|mrn|ssn|nhs|serial|barcode|accession|passport|phone|e ?mail|name|surname|address"
    r"|no|nr|(patient|record|case|account|sample|subject|row) ?(id|number|num))\b"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")


def identifier_reason(name: str, values: NDArray[Any]) -> str | None:
    """Why the column looks like an identifier, if it does. `values` are its text or its numbers, in file order."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\W]+", " ", name).lower()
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
