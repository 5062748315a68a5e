"""The pages and plots of docs/results, made from its JSON."""
