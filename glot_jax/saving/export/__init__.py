"""Estimators → an ONNX folder for the runtime."""
