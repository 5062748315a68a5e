"""Other rules for ARACH's hub on a rotary model. Offsets are chosen on one set of passages, and scored on another."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import glot_jax as gj
from experiments.arach.tasks import BOOKS, read_books
from experiments.estimates import SCORING, Cost, Model
from experiments.options import Setup
from glot_jax.arach.sweep import compare_offsets
from glot_jax.language.runner import DecoderRunner

# No attention reaches a hub with this offset, so that the layer is the plain model's.
_SHUT = -1e4
_THIRDS = 3


@dataclass(frozen=True)
class HubRule(gj.arach.Plugin):
    # For each third of the layers, from the lowest.
    offsets: tuple[float, ...] = (_SHUT,) * _THIRDS
    at_own_position: bool = False
    # Whose embedding the hubs start from, in place of the mean one.
    token: int | None = None

    def strategy(self, decoder: Any) -> "_Hubs":
        table = decoder.embeddings.tokens.embedding[...]
        blocks = len(decoder.blocks)
        offsets = np.array(self.offsets, np.float32)[_THIRDS * np.arange(blocks) // blocks]
        hub = table.mean(0) if self.token is None else table[self.token]
        return _Hubs(hub, jnp.asarray(offsets), jnp.int32(self.at_own_position))


class _Hubs(NamedTuple):
    hub: Float[Array, " width"]
    offsets: Float[Array, " blocks"]
    at_own_position: Array

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        hubs = jnp.broadcast_to(self.hub, embeddings.shape)
        return jnp.stack([embeddings, hubs]), jnp.stack([positions + 1, self.at_own_position * (positions + 1)])

    def extra_key(self, block: Any, keys: Array, values: Array) -> gj.arach.ExtraKey:
        return gj.arach.ExtraKey(keys[1], values[1], self.offsets[block])


def run(setup: Setup, offsets: list[float], tuning_tokens: int, book_tokens: int) -> None:
    """The tokens are of each book: from a quarter of the way through, and from its middle."""
    tuning, reported = read_books(setup, start=0.25), read_books(setup)
    settings = {"offsets": offsets, "tuning_tokens": tuning_tokens, "book_tokens": book_tokens}
    record = setup.record("rotary/books", (tuning, reported), **settings)

    @cache
    def tuning_perplexity(rule: HubRule) -> float:
        return gj.LanguageModel(setup.backbone, rule).perplexity(tuning, max_tokens=tuning_tokens)

    def logprobs(plugin: HubRule | None) -> np.ndarray:
        runner = DecoderRunner(setup.backbone, plugin)
        return runner.text_logprobs(reported, book_tokens, None, book_tokens)

    def score() -> dict[str, Any]:
        start = setup.backbone.tokenizer.bos_token_id or 0
        rules = {
            "mean embedding at position 0": HubRule(),
            "mean embedding at the token's position": HubRule(at_own_position=True),
            "start token at position 0": HubRule(token=start),
            "start token at the token's position": HubRule(at_own_position=True, token=start),
        }
        chosen = {
            name: min((replace(rule, offsets=(value,) * _THIRDS) for value in offsets), key=tuning_perplexity)
            for name, rule in rules.items()
        }
        best = min(chosen, key=lambda name: tuning_perplexity(chosen[name]))
        by_layer = chosen[best]
        for third in range(_THIRDS):
            before, after = by_layer.offsets[:third], by_layer.offsets[third + 1 :]
            trials = [replace(by_layer, offsets=(*before, value, *after)) for value in (*offsets, _SHUT)]
            by_layer = min(trials, key=tuning_perplexity)
        chosen[f"{best}, offsets by layer"] = by_layer
        sweep = compare_offsets(logprobs(None), dict(enumerate(map(logprobs, chosen.values()))))
        print(*chosen.items(), sweep, sep="\n", flush=True)
        return asdict(sweep) | {"rules": {name: rule.offsets for name, rule in chosen.items()}}

    record.cell("reported", score)


def cost(model: Model, offsets: list[float], tuning_tokens: int, book_tokens: int) -> Cost:
    """Four rules and three thirds are tuned, and the plain model and five rules are scored."""
    tokens = BOOKS * (7 * len(offsets) * tuning_tokens + 6 * book_tokens)
    return Cost(1, 0, 0, 2 * model.forward(tokens), has_seeds=False, designs=(SCORING,))
