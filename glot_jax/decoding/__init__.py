"""Scoring and generation on token ids. Neither knows which attention strategy runs."""
