"""The estimators that users hold, and saving and loading them."""
