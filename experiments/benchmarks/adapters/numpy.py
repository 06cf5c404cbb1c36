"""Handwritten NumPy loops, and a read of the data with no arithmetic."""

import numpy as np
from scipy.special import expit
lazy import pyarrow.parquet as pq

VERSION = np.__version__


def run_fixed_steps(data):
    design, y = np.column_stack([data.X, np.ones(len(data.y))]), data.y
    params, rate = np.zeros(design.shape[1]), data.step / len(y)
    for _ in range(data.step_count):
        params -= rate * ((expit(design @ params) - y) @ design)
    return params[:-1], params[-1]


def read_parquet(data):
    for path in data.parquet_paths:
        pq.read_table(path)
