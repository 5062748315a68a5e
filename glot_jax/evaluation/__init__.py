"""Scores models on rows that nothing was chosen on: `compare`, its table and its page."""
