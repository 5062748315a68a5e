"""What a task puts on the pooled vectors."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

# For each way of reading a pair's texts apart, how many vectors' width the classifier reads.
PAIR_PARTS = {"concat": 2, "compare": 4}
# A square map of wider vectors would have tens of millions of weights.
_WIDEST_SQUARE, _NARROWED_WIDTH = 5120, 1024


class OutputLayer(nnx.Module):
    output_width: int

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        raise NotImplementedError


class LinearOutput(OutputLayer):
    """Logits, or a number, from z; or, for each two slots, from [z_a; z_b] or [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b]."""

    def __init__(self, width: int, outputs: int, pairs: str | None, *, rngs: nnx.Rngs) -> None:
        self.pairs = pairs
        self.output_width = outputs
        inputs = width * PAIR_PARTS.get(pairs or "", 1)
        self.linear = nnx.Linear(inputs, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "examples outputs"]:
        return self.linear(self.features(vectors))

    def features(self, vectors: Float[ArrayLike, "slots width"]) -> Float[Array, "examples features"]:
        vectors = jnp.asarray(vectors)
        if self.pairs not in PAIR_PARTS:
            return vectors
        a, b = vectors[::2], vectors[1::2]
        return jnp.concatenate([a, b, jnp.abs(a - b), a * b][: PAIR_PARTS[self.pairs]], axis=1)


class Projection(OutputLayer):
    """A linear map that starts as the identity; or, if not `learned`, stays it."""

    def __init__(self, width: int, learned: bool, *, rngs: nnx.Rngs) -> None:
        self.output_width = _NARROWED_WIDTH if learned and width > _WIDEST_SQUARE else width
        start = _identity if self.output_width == width else nnx.initializers.lecun_normal()
        self.linear = nnx.Linear(width, self.output_width, kernel_init=start, rngs=rngs) if learned else None

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "slots out"]:
        return vectors if self.linear is None else self.linear(vectors)


def _identity(key: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return jnp.eye(shape[0])
