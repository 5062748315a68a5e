"""The training step's loss and gradients, beside transformers and PEFT."""

import jax
import numpy as np
import optax
import peft
import pytest
import torch
import transformers

import glot_jax as gj
from glot_jax.backbones.row_attention import attention_form
from glot_jax.model_config import ModelConfig
from glot_jax.search.splits import split_dataset
from glot_jax.states.dataset import gather_batch
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training.initialise import Candidate, initialise
from tests import tiny

TEXTS, LABELS = tiny.random_texts(6, shortest=2, longest=12), np.arange(6) % 2
OUTPUT = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
LINEAR_MAPS = {
    "bert": {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "output": "attention.output.dense",
        "expand": "intermediate.dense",
        "contract": "output.dense",
    },
    "llama": {
        **{name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value", "output")},
        **{name: f"mlp.{theirs}_proj" for name, theirs in (("gate", "gate"), ("expand", "up"), ("contract", "down"))},
    },
}
BLOCKS = {"bert": "encoder.layer", "llama": "layers"}


@pytest.fixture(params=LINEAR_MAPS)
def family(request):
    return request.param


@pytest.fixture
def frozen(family, backbone, llama):
    return backbone if family == "bert" else llama


def ours(backbone, adapt):
    """The loss, and by name the weights and their gradients. No weight is left at zero."""
    config, rows = ModelConfig(gj.poolers.MeanConfig(), adapt), Rows(TEXTS, LABELS.tolist())
    task, training = Classification.from_rows(rows, TaskSettings()), gj.Training(held_out=0, standardise=False)
    dataset, _ = split_dataset(config.frozen_reader(backbone, 0), task, rows, np.ones(6), None, training, 0)
    dataset.corpus.store()
    ((layout, indices, table),) = dataset.feed(dataset.planner.one_pass(dataset.usable.texts))
    structure, weights, untrained, frozen = initialise(Candidate("", config, 0), dataset, dataset.whole, training).model
    generator = np.random.default_rng(1)
    weights |= {
        name: generator.normal(0, 0.05, x.shape).astype("f") for name, x in weights.items() if name[-2:] == ".b"
    }
    weights["output.linear.kernel"] = OUTPUT

    def loss(weights):
        model, step = structure.filled(weights | untrained | frozen), indices[0, 0]
        logits = model(gather_batch(table, layout, step, None))
        return optax.softmax_cross_entropy_with_integer_labels(logits, jax.numpy.asarray(LABELS)[step[0]]).mean()

    value, gradients = jax.jit(jax.value_and_grad(loss))(weights)
    return float(value), weights, gradients


def their_loss(model, backbone):
    states = (model(torch.tensor([backbone.token_ids(text).tolist()])).last_hidden_state for text in TEXTS)
    logits = torch.cat([own.mean(1) for own in states]) @ torch.tensor(OUTPUT)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS))
    loss.backward()
    return loss.item()


def test_lora_matches_peft(family, frozen):
    loss, weights, gradients = ours(frozen, gj.Lora(rank=3, alpha=5))
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=list(LINEAR_MAPS[family].values()))
    model = peft.inject_adapter_in_model(config, transformers.AutoModel.from_pretrained(frozen.name)).eval()
    theirs = {
        f"adapter.blocks.{block}.{name}.{half.lower()}": f"{BLOCKS[family]}.{block}.{module}.lora_{half}.default.weight"
        for block in range(2)
        for name, module in LINEAR_MAPS[family].items()
        for half in "AB"
    }
    assert theirs.keys() == {name for name in weights if name.startswith("adapter.")}
    for name, their_name in theirs.items():
        model.get_parameter(their_name).data = torch.tensor(np.asarray(weights[name]))
    assert loss == pytest.approx(their_loss(model, frozen), rel=1e-5)
    for name, their_name in theirs.items():
        assert tiny.relative_error(gradients[name], model.get_parameter(their_name).grad) < 1e-4, name


@pytest.mark.parametrize(
    ("adapt", "trained"),
    [(gj.FullFineTuning(), [0, 1]), (gj.TopBlocks(1), [1]), (gj.TopBlocks(1, layer=0), [0])],
    ids=["full", "last block", "first block alone"],
)
def test_copies_match_transformers(family, frozen, adapt, trained):
    loss, _, gradients = ours(frozen, adapt)
    model = transformers.AutoModel.from_pretrained(frozen.name, num_hidden_layers=trained[-1] + 1).eval()
    assert loss == pytest.approx(their_loss(model, frozen), rel=1e-5)
    for copy, block in enumerate(trained):
        for name, module in LINEAR_MAPS[family].items():
            expected = model.get_parameter(f"{BLOCKS[family]}.{block}.{module}.weight").grad
            assert tiny.relative_error(gradients[f"adapter.network.blocks.{copy}.{name}.kernel"], expected) < 1e-4
    embeddings = gradients.get("adapter.network.embeddings.tokens.embedding")
    if adapt == gj.FullFineTuning():
        assert tiny.relative_error(embeddings, model.get_input_embeddings().weight.grad) < 1e-4
    else:
        assert embeddings is None


def test_computing_blocks_again_and_blockwise_attention_change_no_gradient(llama, monkeypatch):
    *_, expected = ours(llama, gj.Lora())
    rematerialised, real = [], jax.checkpoint
    monkeypatch.setattr("glot_jax.adapters.room_for_activations", lambda: 0)
    monkeypatch.setattr(jax, "checkpoint", lambda work, **options: rematerialised.append(work) or real(work, **options))
    with attention_form("blockwise"):
        *_, found = ours(llama, gj.Lora())
    assert any(getattr(work, "func", work).__name__ == "_run_block" for work in rematerialised)
    for name in expected:
        assert tiny.relative_error(found[name], expected[name]) < 1e-4, name
