"""The demo that `python -m mprules_jax` runs: one model for each node, on real data."""
