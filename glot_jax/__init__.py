"""Get more out of a frozen language model: run it once, keep its states, train a small head on them."""

import lazy_loader

from glot_jax import forks as _forks  # noqa: F401 (It must be in place before any fork.)

# The exports are listed in __init__.pyi. They are lazy, since JAX takes seconds to import and `glot --help` must not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
