"""Writes files whole, and never over one of the user's."""
