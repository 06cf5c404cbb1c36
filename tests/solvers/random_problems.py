"""Seeded random problems, and an oracle for their status that shares no code with the package.

Each problem is drawn in standard units, where the oracle solves it. The package receives the same
problem with its columns rescaled and shifted. For a long run:

    python -m tests.solvers.random_problems 0 20000
"""

import sys
import warnings
from collections import Counter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize, sparse
from scipy.special import expit, logsumexp, softmax

import lr_jax as lr


class Family(NamedTuple):
    loss: Any
    evaluate: Any  # (z, y) -> values and slopes, in NumPy
    target: str
    is_convex: bool = True


def evaluate_logistic(z, y):
    sign = 1 - 2 * y
    return np.logaddexp(0, sign * z), sign * expit(sign * z)


def evaluate_softmax(z, y):
    is_own = y[:, None] == np.arange(z.shape[1])
    return logsumexp(z - z[is_own][:, None], axis=1), softmax(z, axis=1) - is_own


def evaluate_huber(z, y):
    slope = np.clip(z - y, -1, 1)
    return slope * (z - y - slope / 2), slope


FAMILIES = {
    "quadratic": Family("quadratic", lambda z, y: ((z - y) ** 2, 2 * (z - y)), "real"),
    "logistic": Family("logistic", evaluate_logistic, "binary"),
    "poisson": Family("poisson", lambda z, y: (np.exp(z) - y * z, np.exp(z) - y), "count"),
    "softmax": Family("softmax", evaluate_softmax, "class"),
    "shifted logistic": Family(
        lambda z, y: jnp.logaddexp(0, (1 - 2 * y) * z) + 1e6, evaluate_logistic, "binary"
    ),
    "huber": Family(optax.huber_loss, evaluate_huber, "real"),
    "power": Family(
        lambda z, y: abs(z - y) ** 1.5,
        lambda z, y: (abs(z - y) ** 1.5, 1.5 * np.sign(z - y) * abs(z - y) ** 0.5),
        "real",
    ),
    "squared_sigmoid": Family(
        "squared_sigmoid",
        lambda z, y: ((expit(z) - y) ** 2, 2 * evaluate_logistic(z, y)[1] * expit(z) * expit(-z)),
        "binary",
        is_convex=False,
    ),
    "cauchy": Family(
        lambda z, y: jnp.log1p((z - y) ** 2),
        lambda z, y: (np.log1p((z - y) ** 2), 2 * (z - y) / (1 + (z - y) ** 2)),
        "real",
        is_convex=False,
    ),
}
OPTIMIZERS = {
    "default": None,
    "newton": lr.Newton(),
    "lbfgs": lr.LBFGS(),
    "descent": lr.GradientDescent(),
    "adam": optax.adam(0.05),
}
STORAGES = (
    np.array,
    np.asfortranarray,
    sparse.csr_array,
    lambda X: dict(zip("abcdefgh", X.T, strict=False)),
)


class Case(NamedTuple):
    family: str
    optimizer: str
    design: np.ndarray  # in standard units, with the intercept's column first
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    l2: float
    l1: float
    problem: lr.Problem
    to_standard: Any  # a Fit -> its parameters in standard units


def draw_case(seed):
    rng = np.random.default_rng(seed)
    family = rng.choice(list(FAMILIES))
    optimizer = rng.choice(list(OPTIMIZERS), p=[0.66, 0.16, 0.16, 0.01, 0.01])
    is_first_order, target = optimizer in ("descent", "adam"), FAMILIES[family].target
    # First-order loops compile for each shape, so they get only one.
    row_count = 60 if is_first_order else int(rng.choice([10, 25, 60, 300]))
    column_count = 2 if is_first_order else int(rng.integers(1, 7))
    X = rng.normal(size=(row_count, column_count))
    is_flag = rng.random(column_count) < 0.3
    X[:, is_flag] = X[:, is_flag] > rng.uniform(0, 1.5)
    z = X @ rng.normal(size=column_count) * rng.choice([0.3, 1, 3]) + rng.normal()
    if target == "real":
        y = z + rng.standard_t(3, row_count) * rng.choice([0.01, 1])
    elif target == "count":
        y = rng.poisson(np.exp(z.clip(max=8))).astype(float)
    else:
        y = (
            np.digitize(z + rng.logistic(size=row_count), [-1, 1] if target == "class" else [0])
            * 1.0
        )
    if target != "real":
        y[:3] = 0, 1, 2 * (target == "class")  # so that no class is absent
    if rng.random() < 0.2:  # an outlier
        X[rng.integers(row_count), 0] = rng.choice([-1, 1]) * 10 ** rng.uniform(1, 7)
    weights, offset = np.ones(row_count), np.zeros(row_count)
    if rng.random() < 0.4:
        weights[3:] = (
            rng.integers(0, 4, row_count - 3)
            if rng.random() < 0.5
            else rng.lognormal(0, 2, row_count - 3)
        )
    if rng.random() < 0.3 and target != "class":
        offset = rng.normal(rng.normal(0, 2), 1, row_count)
    l2, l1 = 10 ** rng.uniform(-5, 0, 2) * (rng.random(2) < 0.25) * [1, optimizer != "adam"]
    # Powers of two and a coarse grid make the change of units exact.
    X, y = np.round(X * 2**16) / 2**16, np.round(y * 2**16) / 2**16
    units = 2.0 ** (rng.integers(-30, 30, column_count) * (rng.random() < 0.6))
    origins = np.round(rng.choice([0, 0, 10, 1e5]) * rng.normal(size=column_count))
    y_origin = rng.choice([0, 0, 100, 1e6]) * (target == "real")
    # Repeated rows have the same optimum, and take the package's path for large data.
    repeat_count = 1 + 600_000 // X.size * (rng.random() < 0.01 and not is_first_order)
    rows = np.tile(np.arange(row_count), repeat_count)
    problem = lr.Problem(
        STORAGES[rng.integers(2 if is_first_order else 4)]((X[rows] + origins) * units),
        y[rows] + y_origin,
        FAMILIES[family].loss,
        weights=weights[rows] * rng.choice([1, 1e-6, 1e3]),
        offset=None if target == "class" else offset[rows],
        l2=l2 * units**2,
        l1=l1 * units,
    )

    def to_standard(fit):
        coef = np.atleast_2d(fit.coef) * units
        return np.column_stack([fit.intercept - y_origin + coef @ origins, coef])

    design = np.column_stack([np.ones(row_count), X])
    return Case(family, optimizer, design, y, weights, offset, l2, l1, problem, to_standard)


def is_separable(case):
    """Decide by a linear program over the directions that no penalty restrains."""
    target, is_used = FAMILIES[case.family].target, case.weights > 0
    if target == "real" or case.l1 or case.l2:
        return False
    design, y = case.design[is_used], case.y[is_used]
    design = design / abs(design).max(axis=1, keepdims=True)
    margins, fixed = design * (2 * y - 1)[:, None], design[:0]
    if target == "count":
        margins, fixed = -design[y == 0], design[y > 0]
    elif target == "class":
        signs = np.eye(3)[y.astype(int), None] - np.eye(3)
        margins = np.einsum("nck,np->nckp", signs, design).reshape(3 * len(y), -1)
        fixed = margins[:0]
    # One column may separate exactly, yet too weakly for the program after an outlier's scaling.
    is_one_sided = (margins > 0).any(axis=0) != (margins < 0).any(axis=0)
    if (is_one_sided & ~fixed.any(axis=0)).any():
        return True
    # A margin of at most 1 each, so the total counts the rows that can be separated.
    count, size = margins.shape
    for limit in (1e5, 1e3):  # the solver sometimes fails numerically with the larger limit
        result = optimize.linprog(
            np.append(np.zeros(size), -np.ones(count)),
            np.hstack([-margins, np.eye(count)]),
            np.zeros(count),
            np.hstack([fixed, np.zeros((len(fixed), count))]),
            np.zeros(len(fixed)),
            [(-limit, limit)] * size + [(0, 1)] * count,
        )
        if result.success:
            return result.fun < -0.5
    return None


def find_improvement(case, params):
    """Return how much SciPy can lower the objective from `params`, relative to the mean loss.

    With an outlier it also rescales the columns, and starts from 0. Positive and negative parts
    make the l1 term smooth.
    """
    family, is_used = FAMILIES[case.family], case.weights > 0
    design, y, offset = case.design[is_used], case.y[is_used], case.offset[is_used]
    shares = case.weights[is_used] / case.weights.sum()
    is_penalized = np.arange(params.shape[1]) > 0

    def evaluate_objective(params):
        z = design @ params.T + offset[:, None]
        values, slopes = family.evaluate(z if family.target == "class" else z[:, 0], y)
        coef = params * is_penalized
        value = shares @ values + case.l2 / 2 * (coef**2).sum() + case.l1 * abs(coef).sum()
        return value, np.atleast_2d(slopes.T * shares) @ design + case.l2 * coef

    def evaluate_parts(parts, scale):
        positive, negative = parts.reshape(2, *params.shape) * scale
        value, gradient = evaluate_objective(positive - negative)
        overlap = 2 * case.l1 * (np.minimum(positive, negative) * is_penalized).sum()
        l1 = case.l1 * is_penalized
        return value + overlap, (np.array([l1 + gradient, l1 - gradient]) * scale).ravel()

    value = best = evaluate_objective(params)[0]
    if not family.is_convex:  # only a nearby point counts against a local minimum
        gradient = evaluate_objective(params)[1] + case.l1 * np.sign(params) * is_penalized
        gradient *= (params != 0) | (abs(gradient) > case.l1 * is_penalized)
        size = 1 / np.maximum(abs(design).max(axis=0), 1e-300)
        axes = np.eye(params.size).reshape(-1, *params.shape) * size
        directions = [*axes, *-axes, -gradient * size**2 / (abs(gradient * size).max() or 1)]
        best = min(evaluate_objective(params + t * d)[0] for d in directions for t in (1e-2, 1e-4))
    else:
        outlier_scale = 1 / np.maximum(abs(design).max(axis=0), 1)
        starts = [(params, 1), (params, outlier_scale), (0 * params, 1)]
        for start, scale in starts[: 3 if outlier_scale.min() < 0.1 else 1]:
            parts = (np.array([start, -start]).clip(0) / scale).ravel()
            result = optimize.minimize(
                evaluate_parts, parts, (scale,), "L-BFGS-B", True,
                bounds=optimize.Bounds(0), options={"ftol": 1e-13, "gtol": 0, "maxiter": 40},
            )  # fmt: skip
            best = np.fmin(best, result.fun)
    return (value - best) / max(abs(value), 1e-4)


def classify_case(seed):
    """Return "right", "short" of an optimum that exists, or the kind of fault."""
    case = draw_case(seed)
    options = (
        {"precondition": True, "max_iter": 2000} if case.optimizer in ("descent", "adam") else {}
    )
    fit = lr.minimize(case.problem, OPTIMIZERS[case.optimizer], warn=False, **options)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if (separable := is_separable(case)) is None:
            return "oracle failed"
        if fit.status == "separated":
            return "right" if separable else "false separated"
        if not fit.converged:
            is_convex = FAMILIES[case.family].is_convex
            return (
                "separation missed" if separable else "short" if is_convex else "short, not convex"
            )
        is_optimum = not separable and find_improvement(case, case.to_standard(fit)) < 1e-7
        return "right" if is_optimum else "false converged"


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcome = classify_case(seed)
        except Exception as error:
            outcome = f"exception {type(error).__name__}"
        case = None if outcome == "right" else draw_case(seed)
        counts[f"{outcome} ({case.optimizer})" if case else outcome] += 1
        if case:
            print(seed, outcome, case.family, case.optimizer, flush=True)
    print(dict(counts))
