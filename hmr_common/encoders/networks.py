"""An encoder with safetensors weights as one torch module, from prepared inputs to vectors of length one."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from hmr_common.encoders.origins import Takes, processor_folder
from hmr_common.encoders.preprocessing import image_processor, image_recipe, save_tokenizer
from hmr_common.encoders.recipes import MASK, MOST_TOKENS, PIXEL_VALUES, TOKEN_TYPES, TOKENS, ImageRecipe, TextRecipe
from hmr_common.errors import InputError
from hmr_common.rows import Array

# Plain attention exports to fewer operators than torch's fused one.
LOADING: dict[str, Any] = {"dtype": torch.float32, "attn_implementation": "eager", "use_safetensors": True}
_OWN_CODE = "it needs code of its own, which HMR does not run. Choose an encoder that transformers itself supports"


def _check_no_code(folder: Path) -> None:
    for path in folder.rglob("config.json"):
        config = json.loads(path.read_bytes())
        # With a known type the library would quietly put its own network in the place of the encoder's.
        if "AutoModel" in config.get("auto_map", {}):
            raise InputError(_OWN_CODE)
    if (listed := folder / "modules.json").exists():
        for module in json.loads(listed.read_bytes()):
            if not module["type"].startswith("sentence_transformers."):
                raise InputError(_OWN_CODE)
            if not (folder / module["path"]).resolve().is_relative_to(folder.resolve()):
                raise InputError("its modules.json names a folder outside the encoder's own")


class TextNetwork(torch.nn.Module):
    """sentence-transformers supplies the pooling and the dense layers, and mean pooling where none is named."""

    def __init__(self, folder: Path) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__()
        self.model: Any = SentenceTransformer(
            str(folder), device="cpu", trust_remote_code=False, local_files_only=True, model_kwargs=dict(LOADING)
        )
        self.model.max_seq_length = min(self.model.max_seq_length or MOST_TOKENS, MOST_TOKENS)
        self.model.tokenizer.truncation_side = "right"
        self._prompt = self.model.prompts.get(self.model.default_prompt_name or "") or ""
        features = self.model.preprocess(["a text"], prompt=self._prompt or None)
        if MASK not in features:
            raise InputError("it is not a transformer. Choose one that is")
        self.input_names = [name for name in (TOKENS, MASK, TOKEN_TYPES) if name in features]
        self._constants = {name: value for name, value in features.items() if name not in self.input_names}

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        features = self._constants | dict(zip(self.input_names, inputs, strict=True))
        return normalize(self.model(features)["sentence_embedding"][:, : self.model.truncate_dim])

    def by_library(self, texts: list[str]) -> Array:
        vectors: Array = self.model.encode(texts, normalize_embeddings=True, batch_size=1)
        return vectors

    def save_recipe(self, width: int, target: Path) -> TextRecipe:
        tokenizer = self.model.tokenizer
        pad_id = tokenizer.pad_token_id or 0
        recipe = TextRecipe(width=width, max_length=self.model.max_seq_length, prompt=self._prompt, pad_id=pad_id)
        save_tokenizer(tokenizer, recipe, target)
        return recipe


class VisionNetwork(torch.nn.Module):
    def __init__(self, folder: Path, side: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.input_names = [PIXEL_VALUES]
        self.model: Any = AutoModel.from_pretrained(folder, trust_remote_code=False, local_files_only=True, **LOADING)
        self._processor = image_processor(folder, side)
        self._has_text_side = hasattr(self.model, "get_image_features")
        can_resize = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if side and can_resize else {}

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        encode = self.model.get_image_features if self._has_text_side else self.model
        return normalize(self._pooled(encode(pixel_values=pixels, **self._options)).flatten(1))

    def _pooled(self, outputs: Any) -> Any:
        # A ViT's dense pooler is seldom trained, whether or not the file has weights for it.
        is_dense = hasattr(getattr(self.model, "pooler", None), "dense")
        if outputs.get("pooler_output") is not None and not is_dense:
            return outputs.pooler_output
        hidden = outputs.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        return hidden[:, 0] if has_class_token else hidden.mean(1)

    def by_library(self, images: list[Any]) -> Array:
        with torch.no_grad():
            vectors: Array = self(self._processor(images, return_tensors="pt")[PIXEL_VALUES]).numpy()
        return vectors

    def save_recipe(self, width: int, target: Path) -> ImageRecipe:
        return image_recipe(self._processor, width)


def load(folder: Path, takes: Takes, side: int) -> TextNetwork | VisionNetwork:
    _check_no_code(folder)
    network = TextNetwork(folder) if takes == "prose" else VisionNetwork(processor_folder(folder), side)
    return network.eval().requires_grad_(False)
