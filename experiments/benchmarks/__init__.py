"""lr_jax against the fastest peer at equal accuracy: `python -m experiments.benchmarks --help`."""
