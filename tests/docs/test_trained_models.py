"""The steps of docs/trained-models.md, in this process."""

import base64
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import hmr
from hmr.serving.app import Rules, make_app
from hmr.serving.served import Choices, ModelFile
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import Bundle
from hmr_common.rows import PIXELS, Rows
from hmr_common.settings import Reading
from tests.support.data import ROOT


def test_three_models_go_from_their_own_files_to_a_served_answer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / "three_image_models.py"))
    outside = example["make"](Path("sites"))
    (settings,) = re.findall(r"<<'END'\n(.*?)END", (ROOT / "docs" / "trained-models.md").read_text(), re.DOTALL)
    Path("sites/run.toml").write_text(settings)
    result = hmr.run("sites/run.toml", out="combined", transport="in-process")
    assert result.accuracy > 0.93

    bundle, images = Bundle.load(Path("combined/model.hmr")), Rows({PIXELS: np.load("sites/test.npz")["x"][..., None]})
    assert len(bundle.models) == 3
    for published in bundle.models:
        manifest = published.manifest
        inside = LocalRuntime().run(manifest.base, bundle.parts, images).scores
        columns = [manifest.classes.index(label) for label in example["CLASSES"][manifest.party]]
        np.testing.assert_allclose(inside[:, columns], outside[manifest.party], atol=1e-4)

    client = TestClient(make_app(ModelFile(Path("combined/model.hmr"), Choices(Reading(), {}, 0)), Rules()))
    image = base64.b64encode(Path("sites/five.png").read_bytes()).decode()
    (answer,) = client.post("/predict", json={"rows": [{"image": image}]}).json()["predictions"]
    assert (answer["label"], answer["party"]) == ("five", "east")

    Path("sites/run.toml").write_text(re.sub("classes = .*", "", settings))
    with pytest.raises(hmr.InputError, match=re.escape('`classes = ["zero", "one", "two", "three"]`')):
        hmr.run("sites/run.toml", transport="in-process")
