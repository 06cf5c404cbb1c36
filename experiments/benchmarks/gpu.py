"""Ridge logistic regression on rows that are already on the accelerator, against JAX loops.

Usage: python -m experiments.benchmarks.gpu [--rows 20000000] [--columns 100] [--seed 0]

Each solver runs in a new process: its first call, compilation included, and then warm calls. A
peer gets the loosest tolerance at which it comes within 1e-8 of the minimum. All use float64.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import lr_jax as lr
from experiments.benchmarks.adapters.jax import MAX_ITER, minimize_with_lbfgs

MAX_RELATIVE_GAP = 1e-8
TOLERANCES = [10 ** (-exponent / 2) for exponent in range(2, 25)]
CHUNK_COUNT = 100
WARM_CALL_COUNT = 5


@partial(jax.jit, static_argnums=(0, 1, 2))
def generate_data(row_count, column_count, columns, seed):
    """Return (X, y). "raw" columns are correlated, off-center and scaled from 0.01 to 1,000."""
    coef_key, rows_key = jax.random.split(jax.random.key(seed))
    coef = 2 * jax.random.normal(coef_key, (column_count,)) / column_count**0.5

    def generate_chunk(key):
        keys, length = jax.random.split(key, 3), row_count // CHUNK_COUNT
        X = jax.random.normal(keys[0], (length, column_count))
        if columns == "raw":
            X = 0.6 * X + 0.8 * jax.random.normal(keys[1], (length, 1))
        y = jax.random.logistic(keys[2], (length,)) < (X * coef).sum(axis=1)
        return (X + 3) * np.geomspace(0.01, 1000, column_count) if columns == "raw" else X, 1.0 * y

    X, y = jax.lax.map(generate_chunk, jax.random.split(rows_key, CHUNK_COUNT))
    return X.reshape(-1, column_count), y.ravel()


def compute_objective(params, X, y):
    z = X @ params[1:] + params[0]
    return (jnp.sum(jnp.logaddexp(0, z) - y * z) + params[1:] @ params[1:] / 2) / len(y)


@jax.jit
def run_newton(X, y, tol):
    """Handwritten derivatives, and full steps until the Newton decrement is below `tol`."""
    ridge = jnp.ones(1 + X.shape[1]).at[0].set(0)

    def take_step(carry):
        params, _, count = carry
        mean = jax.nn.sigmoid(X @ params[1:] + params[0])
        gradient = jnp.append((mean - y).sum(), (mean - y) @ X) + ridge * params
        weights = mean * (1 - mean)
        sums = weights @ X
        hessian = jnp.block([[weights.sum(), sums], [sums[:, None], (X.T * weights) @ X]])
        step = jnp.linalg.solve(hessian + jnp.diag(ridge), gradient)
        return params - step, gradient @ step / len(y), count + 1

    def should_continue(carry):
        return (carry[1] > tol) & (carry[2] < MAX_ITER)

    return jax.lax.while_loop(should_continue, take_step, (0 * ridge, jnp.inf, 0))[::2]


@jax.jit
def run_lbfgs(X, y, tol):
    value_fn = partial(compute_objective, X=X, y=y)
    return minimize_with_lbfgs(value_fn, jnp.zeros(1 + X.shape[1]), tol)


def run_lr_jax(X, y, tol):
    fit = lr.minimize(lr.Problem(X, y, l2=1 / len(y)))
    return np.append(fit.intercept, fit.coef), fit.passes


PEERS = {"Newton loop": run_newton, "optax.lbfgs": run_lbfgs}
SOLVERS = {"lr_jax": run_lr_jax} | PEERS


def search_tolerances(X, y):
    """Return the minimum, and each peer's loosest sufficient tolerance or None."""
    evaluate = jax.jit(compute_objective)
    minimum, tolerances = float(evaluate(run_newton(X, y, 1e-16)[0], X, y)), dict.fromkeys(PEERS)
    for name, solve in PEERS.items():
        for tol in TOLERANCES:
            params, count = solve(X, y, tol)
            if evaluate(params, X, y) <= minimum * (1 + MAX_RELATIVE_GAP):
                tolerances[name] = tol
            if tolerances[name] or count == MAX_ITER:
                break
    return {"minimum": minimum, "tolerances": tolerances, "device": X.device.device_kind}


def time_solver(solve, X, y, tol):
    seconds = []
    for _ in range(1 + WARM_CALL_COUNT):
        start = time.perf_counter()
        params, count = jax.device_get(solve(X, y, tol))
        seconds.append(time.perf_counter() - start)
    return {
        "first": seconds[0],
        "warm": statistics.median(seconds[1:]),
        "count": float(count),
        "objective": float(jax.jit(compute_objective)(params, X, y)),
    }


def run_worker(args):
    jax.config.update("jax_enable_x64", True)
    _ = lr.minimize, lr.Problem  # these imports are lazy, and imports are not timed
    X, y = jax.block_until_ready(generate_data(args.rows, args.columns, *args.data, args.seed))
    if args.worker == "search":
        return search_tolerances(X, y)
    return time_solver(SOLVERS[args.worker], X, y, args.tol)


def call_worker(args, columns, name, tol=0.0):
    options = {"rows": args.rows, "columns": args.columns, "seed": args.seed, "data": columns}
    flags = [f"--{key}={value}" for key, value in (options | {"worker": name, "tol": tol}).items()]
    command = [sys.executable, "-m", __spec__.name, *flags]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report_case(args, columns):
    search = call_worker(args, columns, "search")
    print(f"{args.rows:,} × {args.columns:,}, {columns} columns, on {search['device']}")
    results = {}
    for name, tol in ({"lr_jax": 0.0} | search["tolerances"]).items():
        if tol is None:
            print(f"  {name:12} misses the minimum after {MAX_ITER} iterations")
            continue
        runs = [call_worker(args, columns, name, tol) for _ in range(args.rounds)]
        result = results[name] = {key: statistics.median(r[key] for r in runs) for key in runs[0]}
        gap = result["objective"] / search["minimum"] - 1
        line = f"  {name:12} first {result['first']:6.3f} s, warm {result['warm']:6.3f} s"
        if name in PEERS:
            first, warm = (result[key] / results["lr_jax"][key] for key in ("first", "warm"))
            detail = f"{result['count']:g} iterations, ratios {first:.1f} and {warm:.1f}"
        else:  # validation reads X once, and a pass reads it for X·coef and for Xᵀ·gradient
            detail = f"{1 + 2 * result['count']:g} reads of X"
        print(f"{line}, gap {gap:.0e}{' MISS' * (gap > MAX_RELATIVE_GAP)}, {detail}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1, help="processes for each solver")
    parser.add_argument("--data", action="append", choices=["independent", "raw"])
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--tol", type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(run_worker(args)))
        return
    for columns in args.data or ["independent", "raw"]:
        report_case(args, columns)


if __name__ == "__main__":
    main()
