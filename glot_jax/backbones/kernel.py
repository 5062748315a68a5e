"""What a fused attention kernel takes, gives and can do."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from jaxtyping import Array, Float

from glot_jax.backbones.attention_mask import AttentionMask

KernelQueries = Float[Array, "rows length heads size"]
KernelKeys = Float[Array, "rows length groups size"]
# The attended values and, if asked for, the natural log of each softmax's denominator.
KernelOutput = tuple[KernelQueries, Float[Array, "rows length heads"] | None]


class KernelCall(Protocol):
    def __call__(
        self,
        query: KernelQueries,
        keys: KernelKeys,
        values: KernelKeys,
        mask: AttentionMask,
        *,
        cap: float | None,
        logsumexp: bool,
        interpret: bool,
    ) -> KernelOutput:
        """On one device, from scaled queries. It has a gradient only without `logsumexp`."""


class Kernel(NamedTuple):
    """One of JAX's kernels, with its limits.

    Attributes:
        module: Where JAX keeps it. It is experimental, so a later JAX may lack it.
        attend: Calls it, with the padding that it needs.
        supports: Whether it can compute a case, given the head size, the mask and the soft cap.
        tile: Rows are padded to a multiple of this.
        fast_precisions: The values of `matmul_precision()` that allow float32 products in one pass of the matrix units.
    """

    module: str
    attend: KernelCall
    supports: Callable[[int, AttentionMask, float | None], bool]
    tile: int
    fast_precisions: tuple[str, ...]
