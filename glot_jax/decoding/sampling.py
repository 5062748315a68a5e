"""Chooses the next token."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import GlotError, check_integer, check_number

# A token this far below the likeliest has no probability in float32; halving the range 32 times then exhausts it.
_LOGIT_RANGE = 100.0
_HALVINGS = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    """None switches a step off, and leaves it out of the compiled loop. With no temperature the choice is greedy."""

    temperature: Float[ArrayLike, ""] | None
    top_p: Float[ArrayLike, ""] | None
    top_k: int | None = field(metadata={"static": True})
    repetition_penalty: Float[ArrayLike, ""] | None = None

    @classmethod
    def checked(
        cls, temperature: float | None, top_k: int | None, top_p: float | None, repetition_penalty: float | None = None
    ) -> "Sampler":
        """Asking for `top_k` or `top_p` means sampling, at temperature 1 unless another is given."""
        if top_k is not None:
            check_integer("top_k", top_k, 1)
        if top_p is not None:
            check_number("top_p", top_p, 0, 1)
            if top_p == 0:
                raise GlotError("top_p must be above 0")
        if repetition_penalty is not None:
            check_number("repetition_penalty", repetition_penalty, 1e-6)
        penalty = None if repetition_penalty in (None, 1) else float(repetition_penalty)
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        check_number("temperature", temperature, 0)
        if jnp.float32(temperature) == 0:
            return cls(None, None, None, penalty)
        return cls(float(temperature), None if top_p in (None, 1) else float(top_p), top_k and int(top_k), penalty)

    def penalised(
        self, logits: Float[Array, "rows vocabulary"], seen: Bool[Array, "rows vocabulary"]
    ) -> Float[Array, "rows vocabulary"]:
        """The repetition penalty of Keskar et al. (arXiv 1909.05858), as transformers applies it to either sign."""
        assert self.repetition_penalty is not None
        lowered = jnp.where(logits < 0, logits * self.repetition_penalty, logits / self.repetition_penalty)
        return jnp.where(seen, lowered, logits)

    def __call__(self, logits: Float[Array, " vocabulary"], key: Array) -> Int[Array, ""]:
        """In transformers' order: the temperature, then top-k, then top-p."""
        if self.temperature is None:
            return logits.argmax()
        logits = (logits - logits.max()) / self.temperature
        tokens = jnp.arange(len(logits))
        if self.top_k is not None:
            logits, tokens = jax.lax.top_k(logits, min(self.top_k, len(logits)))
        if self.top_p is not None:
            logits = jnp.where(logits >= _nucleus_floor(logits, self.top_p), logits, -jnp.inf)
        return tokens[jax.random.categorical(key, logits)]


def _nucleus_floor(logits: Float[Array, " tokens"], mass: Float[ArrayLike, ""]) -> Float[Array, ""]:
    """The highest cut that keeps `mass`, for logits that peak at 0. Bisection is far cheaper than sorting them."""
    probabilities = jax.nn.softmax(logits)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        enough = probabilities.sum(where=logits >= middle) >= mass
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    return jax.lax.fori_loop(0, _HALVINGS, halve, (jnp.float32(-_LOGIT_RANGE), jnp.float32(0)))[0]
