"""Tiny random checkpoints, saved by transformers, and texts for them to read."""

import random

import numpy as np

WORDS = [f"w{number}" for number in range(40)] + ["good", "bad"]
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
VOCABULARY = len(_SPECIAL) + len(WORDS)

# Put before a script, this makes it run as if PyTorch were not installed.
WITHOUT_TORCH = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name == "torch" else find(name, *where)
"""

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
ENCODERS = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
}


def save_checkpoint(folder, family="bert", *, seed=0, head="AutoModel", shard_size="1GB", **settings):
    import torch
    import transformers

    shared = {"vocab_size": VOCABULARY, "pad_token_id": 1, "max_position_embeddings": 96}
    config = transformers.AutoConfig.for_model(family, **(shared | ENCODERS[family] | settings))
    torch.manual_seed(seed)
    model = getattr(transformers, head).from_config(config)
    # Fresh models have zero biases and unit norms, which would hide a mix-up of them.
    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder, max_shard_size=shard_size)
    save_tokenizer(folder)
    return folder


def save_tokenizer(folder, words=WORDS, template="<s> $A </s>"):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(_SPECIAL + words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 0), ("</s>", 2)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", unk_token="<unk>").save_pretrained(folder)


def random_texts(count, *, shortest=1, longest=20, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS[:-2], k=generator.randint(shortest, longest))) for _ in range(count)]


def reviews(count, *, seed=0):
    """Texts that end in their own label."""
    labels = [("good", "bad")[row % 2] for row in range(count)]
    texts = random_texts(count, shortest=2, longest=6, seed=seed)
    return [f"{text} {label}" for text, label in zip(texts, labels, strict=True)], labels


def relative_error(found, expected):
    assert np.shape(found) == np.shape(expected)
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
