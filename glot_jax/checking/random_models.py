"""Checkpoints with random weights, written without PyTorch, and texts for them."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.weights import checkpoint_names

_SPECIAL = ("<pad>", "<unk>")
_WORDS = 1000
# That of BERT's and GPT-2's first weights.
_WEIGHT_SPREAD = 0.02


def save_random_model(folder: Path, model_type: str, **sizes: Any) -> Path:
    """By default at the family's usual size, such as BERT-base. Each word of `random_texts` is one token."""
    import tokenizers
    import transformers

    hub_config = transformers.AutoConfig.for_model(model_type, **sizes)
    hub_config.save_pretrained(folder)
    family = (ENCODER_FAMILIES | DECODER_FAMILIES)[model_type]
    network = nnx.eval_shape(lambda: family.network(family.translate(hub_config), jnp.float32, nnx.Rngs(0)))
    generator = np.random.default_rng(0)
    tensors = {}
    for path, parameter in nnx.to_flat_state(nnx.state(network)):
        is_transposed = path[-1] == "kernel" and not family.kernels_outputs_first
        shape = parameter.shape[::-1] if is_transposed else parameter.shape
        noise = _WEIGHT_SPREAD * generator.standard_normal(shape, np.float32)
        tensors[checkpoint_names(path, family)[0]] = noise + np.float32(path[-1] == "scale")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})

    words = [*_SPECIAL, *(f"w{number}" for number in range(_WORDS))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    return folder


def random_texts(lengths: np.ndarray, seed: int = 0) -> list[str]:
    generator = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in generator.integers(_WORDS, size=int(length))) for length in lengths]
