"""Compares poolers on a user's rows, and reports on that as a table and as a page."""
