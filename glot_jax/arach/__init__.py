"""Plug-ins that change a decoder's attention: ARACH's hub stream, its one-stream control, and the way to your own."""

from glot_jax.arach import built_in as _built_in  # noqa: F401 (registers their names)
from glot_jax.arach.built_in import two_stream_attention, two_stream_mask
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.attention import AttentionStrategy, ExtraKey

__all__ = ["AttentionStrategy", "ExtraKey", "Plugin", "two_stream_attention", "two_stream_mask"]
