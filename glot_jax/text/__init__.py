"""Text in and answers out, without JAX. The estimators and the runtime both stand on it."""
