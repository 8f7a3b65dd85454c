"""How a text or an image becomes the input of encoder.onnx. A recipe is stored as recipe.json."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from hmr_common.records import Record
from hmr_common.rows import Array

GRAPH, TOKENIZER, RECIPE = "encoder.onnx", "tokenizer.json", "recipe.json"
TOKENS, MASK, TOKEN_TYPES, PIXEL_VALUES = "input_ids", "attention_mask", "token_type_ids", "pixel_values"
OUTPUT = "embedding"
MOST_TOKENS = 2048  # attention takes memory by the square of the length
MOST_SIDE = 2048

Side = Annotated[int, Field(ge=1, le=MOST_SIDE)]


class TextRecipe(Record):
    """Strip the text, put `prompt` before it, and tokenize it to at most `max_length` tokens."""

    takes: Literal["prose"] = "prose"
    width: int
    max_length: Annotated[int, Field(ge=1, le=MOST_TOKENS)]
    prompt: Annotated[str, Field(max_length=10_000)] = ""
    pad_id: Annotated[int, Field(ge=0, lt=2**31)] = 0


class ImageRecipe(Record):
    """Resize an RGB image, crop its centre, multiply by `rescale`, subtract `mean` and divide by `std`."""

    takes: Literal["images"] = "images"
    width: int
    resize: Side | tuple[Side, Side]  # the shorter side, or the height and width
    resample: Annotated[int, Field(ge=0, le=5)]  # Pillow's number for the filter
    crop: tuple[Side, Side]  # height and width
    rescale: float
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def fitted(self, image: Image.Image) -> Array:
        """The pixels after resizing and cropping."""
        if isinstance(self.resize, int):
            shorter = min(image.size)
            height, width = self.resize * image.height // shorter, self.resize * image.width // shorter
        else:
            height, width = self.resize
        crop_height, crop_width = self.crop
        top, left = (height - crop_height) // 2, (width - crop_width) // 2
        # Only the part that the crop keeps is resized: the whole of a long, thin image could fill the memory.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + crop_width) * image.width / width,
            (top + crop_height) * image.height / height,
        )
        return np.asarray(image.resize((crop_width, crop_height), self.resample, box))

    def inputs(self, fitted: Sequence[Array]) -> dict[str, Array]:
        scaled = np.stack(fitted).astype(np.float32) * np.float32(self.rescale)
        standard = (scaled - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return {PIXEL_VALUES: np.ascontiguousarray(standard.transpose(0, 3, 1, 2))}


def parse_recipe(content: bytes, takes: str) -> TextRecipe | ImageRecipe:
    kind = TextRecipe if takes == "prose" else ImageRecipe
    return kind.model_validate_json(content)
