"""The files that only the commands read or write: lists of classes, piles, and sheets of answers."""
