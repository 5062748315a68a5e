"""From what a user gave to a fitted model and its report, by way of the one search."""
