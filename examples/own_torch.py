"""Torch on images: a factory named as module:factory, and a module given as an object."""

from sites import digits
from torch import nn

import hmr

north, south, test = digits(as_images=True)
module = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5))
options = {"epochs": 20, "augment": False}
print(hmr.run({"north": north, "south": south}, model=["networks:small", module], options=options, test=test))
