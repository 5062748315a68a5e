"""AdaPool: a learned weight for each token, with no graph."""

from dataclasses import dataclass
from typing import ClassVar

from flax import nnx
from jaxtyping import Array, Float

from glot_jax.errors import check_integer
from glot_jax.poolers.base import Sample, Vectors
from glot_jax.poolers.readout import Readout
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.poolers.tokens import Segments, States, TokenPooler, TokenPoolerConfig, check_rows


@dataclass(frozen=True, kw_only=True)
class AdaPoolConfig(TokenPoolerConfig):
    """The settings of the pooler "adapool", which learns a weight for each token.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
        inner_width: Of the layer that scores a token.
        standardise: Standardises each dimension by the training texts. False is the paper's form.
    """

    inner_width: int = 128
    standardise: bool = True

    name: ClassVar[str] = "adapool"

    def __post_init__(self) -> None:
        check_integer("inner_width", self.inner_width, 1)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> "AdaPool":
        return AdaPool(width, self, rngs=rngs)


class AdaPool(TokenPooler):
    """Learns a weight for each of a text's tokens, and sums them.

        z = Σ_i π_i x_i,  π = softmax(v·tanh(x_i W + b))

    Args:
        width: The width of the backbone's states.
        config: Its settings; by default `AdaPoolConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, config: AdaPoolConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config or AdaPoolConfig()
        self.output_width = width
        self.standardiser = Standardiser(width)
        self.readout = Readout([width], self.config.inner_width, rngs=rngs)

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.output_width)
        return self.readout([self.standardiser(states)], segments, slots)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.readout.token_weights([self.standardiser(states)], segments, slots)

    def calibrate(self, sample: Sample) -> None:
        if self.config.standardise:
            self.standardiser.calibrate_on_tokens(sample)
