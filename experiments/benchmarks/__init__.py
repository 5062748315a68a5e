"""One module for each benchmark. They time the library's inner parts, so they import those directly."""
