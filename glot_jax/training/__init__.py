"""The one training loop, with its settings, its step, and what it scores after each epoch."""
