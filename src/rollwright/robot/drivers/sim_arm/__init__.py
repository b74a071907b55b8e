"""The `sim-arm` driver, and the same arm as a local env."""
