"""The pile of unlabelled rows, and which of them to label next."""
