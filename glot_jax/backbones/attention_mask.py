"""Which keys a query may see in packed rows, and with what bias, as a description that a kernel can be told."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import Visible, visible_keys

# Neither a text nor the rows' own padding, which is −1.
_ADDED_SEGMENT = -2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AttentionMask:
    """A query sees the keys of its own segment. It always sees itself, so no softmax is empty.

    Attributes:
        segments: Each token's text. Padding is one more segment.
        causal: Whether later keys are hidden.
        window: A query sees keys that are fewer than this many tokens away; None for all.
        bias: Is added to the logits, by a key's place after its query. The middle column is for the query's own place,
            and the outermost serve all keys beyond them.
    """

    segments: Int[ArrayLike, "rows length"]
    causal: bool = field(metadata={"static": True})
    window: int | None = field(default=None, metadata={"static": True})
    bias: Float[Array, "heads offsets"] | None = None

    @property
    def effective_window(self) -> int | None:
        """The window, if it hides anything in rows of this length."""
        if self.window is None:
            return None
        return self.window if self.window < jnp.shape(self.segments)[1] else None

    def visible(self, queries: Int[Array, " queries"], keys: Int[Array, " keys"]) -> Visible:
        """Between these places of each row."""
        segments = jnp.asarray(self.segments)
        same_text = segments[:, queries, None] == segments[:, None, keys]
        if not self.causal and self.window is None:
            return same_text
        distances = queries[None, :, None] - keys[None, None, :]
        return same_text & visible_keys(distances if self.causal else jnp.abs(distances), self.window)

    def logit_bias(
        self, queries: Int[Array, " queries"], keys: Int[Array, " keys"]
    ) -> Float[Array, "heads queries keys"] | None:
        if self.bias is None:
            return None
        reach = self.bias.shape[1] // 2
        return self.bias[:, reach + jnp.clip(keys[None, :] - queries[:, None], -reach, reach)]

    def padded(self, multiple: int) -> "AttentionMask":
        """For rows lengthened to a multiple of this, by tokens that no other token sees."""
        segments = pad_to_multiple(jnp.asarray(self.segments, jnp.int32), 1, multiple, _ADDED_SEGMENT)
        return replace(self, segments=segments, window=self.effective_window)


def pad_to_multiple(x: Array, axis: int, multiple: int, fill: int = 0) -> Array:
    missing = -x.shape[axis] % multiple
    if not missing:
        return x
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, missing)
    return jnp.pad(x, widths, constant_values=fill)
