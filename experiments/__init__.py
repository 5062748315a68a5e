"""Scripts that produce the figures in docs/. Run them from the repository's root, as `python -m experiments.NAME`."""
