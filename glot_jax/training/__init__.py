"""One loop, one search over candidates, and one way from the winner to the model that answers."""
