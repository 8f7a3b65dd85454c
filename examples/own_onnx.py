"""An ONNX file, with the label of each of its outputs."""

import tempfile
from pathlib import Path

from sites import digits
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import hmr

(x, y), south, test = digits()
exported = to_onnx(LogisticRegression(max_iter=500).fit(x.to_numpy(), y), x.to_numpy("float32"))
with tempfile.TemporaryDirectory() as folder:
    (path := Path(folder, "north.onnx")).write_bytes(exported.SerializeToString())
    print(hmr.run({"north": hmr.Party(x, y, model=path, classes=[0, 1, 2, 3, 4]), "south": south}, test=test))
