"""Optimizers: `init` and `step` over explicit state, one method in each module."""
