"""A classifier that follows a decoder token by token: on given texts, during generation, and in training."""
