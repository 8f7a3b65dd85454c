"""The types of fields that messages share with models, so that predicting need not load the messages."""

from typing import Annotated

from pydantic import Field

from hmr_common.records import Record

Digest = Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")]
Short = Annotated[str, Field(max_length=300)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class Cells(Record):
    rows: Count
    numbers: bytes = b""
    texts: tuple[str, ...] = ()
    pixels: bytes = b""
    vectors: bytes = b""
