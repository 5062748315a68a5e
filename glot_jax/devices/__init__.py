"""Spreads work over a host's devices, and over hosts. With one device, all of it does nothing."""
