"""`python -m lr_jax` is the `lr-jax` command."""

from lr_jax.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
