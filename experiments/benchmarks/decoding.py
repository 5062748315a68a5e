"""What a plug-in or a monitor costs, and plain generation beside transformers' `generate`."""

from functools import partial
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import ratio
from glot_jax.checking.timing import take_turns

_PLUGINS = {"arach": gj.Arach(-0.5), "plain": None, "sink": gj.SinkOffset(-0.5)}
_WINDOW = 1023
_PROMPT_TOKENS, _NEW_TOKENS, _BATCHES, _ROUNDS = 16, 32, (1, 8), 4
# `generate`'s default length; and rounds enough to show a few percent.
_MONITORED_TOKENS, _MONITORED_ROUNDS = 40, 8


def measure_scoring(inputs: Inputs) -> dict[str, Any]:
    """One window of a book."""
    models = _models(inputs)
    text = _book(inputs)
    window = min(_WINDOW, models["plain"].backbone.max_length - 1)
    works = {name: partial(model.perplexity, text, max_tokens=window) for name, model in models.items()}
    return {"model": inputs.decoder, "tokens": window, **_beside_plain(take_turns(works, _ROUNDS))}


def measure_generation(inputs: Inputs) -> dict[str, Any]:
    """Greedy, from text to text. Every row runs its full length on both sides."""
    models, tokenizer = _models(inputs), AutoTokenizer.from_pretrained(inputs.find(inputs.decoder))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = AutoModelForCausalLM.from_pretrained(inputs.find(inputs.decoder), dtype=torch.float32).to(device)
    ids = torch.tensor(tokenizer(_book(inputs)).input_ids[: max(_BATCHES) * _PROMPT_TOKENS]).view(-1, _PROMPT_TOKENS)

    def transformers(batch: Any) -> list[str]:
        options = {"do_sample": False, "max_new_tokens": _NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
        whole = network.generate(batch, attention_mask=torch.ones_like(batch), **options)
        return tokenizer.batch_decode(whole[:, _PROMPT_TOKENS:])

    figures: dict[str, Any] = {"model": inputs.decoder, "prompt_tokens": _PROMPT_TOKENS, "new_tokens": _NEW_TOKENS}
    for size in _BATCHES:
        prompts = tokenizer.batch_decode(ids[:size])
        works = {name: partial(model.generate, prompts, _NEW_TOKENS) for name, model in models.items()}
        times = take_turns(works | {"transformers": partial(transformers, ids[:size].to(device))}, _ROUNDS)
        lengths = {name: min(len(tokenizer(text).input_ids) for text in work()) for name, work in works.items()}
        figures[f"batch of {size}"] = {**_beside_plain(times), "fewest_new_tokens": lengths}
    return figures


def measure_monitor(inputs: Inputs) -> dict[str, Any]:
    """Greedy, with a threshold that is checked and never passed. The monitor's cost does not depend on its rows."""
    model = _models(inputs)["plain"]
    tokenizer = model.backbone.plain_tokenizer
    ids = tokenizer.ids(_book(inputs))
    pieces = [tokenizer.decode(ids[row * _PROMPT_TOKENS :][:_PROMPT_TOKENS]) for row in range(max(_BATCHES))]
    training = gj.Training(watch=[1], max_epochs=1, held_out=0)
    monitor = gj.TextClassifier(model.backbone, training=training, progress=False)
    monitor.fit(pieces, [row % 2 for row in range(len(pieces))])

    figures: dict[str, Any] = {
        "model": inputs.decoder,
        "prompt_tokens": _PROMPT_TOKENS,
        "new_tokens": _MONITORED_TOKENS,
    }
    for size in _BATCHES:
        plain = partial(model.generate, pieces[:size], _MONITORED_TOKENS)
        works = {"plain": plain, "monitor": partial(plain, monitor=monitor, stop_above={1: 1.0})}
        figures[f"batch of {size}"] = _beside_plain(take_turns(works, _MONITORED_ROUNDS))
    return figures


def _models(inputs: Inputs) -> dict[str, gj.LanguageModel]:
    backbone = gj.Backbone.from_pretrained(inputs.find(inputs.decoder))
    return {name: gj.LanguageModel(backbone, plugin, progress=False) for name, plugin in _PLUGINS.items()}


def _book(inputs: Inputs) -> str:
    """Running prose, past the title page."""
    return " ".join(inputs.column("books", "text", "test")[0].split()[2000:4000])


def _beside_plain(times: dict[str, list[float]]) -> dict[str, Any]:
    ratios = {f"{name}_over_plain": ratio(times[name], times["plain"]) for name in times if name != "plain"}
    return {"plain_seconds": median(times["plain"]), **ratios}
