"""Answers from an exported folder, without JAX."""

from glot_jax.runtime.model import ExportedModel, load

__all__ = ["ExportedModel", "load"]
