"""The pooler that a checkpoint declares: its ways of pooling, then its dense layers and norms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.layers import ACTIVATIONS
from glot_jax.backbones.recipe import Recipe, Step
from glot_jax.backbones.weights import read_tensor
from glot_jax.errors import GlotError, check_choice
from glot_jax.poolers.base import Batch, Pooler, PoolerConfig, TokenPooler
from glot_jax.poolers.parts import (
    Calibrated,
    Segments,
    States,
    Vectors,
    flatten_rows,
    membership,
)
from glot_jax.poolers.token_baselines import Cls, Max, Mean

# By the names of PyTorch's classes.
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": jnp.asarray,
    "Tanh": jnp.tanh,
    "Sigmoid": jax.nn.sigmoid,
    "ReLU": ACTIVATIONS["relu"],
    "GELU": ACTIVATIONS["gelu"],
    "SiLU": ACTIVATIONS["silu"],
}
_EXACT = jax.lax.Precision.HIGHEST


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(PoolerConfig):
    """All of its settings are in the backbone's folder."""

    # Whether a classifier's floor reads its vectors, in place of the mean.
    is_floor: bool = False

    name: ClassVar[str] = "recipe"
    is_of_checkpoint: ClassVar[bool] = True

    def reads(self, depth: int) -> tuple[int, ...]:
        return (depth,)

    def recipe(self, backbone: Any) -> Recipe:
        return backbone.recipe

    def build_on(self, backbone: Any, depth: int, rngs: nnx.Rngs) -> "RecipePooler":
        return RecipePooler(self.recipe(backbone), backbone.width)

    def is_own_floor(self, gives_vectors: bool) -> bool:
        """The plain mean is no floor for an encoder whose maker pools in another way."""
        return self.is_floor or gives_vectors


@dataclass(frozen=True, kw_only=True)
class OwnHeadConfig(PoolerConfig):
    """The head that the checkpoint was fine-tuned with, up to its output layer."""

    name: ClassVar[str] = "own-head"
    is_of_checkpoint: ClassVar[bool] = True

    def reads(self, depth: int) -> tuple[int, ...]:
        return (depth,)

    def recipe(self, backbone: Any) -> Recipe:
        head = backbone.own_head
        if (head.level == "token") != self.keeps_tokens:
            raise GlotError(
                f"the head of {backbone.name} predicts for each {head.level}, unlike the pooler {self.name}"
            )
        return head.recipe

    def build_on(self, backbone: Any, depth: int, rngs: nnx.Rngs) -> Pooler:
        return RecipePooler(self.recipe(backbone), backbone.width)


@dataclass(frozen=True, kw_only=True)
class OwnTokenHeadConfig(OwnHeadConfig):
    """Likewise, of a token tagger."""

    name: ClassVar[str] = "own-token-head"
    keeps_tokens: ClassVar[bool] = True

    def build_on(self, backbone: Any, depth: int, rngs: nnx.Rngs) -> Pooler:
        return _StepsOnTokens(self.recipe(backbone), backbone.width)


class _StepsOnTokens(Pooler):
    keeps_tokens = True

    def __init__(self, recipe: Recipe, width: int) -> None:
        self.steps, self.output_width = _built_steps(recipe, width)

    def pool(self, batch: Batch, key: Array | None = None) -> Float[Array, "places width"]:
        vectors = jnp.concatenate([flatten_rows(block.states) for block in batch.blocks])
        for step in self.steps:
            vectors = step(vectors)
        return vectors


class RecipePooler(TokenPooler):
    """Nothing of it trains. The first `left_out` tokens of each text are not pooled."""

    def __init__(self, recipe: Recipe, width: int) -> None:
        self.modes = recipe.modes
        self.width = width
        self.left_out = Calibrated(jnp.int32(0))
        self.steps, self.output_width = _built_steps(recipe, width * len(recipe.modes))

    def leave_out_tokens(self, count: Int[ArrayLike, ""]) -> None:
        self.left_out.set_value(jnp.asarray(count, jnp.int32))

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        vectors = jnp.concatenate([self._pool(mode, states, segments, slots) for mode in self.modes], axis=1)
        for step in self.steps:
            vectors = step(vectors)
        return vectors

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        """The mean over the ways of pooling."""
        return jnp.stack([self._shares(mode, states, segments, slots) for mode in self.modes]).mean(0)

    def _pool(self, mode: str, states: States, segments: Segments, slots: int) -> Vectors:
        pooled = self._without_prompt(segments, slots)
        if mode == "max":
            return Max(self.width)(states, pooled, slots)
        weights = membership(pooled, slots) * self._shares(mode, states, segments, slots).reshape(1, -1)
        vectors = jnp.matmul(weights, flatten_rows(states), precision=_EXACT)
        counts = membership(pooled, slots).sum(1, keepdims=True)
        return vectors * jnp.sqrt(counts) if mode == "mean_sqrt_len_tokens" else vectors

    def _shares(self, mode: str, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        pooled = self._without_prompt(segments, slots)
        if mode == "weightedmean":
            weights = membership(pooled, slots) * _ranks(segments, slots).reshape(1, -1)
            return (weights / jnp.maximum(weights.sum(1, keepdims=True), 1)).sum(0).reshape(pooled.shape)
        poolers = {"max": Max(self.width), "cls": Cls(self.width), "lasttoken": Cls(self.width, last=True)}
        return jnp.asarray(poolers.get(mode, Mean(self.width)).token_weights(states, pooled, slots))

    def _without_prompt(self, segments: Segments, slots: int) -> Int[Array, "rows length"]:
        return jnp.where(_ranks(segments, slots) > self.left_out[...], segments, -1)


def _ranks(segments: Segments, slots: int) -> Int[Array, "rows length"]:
    """Each token's place in its text, from 1."""
    members = membership(segments, slots)
    return (members * members.cumsum(1)).sum(0).reshape(jnp.shape(segments))


class _Dense(nnx.Module):
    def __init__(self, step: Step, width: int) -> None:
        settings = step.settings
        activation = settings.get("activation_function", "torch.nn.Tanh")
        self.activation = activation.rpartition(".")[2] if activation.startswith("torch.") else activation
        check_choice("a Dense module's activation_function", self.activation, _ACTIVATIONS)
        self.output_width = outputs = settings.get("out_features", width)
        self.kernel = _weight(step, "linear.weight", (outputs, width))
        self.bias = _weight(step, "linear.bias", (outputs,)) if settings.get("bias", True) else None
        self.has_residual = settings.get("use_residual", False)
        maps_residual = self.has_residual and outputs != width
        self.residual = _weight(step, "residual.weight", (outputs, width)) if maps_residual else None

    def __call__(self, x: Float[Array, "slots width"]) -> Vectors:
        mapped = jnp.matmul(x, self.kernel[...].T, precision=_EXACT)
        output = _ACTIVATIONS[self.activation](mapped if self.bias is None else mapped + self.bias[...][None])
        if not self.has_residual:
            return output
        return output + (x if self.residual is None else jnp.matmul(x, self.residual[...].T, precision=_EXACT))


class _LayerNorm(nnx.Module):
    def __init__(self, step: Step, width: int) -> None:
        self.output_width = width
        self.scale = _weight(step, "norm.weight", (width,))
        self.bias = _weight(step, "norm.bias", (width,)) if step.settings.get("bias", True) else None
        self.epsilon = step.settings.get("epsilon", 1e-5)

    def __call__(self, x: Vectors) -> Vectors:
        scaled = jax.nn.standardize(x, variance=x.var(1, keepdims=True), epsilon=self.epsilon) * self.scale[...][None]
        return scaled if self.bias is None else scaled + self.bias[...][None]


class _Normalize(nnx.Module):
    def __init__(self, step: Step, width: int) -> None:
        self.output_width = width

    def __call__(self, x: Vectors) -> Vectors:
        return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x**2, axis=1, keepdims=True), 1e-24))


_STEPS = {"Dense": _Dense, "LayerNorm": _LayerNorm, "Normalize": _Normalize}


def _built_steps(recipe: Recipe, width: int) -> tuple[Any, int]:
    """And the width of the last one's output."""
    steps: list[Any] = []
    for step in recipe.steps:
        steps.append(_STEPS[step.kind](step, width))
        width = steps[-1].output_width
    return nnx.List(steps), width


def _weight(step: Step, name: str, shape: tuple[int, ...]) -> Calibrated:
    tensor = step.weights().get(name)
    if tensor is None or tensor.shape != shape:
        raise GlotError(f"the {step.kind} module in {step.place} has no {name} of shape {shape}")
    return Calibrated(jnp.asarray(read_tensor(tensor)))
