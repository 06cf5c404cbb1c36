"""Short studies built on the public names of lr_jax. `python -m experiments` runs them."""
