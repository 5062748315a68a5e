from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax import runtime
from glot_jax.poolers import TokenCayley, TokenCayleyConfig
from glot_jax.saving.fitted import named_arrays
from tests import tiny

LAYERS, WIDTH = 3, 5


@pytest.fixture(scope="module")
def pooler():
    """With random weights throughout, since a zero bias would hide the spare nodes."""
    pooler = TokenCayley(WIDTH, LAYERS, TokenCayleyConfig(hidden_width=8), rngs=nnx.Rngs(0))
    generator = np.random.default_rng(1)
    for _, weight in nnx.to_flat_state(nnx.state(pooler)):
        weight.set_value(jnp.asarray(generator.normal(0, 0.5, weight.shape), jnp.float32))
    return pooler


def nodes_by_the_formula(weights, tokens):
    """Of one text, or one run of a long one, on the whole graph's adjacency matrix."""
    x = (tokens.reshape(-1, LAYERS, WIDTH) - weights["standardiser.mean"]) * weights["standardiser.scale"]
    x = x.reshape(-1, WIDTH)
    graph = next(graph for n in count(2) if (graph := gj.graphs.cayley_graph(n)).n_node[0] >= len(x))
    adjacency = np.zeros((graph.n_node[0],) * 2)
    adjacency[graph.receivers, graph.senders] = 1
    padded = np.pad(x, ((0, len(adjacency) - len(x)), (0, 0)))
    h = np.maximum(padded @ weights["projection.kernel"] + weights["projection.bias"], 0)
    h = np.maximum((h + adjacency @ h) @ weights["update.kernel"] + weights["update.bias"], 0)[: len(x)]
    h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    return h * weights["norm.scale"] + weights["norm.bias"]


def test_each_packed_text_follows_the_formula_on_the_graph_for_its_own_length(pooler):
    # 2, 8 and 40 tokens fill a graph; 441 pass over n = 12, which is smaller than n = 11; 515 make two runs.
    rows = [[1, 2, 3, 8, 9, 40, 441], [515, 0, 41]]
    lengths = [length for row in rows for length in row]
    slots = iter(range(len(lengths)))
    packed = [np.repeat([next(slots) for _ in row], row) for row in rows]
    segments = np.stack([np.pad(row, (0, 560 - len(row)), constant_values=-1) for row in packed])
    states = np.random.default_rng(0).normal(size=(2, 560, LAYERS * WIDTH)).astype(np.float32)

    found = np.asarray(jax.jit(lambda pooler: pooler(states, segments, len(lengths)))(pooler))
    assert np.isfinite(found).all()
    for slot in np.flatnonzero(lengths):
        tokens = states[segments == slot]
        runs = [nodes_by_the_formula(named_arrays(pooler), tokens[at : at + 512]) for at in range(0, len(tokens), 512)]
        assert tiny.relative_error(found[slot], np.concatenate(runs).mean(0)) < 1e-5


@pytest.mark.large
def test_it_learns_and_is_saved_explained_and_exported(backbone, tmp_path):
    texts, labels = tiny.reviews(96)
    training = gj.Training(max_epochs=20, floor=False)
    gj.TextClassifier(backbone, "token-cayley", training=training).fit(texts, labels).save(tmp_path / "run")
    classifier = gj.load(tmp_path / "run")
    assert classifier.score(*tiny.reviews(20, seed=1)) > 0.9
    explanation = classifier.explain("w1 good")
    np.testing.assert_allclose(explanation.weights, 1 / len(explanation.tokens))

    texts = [*texts[:3], "", *tiny.random_texts(1, shortest=600, longest=600)]
    classifier.export(tmp_path / "shipped", texts=texts)
    found = runtime.load(tmp_path / "shipped").encode(texts)
    assert tiny.relative_error(found, classifier.encode(texts)) < 1e-4


def test_it_reads_the_layers_that_are_named():
    assert TokenCayleyConfig().reads(2) == (0, 1, 2)
    assert TokenCayleyConfig(layers=(-1, 2)).reads(6) == (2, 6)
    with pytest.raises(gj.GlotError, match="one or more layers"):
        TokenCayleyConfig(layers=())
