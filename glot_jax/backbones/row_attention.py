"""The one door to attention within packed rows, where a token sees its own text only."""

from glot_jax.backbones.attention import Attended, ExtraKey, Keys, Queries, Values
from glot_jax.backbones.attention_forms import KERNELS, attention_form, chosen_form, is_interpreted
from glot_jax.backbones.attention_mask import AttentionMask
from glot_jax.backbones.fused_attention import attend_fused
from glot_jax.backbones.plain_attention import attend_by_blocks, attend_plainly

__all__ = ["AttentionMask", "attend_in_rows", "attention_form", "chosen_form"]


def attend_in_rows(
    query: Queries,
    keys: Keys,
    values: Values,
    mask: AttentionMask,
    extra: ExtraKey | None = None,
    cap: float | None = None,
) -> Attended:
    """softmax(q·k) v over the visible keys, in the form that `chosen_form` names. Every form has a gradient.

    Args:
        query: Already scaled. `heads / groups` neighbouring heads read each group of keys.
        keys: Only stream 0, the tokens' own, is read.
        values: Likewise.
        mask: Which keys each query sees.
        extra: One more key for each position, always visible.
        cap: Logits become cap · tanh(logit / cap), before the extra key's offset.

    Returns:
        What each query gathered, in the values' dtype.
    """
    form = chosen_form(query, mask, cap, values)
    if form in KERNELS:
        return attend_fused(query, keys, values, mask, extra, cap, KERNELS[form], is_interpreted())
    attend = attend_by_blocks if form == "blockwise" else attend_plainly
    return attend(query, keys, values, mask, extra, cap)
