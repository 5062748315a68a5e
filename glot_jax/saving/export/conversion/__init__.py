"""Converts a JAX function, with free dimensions, to ONNX. It knows nothing of models."""
