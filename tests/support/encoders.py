"""Tiny encoders with random weights. They are written without torch, and have the same digest every time."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH = 32
MAX_LENGTH = 64
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": WIDTH}
_ENDINGS = ["attention.output.dense", "intermediate.dense", "output.dense"]


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def _save_weights(folder: Path, seed: int, shapes: dict, dense: list[str], norms: list[str]) -> None:
    random = np.random.RandomState(seed)  # numpy promises that its stream never changes
    weights = {name: random.normal(0, scale, shape) for name, (shape, scale) in shapes.items()}
    for name in dense:
        weights |= {f"{name}.weight": random.normal(0, 0.1, (WIDTH, WIDTH)), f"{name}.bias": np.zeros(WIDTH)}
    for name in norms:
        weights |= {f"{name}.weight": np.ones(WIDTH), f"{name}.bias": np.zeros(WIDTH)}
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, folder / "model.safetensors")


def tiny_text(folder: Path, seed: int = 0) -> Path:
    """A plain BERT that reads a letter at a time, so texts with like letters get like vectors."""
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *".,?!'"]
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": MAX_LENGTH}
    write_json(folder / "config.json", config | _SIZES)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "model_max_length": MAX_LENGTH})
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    shapes = {
        "embeddings.word_embeddings.weight": ((len(vocabulary), WIDTH), 1),
        "embeddings.position_embeddings.weight": ((MAX_LENGTH, WIDTH), 0.1),
        "embeddings.token_type_embeddings.weight": ((2, WIDTH), 0.1),
    }
    dense = [*(f"attention.self.{part}" for part in ("query", "key", "value")), *_ENDINGS]
    norms = ["embeddings.LayerNorm", "encoder.layer.0.attention.output.LayerNorm", "encoder.layer.0.output.LayerNorm"]
    _save_weights(folder, seed, shapes, [f"encoder.layer.0.{name}" for name in dense], norms)
    return folder


def tiny_vision(folder: Path, seed: int = 0) -> Path:
    """A ViT for 32 pixels. Like most published ones, it has no weights for its pooler."""
    write_json(folder / "config.json", {"model_type": "vit", "image_size": 32, "patch_size": 8} | _SIZES)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    write_json(folder / "preprocessor_config.json", processor)
    shapes = {
        "embeddings.cls_token": ((1, 1, WIDTH), 0.1),
        "embeddings.position_embeddings": ((1, 17, WIDTH), 0.1),
        "embeddings.patch_embeddings.projection.weight": ((WIDTH, 3, 8, 8), 0.1),
        "embeddings.patch_embeddings.projection.bias": ((WIDTH,), 0.1),
    }
    dense = [*(f"attention.attention.{part}" for part in ("query", "key", "value")), *_ENDINGS]
    norms = ["layernorm", "encoder.layer.0.layernorm_before", "encoder.layer.0.layernorm_after"]
    _save_weights(folder, seed, shapes, [f"encoder.layer.0.{name}" for name in dense], norms)
    return folder
