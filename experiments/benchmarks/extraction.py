"""A first extraction of CoLA's training texts, beside PyTorch on length-sorted batches of 32.

Both sides tokenize and load their weights on the clock. Ours also compiles, and writes the store.
"""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

import glot_jax as gj
from experiments.benchmarks.timing import Inputs, empty_store, seconds
from experiments.records import read_columns
from glot_jax.features.corpus import Corpus, Reader

_BATCH = 32


def measure(inputs: Inputs) -> dict[str, Any]:
    model, data_dir = inputs.encoder, inputs.data_dir
    (texts,) = read_columns(data_dir / "cola/train.jsonl", "sentence")
    texts = list(dict.fromkeys(texts))  # The store would compute a repeated text only once.
    backbone, tokenizer = gj.Backbone.from_pretrained(model), AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def pytorch() -> None:
        network = AutoModel.from_pretrained(model, dtype=torch.float32).to(torch.get_default_device())
        sequences = sorted(tokenizer(texts).input_ids, key=len)
        for first in range(0, len(sequences), _BATCH):
            ids = pad_sequence([torch.tensor(ids) for ids in sequences[first : first + _BATCH]], True, padding_value=-1)
            network(ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state.cpu()

    with empty_store():
        ours = seconds(lambda: Corpus(Reader(backbone, (backbone.depth,), backbone.max_length), texts).store())
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        theirs = seconds(pytorch)
    return {"model": model, "texts": len(texts), "seconds": ours, "pytorch_seconds": theirs, "speed_up": theirs / ours}
