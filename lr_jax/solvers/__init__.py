"""The solver: one loop and one convergence test, and what prepares and diagnoses a run."""
