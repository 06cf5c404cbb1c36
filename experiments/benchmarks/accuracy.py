"""Objectives computed independently of every solver, and the check of an answer against them.

A linear model's answer is `(coef, intercept)`, followed by any auxiliary parameter.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import aslinearoperator, cg
from scipy.special import expit, gammaln, log_ndtr, logsumexp, xlogy
lazy import jax
lazy import pyarrow.parquet as pq

lazy from experiments.benchmarks.adapters import sklearn as sklearn_adapter
lazy from experiments.standard_problems import load_mgh_problems, load_nist_problems

BLOCK_ROW_COUNT = 20_000


class AccuracyCriterion(NamedTuple):
    compute_score: Callable[[Any, Any], Any]  # (data, answer) -> objectives or other statistics
    is_minimized: bool = True  # if False, scores must equal the reference instead of the lowest
    max_error: float = 1e-8  # relative
    refine: Callable[[Any, Any], Any] | None = None  # (data, approximate answer) -> exact answer
    get_reference: Callable[[Any], Any] | None = None  # data -> the published score


class AccuracyChecker:
    """Tracks a case's reference score: for an objective, the lowest that any answer has reached."""

    def __init__(self, criterion: AccuracyCriterion | None, data, reference=None):
        self.criterion, self.data = criterion, data
        self.reference, self.needs_reference = np.nan, criterion is not None
        if criterion and criterion.get_reference:
            reference = criterion.get_reference(data)
        if reference is not None:
            self.set_reference(reference)

    def set_reference(self, score):
        score = np.asarray(score, float)
        self.reference = np.fmin(self.reference, score) if self.criterion.is_minimized else score
        self.needs_reference = False

    def refine_reference(self, answer):
        if self.needs_reference and self.criterion.refine:
            self.set_reference(self.compute_score(self.criterion.refine(self.data, answer)))

    def compute_score(self, answer):
        """Return None if there is nothing to check, as for a baseline that only reads the data."""
        if self.criterion is None or answer is None:
            return None
        score = np.asarray(self.criterion.compute_score(self.data, answer), float)
        if self.criterion.is_minimized:
            self.reference = np.fmin(self.reference, score)
        return score

    def compute_error(self, score):
        if score is None:
            return None
        error = np.max(np.abs(score - self.reference) / np.abs(self.reference))
        return float(error) if np.isfinite(error) else math.inf

    def is_sufficient(self, score):
        return score is None or self.compute_error(score) <= self.criterion.max_error

    def summarize(self, score):
        """Return the result's accuracy fields. The error is None without a reference."""
        if self.criterion is None:
            return {}
        if self.needs_reference:
            return {"error": None, "max_error": self.criterion.max_error}
        return {
            "error": self.compute_error(score),
            "max_error": self.criterion.max_error,
            "reference": self.reference.tolist(),
        }


def compute_negative_binomial_loss(z, y, theta):
    log_total = np.logaddexp(z, np.log(theta))
    constant = gammaln(theta) + gammaln(y + 1) - gammaln(y + theta)
    return constant + theta * (log_total - np.log(theta)) + y * (log_total - z)


def compute_ordinal_loss(z, y, thresholds):
    edges = np.r_[-np.inf, thresholds, np.inf]
    return -np.log(expit(edges[y + 1] - z) - expit(edges[y] - z))


LOSSES = {
    "quadratic": lambda z, y: (z - y) ** 2,
    "logistic": lambda z, y: np.logaddexp(0, z) - y * z,
    "softmax": lambda z, y: logsumexp(z, axis=1) - z[np.arange(len(y)), y],
    "probit": lambda z, y: -log_ndtr((2 * y - 1) * z),
    "gamma": lambda z, y: z - np.log(y) + y * np.exp(-z) - 1,
    "tweedie": lambda z, y: 2 * (y * np.exp(-z / 2) + np.exp(z / 2)) - 4 * np.sqrt(y),  # power 1.5
    "quantile": lambda z, y: np.maximum(0.9 * (y - z), 0.1 * (z - y)),
    "negative_binomial": compute_negative_binomial_loss,
    "ordinal": compute_ordinal_loss,
}


def iterate_blocks(data):
    """Yield (X, y) for blocks of rows, from an array, a sparse matrix, a frame or Parquet files."""
    if hasattr(data, "parquet_paths"):
        for path in data.parquet_paths:
            for batch in pq.ParquetFile(path).iter_batches():
                block = np.asarray(batch.to_tensor())
                yield block[:, :-1], block[:, -1]
        return
    if hasattr(data.X, "columns"):
        data.X = sklearn_adapter.encode_dense_dummies(data.X)
    for start in range(0, len(data.y), BLOCK_ROW_COUNT):
        yield data.X[start : start + BLOCK_ROW_COUNT], data.y[start : start + BLOCK_ROW_COUNT]


def compute_objective(data, answer, l1=0.0):
    coef, intercept, *auxiliary_params = (np.asarray(part, float).squeeze() for part in answer)
    totals = [
        (LOSSES[data.loss](X @ coef.T + intercept, y, *auxiliary_params).sum(), len(y))
        for X, y in iterate_blocks(data)
    ]
    loss, row_count = np.sum(totals, axis=0)
    return loss / row_count + data.l2 / 2 * np.sum(coef**2) + l1 * np.abs(coef).sum()


def take_newton_step(data, answer):
    """Take an exact Newton step on the logistic objective, which squares a small error."""
    params = np.append(*answer).astype(float)
    gradient, hessian, row_count = 0, 0, 0
    for X, y in iterate_blocks(data):
        design = np.column_stack([X, np.ones(len(y))])
        probabilities = expit(design @ params)
        gradient += (probabilities - y) @ design
        design *= np.sqrt(probabilities * (1 - probabilities))[:, None]
        hessian += design.T @ design
        row_count += len(y)
    penalty = np.append(np.full(len(params) - 1, data.l2), 0)
    params -= np.linalg.solve(
        hessian / row_count + np.diag(penalty), gradient / row_count + penalty * params
    )
    return params[:-1], params[-1]


def refine_lasso_path(data, path):
    """Take a Newton step for each strength, in the nonzero and the KKT-violating coefficients."""
    coefs, intercepts = (np.array(part, float) for part in path)
    probabilities = expit(coefs @ data.X.T + intercepts[:, None])
    residuals = (probabilities - data.y) / len(data.y)
    for k, gradient in enumerate(residuals @ data.X):
        signs = np.sign(np.where(coefs[k], coefs[k], -gradient))
        is_free = (coefs[k] != 0) | (abs(gradient) > data.strengths[k])
        design = np.column_stack([data.X[:, is_free], np.ones(len(data.y))])
        design *= np.sqrt(probabilities[k] * (1 - probabilities[k]) / len(data.y))[:, None]
        slopes = np.append((gradient + data.strengths[k] * signs)[is_free], residuals[k].sum())
        step = cg(aslinearoperator(design.T) @ aslinearoperator(design), -slopes, rtol=1e-2)[0]
        coefs[k, is_free] += step[:-1]
        intercepts[k] += step[-1]
    return coefs, intercepts


def map_over_datasets(function):
    """Extend `function(data, answer)` to a case with one answer for each of `data.datasets`."""
    return lambda data, answers: [
        function(SimpleNamespace(**dataset), answer)
        for dataset, answer in zip(data.datasets, answers, strict=True)
    ]


def compute_path_objectives(data, path):
    fits = zip(*path, data.strengths, strict=True)
    return [compute_objective(data, (coef, intercept), l1) for coef, intercept, l1 in fits]


def compute_group_objectives(data, answer):
    coef, intercept = map(np.asarray, answer)
    z = np.einsum("ij,ij->i", data.X, coef[data.groups]) + intercept[data.groups]
    return np.bincount(data.groups, LOSSES["logistic"](z, data.y))


def compute_log_losses(data, predictions):
    y, p = data.frame["y"].to_numpy(), np.asarray(predictions)
    return -np.mean(xlogy(y, p) + xlogy(1 - y, 1 - p), axis=1)


def compute_network_error(data, params):
    hidden = np.tanh(data.X @ params["hidden_weights"] + params["hidden_bias"])
    return np.mean((hidden @ params["output_weights"] - data.y) ** 2)


def _get_rss_floor(problem):
    """Lanczos1's certified sum of squares is rounding noise, so errors are relative to a floor."""
    return 1e-12 * problem.y @ problem.y


def compute_nist_scores(data, solutions):
    problems = load_nist_problems(data.reference_directory).values()
    with jax.enable_x64(True):
        return [
            float((problem.compute_residuals(params) ** 2).sum()) + _get_rss_floor(problem)
            for problem, params in zip(problems, solutions, strict=True)
        ]


def get_nist_reference(data):
    problems = load_nist_problems(data.reference_directory).values()
    return [problem.certified_rss + _get_rss_floor(problem) for problem in problems]


def compute_mgh_scores(data, solutions):
    """Return 1 + the relative error against the nearest published minimum.

    A minimum of 0 has no relative error, so it is scaled by 1e-7: `max_error=1e-5` means 1e-12.
    """
    problems = load_mgh_problems(data.reference_directory).values()
    scores = []
    for problem, params in zip(problems, solutions, strict=True):
        with jax.enable_x64(True):
            value = float(problem.objective_fn(params))
        scores.append(1 + min(abs(value - low) / (low or 1e-7) for low in problem.minima))
    return scores


OBJECTIVE = AccuracyCriterion(compute_objective)
LOGISTIC_OBJECTIVE = AccuracyCriterion(compute_objective, refine=take_newton_step)
EQUAL_OBJECTIVE = AccuracyCriterion(compute_objective, is_minimized=False)
EQUAL_VALUES = AccuracyCriterion(lambda _, values: values, is_minimized=False)
DATASET_OBJECTIVES = AccuracyCriterion(
    map_over_datasets(compute_objective), refine=map_over_datasets(take_newton_step)
)
PATH_OBJECTIVES = AccuracyCriterion(compute_path_objectives, refine=refine_lasso_path)
GROUP_OBJECTIVES = AccuracyCriterion(compute_group_objectives)
LOG_LOSSES = AccuracyCriterion(compute_log_losses)
NIST_RSS = AccuracyCriterion(compute_nist_scores, get_reference=get_nist_reference)
# The minima are published to six digits.
MGH_MINIMA = AccuracyCriterion(compute_mgh_scores, False, 1e-5, get_reference=lambda _: 1.0)
# Held-out losses are off by about 1e-5 when the training objectives are off by 1e-8.
HELD_OUT_LOSSES = EQUAL_VALUES._replace(max_error=1e-5)
# The two sides draw different resamples, so they agree only to sampling error.
BOOTSTRAP_STDERR = AccuracyCriterion(lambda _, coef: np.std(coef, axis=0), False, 0.15)
# Adam amplifies rounding differences over thousands of steps.
NETWORK_ERROR = AccuracyCriterion(compute_network_error, False, 1e-3)
