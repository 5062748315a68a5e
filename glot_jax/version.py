"""The release. It has a module of its own, so that others can import it without a circle."""

__version__ = "0.4.0"
