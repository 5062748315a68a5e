"""One module for each benchmark. Those that time the library's inner parts import them directly."""
