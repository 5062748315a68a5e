"""A Hugging Face checkpoint as a frozen Flax NNX model."""
