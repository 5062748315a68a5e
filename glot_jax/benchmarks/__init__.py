"""The benchmarks that the library knows by name."""
