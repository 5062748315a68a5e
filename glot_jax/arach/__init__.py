"""ARACH's hub stream, its one-stream control, and the analysis of where attention goes."""

from glot_jax.arach.two_streams import two_stream_attention, two_stream_mask

__all__ = ["two_stream_attention", "two_stream_mask"]
