"""Make what three sites might already have: images, and a model that each trained in its own way.

`python examples/three_image_models.py FOLDER` writes their files there. docs/trained-models.md goes on from those.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
import transformers
from PIL import Image
from sites import digits
from sklearn.linear_model import LogisticRegression
from torch import nn

WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
CLASSES = {"north": WORDS[:4], "east": WORDS[4:7], "south": WORDS[7:]}


def resized(images: Any, side: int) -> Any:
    return np.array([Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR) for image in images])


def train(logits_of: Callable[[Any], Any], network: nn.Module, x: Any, y: Any, steps: int) -> None:
    optimiser = torch.optim.Adam(network.train().parameters(), 0.01)
    for _ in range(steps):
        batch = torch.randperm(len(y))[:64]
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits_of(x[batch]), torch.tensor(y)[batch]).backward()
        optimiser.step()
    network.eval()


def north(folder: Path, images: Any, y: Any, test: Any) -> Any:
    """A torch network for grey images of 24 pixels, normalised. It is saved by `torch.export`."""

    def prepared(images: Any) -> Any:
        return torch.tensor((resized(images, 24)[:, None] / 255 - 0.3) / 0.25).float()

    network = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(800, 4))
    train(network, network, prepared(images), y, 60)
    program = torch.export.export(network, (prepared(test[:2]),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, folder / "north.pt2")
    return network(prepared(test)).softmax(1).detach().numpy()


def east(folder: Path, images: Any, y: Any, test: Any) -> Any:
    """A Hugging Face ResNet for colour images, enlarged to 48 pixels and cropped to 40, with ImageNet's means."""
    library: Any = transformers
    processor = library.ConvNextImageProcessorPil(
        size={"shortest_edge": 40}, crop_pct=40 / 48, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]
    )

    def prepared(images: Any) -> Any:
        return processor([Image.fromarray(image).convert("RGB") for image in images], return_tensors="pt").pixel_values

    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    config = library.ResNetConfig(id2label=dict(enumerate(CLASSES["east"].tolist())), **sizes)
    network = library.ResNetForImageClassification(config)
    train(lambda x: network(x).logits, network, prepared(images), y, 80)
    network.save_pretrained(folder / "east-model")
    processor.save_pretrained(folder / "east-model")
    return network(prepared(test)).logits.softmax(1).detach().numpy()


def south(folder: Path, images: Any, y: Any, test: Any) -> Any:
    """A logistic regression on the 144 pixels of an image of 12, from 0 to 255."""
    model = LogisticRegression(C=1e-4, max_iter=500)
    model.fit(resized(images, 12).reshape(-1, 144), CLASSES["south"][y])
    joblib.dump(model, folder / "south.joblib")
    scores = model.predict_proba(resized(test, 12).reshape(-1, 144))
    return scores[:, [list(model.classes_).index(label) for label in CLASSES["south"]]]


def make(folder: Path) -> dict[str, Any]:
    """Write the files. Gives each model's own scores for the test images, with a column for each of its `CLASSES`."""
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    low, high, test = [(resized((255 * x).astype(np.uint8), 32), WORDS[y]) for x, y in digits(as_images=True)]
    images, labels = np.concatenate([low[0], high[0]]), np.concatenate([low[1], high[1]])
    np.savez(folder / "test.npz", x=test[0], y=test[1])
    Image.fromarray(test[0][test[1] == "five"][0]).save(folder / "five.png")
    scores = {}
    for site in (north, east, south):
        name = site.__name__
        own = np.isin(labels, CLASSES[name])
        np.savez(folder / f"{name}.npz", x=images[own], y=labels[own])
        y = (labels[own, None] == CLASSES[name]).argmax(axis=1)
        scores[name] = site(folder, images[own], y, test[0])
    return scores


if __name__ == "__main__":
    make(Path(sys.argv[1]))
