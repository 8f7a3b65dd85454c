"""Reads an encoder's own preprocessing from its library, as a recipe."""

from pathlib import Path
from typing import Any

import tokenizers
from transformers import AutoImageProcessor

from hmr_common.encoders.recipes import TOKENIZER, ImageRecipe, TextRecipe
from hmr_common.errors import InputError

_CONVNEXT_WARPS_FROM = 384  # at this size and above, ConvNeXt's processor, which ResNets use too, does not crop


def image_processor(folder: Path, side: int) -> Any:
    """The library's processor. With `side`, its sizes are scaled so that it crops the same part of an image."""
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
    if not side:
        return processor
    size = {name: pixels for name, pixels in dict(processor.size).items() if pixels}
    sizes: dict[str, Any]
    if getattr(processor, "do_center_crop", False):
        scale = side / processor.crop_size["height"]
        sizes = {"size": {name: round(pixels * scale) for name, pixels in size.items()}}
        sizes["crop_size"] = {"height": side, "width": side}
    else:
        sizes = {"size": dict.fromkeys(size, side)}
    return AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False, **sizes)


def image_recipe(processor: Any, width: int) -> ImageRecipe:
    shorter = processor.size.get("shortest_edge")
    resize = shorter or (processor.size.get("height"), processor.size.get("width"))
    crop = resize
    if shorter and (share := getattr(processor, "crop_pct", None)):
        crop = (shorter, shorter)
        resize = int(shorter / share) if shorter < _CONVNEXT_WARPS_FROM else crop
    elif getattr(processor, "do_center_crop", False):
        crop = (processor.crop_size["height"], processor.crop_size["width"])
    if not isinstance(crop, tuple) or None in crop:
        raise InputError("it does not bring images to one size. Choose an encoder that does, such as a ViT or a ResNet")
    return ImageRecipe(
        width=width,
        resize=resize,
        resample=int(processor.resample),
        crop=crop,
        rescale=processor.rescale_factor if processor.do_rescale else 1,
        mean=_by_channel(processor.image_mean if processor.do_normalize else 0),
        std=_by_channel(processor.image_std if processor.do_normalize else 1),
    )


def _by_channel(value: Any) -> Any:
    values = (value,) if isinstance(value, int | float) else tuple(value)
    return values * 3 if len(values) == 1 else values


def save_tokenizer(library: Any, recipe: TextRecipe, target: Path) -> None:
    """The file cuts and pads by itself, so that a plain runtime need not."""
    tokenizer = tokenizers.Tokenizer.from_str(library.backend_tokenizer.to_str())
    tokenizer.enable_truncation(recipe.max_length)
    tokenizer.enable_padding(pad_id=recipe.pad_id, pad_token=library.pad_token or "")
    tokenizer.save(str(target / TOKENIZER), pretty=False)
