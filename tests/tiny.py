"""Tiny random checkpoints, saved by transformers, and texts for them to read."""

import json
import random
from copy import deepcopy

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
    "mpnet": _BERT,
    # Three kinds of block: the first, which has no norm before attention, a local one and a global one.
    "modernbert": _BERT
    | {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8}
    | {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2},
}


# Windows are shorter than the tests' texts, and caps lower than their logits, so that both take effect.
_LLAMA = _BERT | {"num_key_value_heads": 2}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
_YARN_ROPE = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 3.0, "original_max_position_embeddings": 32}
DECODERS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "gpt_neox": _BERT | {"rotary_pct": 0.5},
    "llama": _LLAMA | {"rope_parameters": _LLAMA3_ROPE, "tie_word_embeddings": True},
    "mistral": _LLAMA | {"sliding_window": 5},
    "qwen2": _LLAMA | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": _LLAMA | {"head_dim": 12, "rope_parameters": _YARN_ROPE},
    "gemma3_text": _LLAMA
    | {"head_dim": 12, "sliding_window": 5, "query_pre_attn_scalar": 3, "sliding_window_pattern": 2},
    "gemma2": _LLAMA
    | {
        "head_dim": 12,
        "sliding_window": 5,
        "query_pre_attn_scalar": 3,
        "attn_logit_softcapping": 1.0,
        "final_logit_softcapping": 2.0,
    },
}


def save_decoder(folder, family, **settings):
    """Its tokenizer has no pad token, and puts a start token before each text."""
    settings = {"head": "AutoModelForCausalLM", "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": None} | settings
    # transformers reads any Qwen2 tokenizer as byte pairs, so that one is given the words' digits.
    words = [*"0123456789", *WORDS[10:]] if family == "qwen2" else WORDS
    save_tokenizer(save_checkpoint(folder, family, **settings), words, template="<s> $A")
    return folder


def save_checkpoint(folder, family="bert", *, seed=0, head="AutoModel", shard_size="1GB", **settings):
    import torch
    import transformers

    shared = {"vocab_size": VOCABULARY, "pad_token_id": 1, "max_position_embeddings": 96}
    config = transformers.AutoConfig.for_model(family, **deepcopy(shared | (ENCODERS | DECODERS)[family] | settings))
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


def add_mean_recipe(folder):
    """Makes the checkpoint a sentence encoder, which pools by the mean and normalises."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    return folder


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def random_texts(count, *, shortest=1, longest=20, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS[:-2], k=generator.randint(shortest, longest))) for _ in range(count)]


def reviews(count, *, seed=0):
    """Texts that end in their own label."""
    labels = [("good", "bad")[row % 2] for row in range(count)]
    texts = random_texts(count, shortest=2, longest=6, seed=seed)
    return [f"{text} {label}" for text, label in zip(texts, labels, strict=True)], labels


def new_topic(count, *, seed=0):
    """Texts of a few words that are rare in the reviews."""
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS[:6], k=14)) for _ in range(count)]


def relative_error(found, expected):
    assert np.shape(found) == np.shape(expected)
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def scored_pairs(count, *, seed=0):
    """Pairs of five words each, scored by how many places hold the same word."""
    generator, pairs, scores = random.Random(seed), [], []
    for _ in range(count):
        words, score = generator.sample(WORDS, 10), generator.randint(0, 5)
        pairs.append((" ".join(words[:5]), " ".join(words[:score] + words[5 + score :])))
        scores.append(float(score))
    return pairs, scores


def tagged(count, *, seed=0):
    """Texts that end in their own tags, of which there may be none."""
    tags = [[["good"], ["bad"], ["bad", "good"], []][row % 4] for row in range(count)]
    texts = random_texts(count, shortest=2, longest=4, seed=seed)
    return [" ".join([text, *own]) for text, own in zip(texts, tags, strict=True)], tags


def model_config(pooler, long_texts="windows", **settings):
    """With an estimator's names for the settings."""
    from glot_jax.model_config import ModelConfig, reads_whole
    from glot_jax.poolers.base import as_config

    return ModelConfig(as_config(pooler), reads_whole=reads_whole(long_texts), **settings)


def marked(count, *, seed=0, longest=6):
    """Texts in which "good" and "bad" each begin a span of that label, which takes the next word too."""
    generator, texts, spans = random.Random(seed), [], []
    for filler in random_texts(count, shortest=2, longest=longest, seed=seed):
        text, own = "", []
        for word in filler.split():
            if generator.random() < 0.3:
                label = generator.choice(["good", "bad"])
                word = f"{label} {word}"
                own.append({"start": len(text), "end": len(text) + len(word), "label": label})
            text += f"{word} "
        texts.append(text.strip())
        spans.append(own)
    return texts, spans
