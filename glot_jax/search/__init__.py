"""The one search: it splits the rows, judges candidates out of fold, and turns the winner into a model."""
