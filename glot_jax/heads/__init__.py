"""What is trained, and the whole model from token rows to outputs."""
