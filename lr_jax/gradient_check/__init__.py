"""Autodiff against analytic gradients, finite differences and a user's own gradient."""
