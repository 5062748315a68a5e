"""What a release saved predicts what it did."""

import json
from pathlib import Path

import jax
import pytest
from flax import nnx

import glot_jax as gj
from tests import tiny
from tests.released import saved_models
from tests.training import test_open_parts  # noqa: F401 (A model of format 3 uses its graph and its convolution.)

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.parent.glob("*/kinds/*")), ids=lambda folder: f"{folder.parts[-3]} {folder.name}"
)
def test_a_saved_model_answers_as_it_did(folder):
    expected = json.loads((folder / "expected.json").read_text())
    backbone = json.loads((folder / "model.json").read_text())["backbone"]
    model = gj.load(folder, backbone=backbone and FIXTURES.parents[2] / backbone["name"])
    assert tiny.relative_error(saved_models.answers(model, expected["inputs"]), expected["answers"]) < 1e-5
    if "unfamiliarity" in expected:
        assert tiny.relative_error(model.unfamiliarity(expected["inputs"]), expected["unfamiliarity"]) < 1e-5


def test_fusion_keeps_the_arrays_of_format_1():
    """Its smallest model takes over a megabyte, so the names and shapes stand in for it."""
    pooler = nnx.eval_shape(lambda: gj.poolers.Fusion(8, 3, rngs=nnx.Rngs(0)))
    arrays = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(pooler)))
    found = {jax.tree_util.keystr(path, simple=True, separator="."): list(array.shape) for path, array in arrays}
    assert found == json.loads((FIXTURES / "fusion-arrays.json").read_text())
