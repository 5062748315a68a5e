"""Texts → packed rows → states, and the store that keeps the states on disk."""
