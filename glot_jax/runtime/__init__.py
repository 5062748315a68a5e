"""Answers from an exported folder, without JAX. The estimators share its code for text in and answers out."""

from glot_jax.runtime.model import ExportedModel, load

__all__ = ["ExportedModel", "load"]
