"""Objectives, the one training loop, and metrics."""
