from pathlib import Path

import numpy as np
import onnx  # noqa: F401

import glot_jax as gj
from glot_jax import runtime

TEXTS = ["w1 good", "w2 w3 bad"]


def test_export_names_each_model_after_its_folder(glot, backbone):
    encoder = gj.SentenceEncoder(backbone, "mean")
    encoder.save("runs/first")
    Path("new.csv").write_text("\n".join(["text", *TEXTS]))
    report = glot("export", "runs/first/", "second=runs/first", "shipped", "--texts", "new.csv", "--json").json
    assert (report["out"], report["texts"], list(report["moved"])) == ("shipped", 2, ["first", "second"])
    np.testing.assert_allclose(runtime.load("shipped").encode(TEXTS)["second"], encoder.encode(TEXTS), atol=1e-5)

    assert "least cosine" in glot("export", "runs/first", "shipped", "--int8", "--texts", "new.csv").out
    model = runtime.load("shipped")
    assert list(model.heads) == ["default"] and model.graph["int8"]
    assert "NAME=DIR" in glot("export", "runs/first", "runs/first", "shipped").err
    assert "--overwrite" in glot("export", "runs/first", "runs").err
