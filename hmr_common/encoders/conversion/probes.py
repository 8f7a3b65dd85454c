"""Made-up inputs on which a converted encoder must agree with its library."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hmr_common.encoders.origins import Takes
from hmr_common.encoders.recipes import MOST_TOKENS, TOKENIZER, ImageRecipe, TextRecipe
from hmr_common.encoders.tokens import Tokenizer
from hmr_common.rows import Array

_TEXTS = [
    "Where is my NEW card?",
    "It hasn't come,  and I paid £12.50 for it\non 3 May.",
    "a",
    "Größe, déjà vu, привет, 你好, مرحبا 🙂",
    "This one is too long. " * (MOST_TOKENS // 4) + "The end.",
]
_IMAGE_SIZES = [(301, 200), (97, 150), (64, 64)]


def probes(takes: Takes) -> list[Any]:
    if takes == "prose":
        return list(_TEXTS)
    random = np.random.default_rng(0)
    patches = [Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)) for _ in _IMAGE_SIZES]
    return [patch.resize(size) for patch, size in zip(patches, _IMAGE_SIZES, strict=True)]


def prepared(items: list[Any], recipe: TextRecipe | ImageRecipe, target: Path) -> dict[str, Array]:
    """One batch, made as it is in use."""
    if isinstance(recipe, ImageRecipe):
        return recipe.inputs([recipe.fitted(image) for image in items])
    tokenizer = Tokenizer((target / TOKENIZER).read_bytes(), recipe)
    return tokenizer.inputs([tokenizer.read(text) for text in items])
