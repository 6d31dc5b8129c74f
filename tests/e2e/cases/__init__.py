"""JAX programs as users write them, with XLA's answers, for the tests and the benchmark."""
