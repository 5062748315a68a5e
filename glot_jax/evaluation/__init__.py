"""Scores models on rows that nothing was chosen on: `evaluate` and `compare`, their tables and their pages."""
