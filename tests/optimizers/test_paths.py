"""First-order optimizers produce the same iterates as a reference `jax.grad` loop."""

from itertools import cycle, islice

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import lr_jax as lr

ADAM = optax.adam(0.05)
TRANSFORMATIONS = {
    "adam": ADAM,
    "chain": optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.5, momentum=0.8)),
    "schedule": optax.adam(optax.exponential_decay(0.1, 10, 0.5)),
    "injected": optax.inject_hyperparams(optax.adam)(learning_rate=0.05),
}
OPTIMIZER_PAIRS = {"descent": (lr.GradientDescent(step=0.1), optax.sgd(0.1)), "adam": (ADAM, ADAM)}


def run_reference_loop(case, transformation, update_count, batch_size=60):
    """Return the parameters at the start and after each update."""

    @jax.jit
    def update(params, state, X, y):
        batch_fraction = len(y) / batch_size  # keeps row weights equal in a partial batch
        gradient = jax.grad(lambda params: batch_fraction * case.objective(params, X, y))(params)
        updates, state = transformation.update(gradient, state)
        return optax.apply_updates(params, updates), state

    with jax.enable_x64(True):
        trajectory, state = [case.zero_params], transformation.init(case.zero_params)
        for start in islice(cycle(range(0, len(case.y), batch_size)), update_count):
            row_slice = slice(start, start + batch_size)
            params, state = update(trajectory[-1], state, case.X[row_slice], case.y[row_slice])
            trajectory.append(params)
    return [np.array(part) for part in zip(*trajectory, strict=True)]


def assert_matches_trajectory(fit, trajectory):
    coef, intercept = (part[fit.history.iteration] for part in trajectory)
    assert fit.n_iter == len(trajectory[0]) - 1
    assert_allclose(fit.history.coef, coef, atol=1e-11, rtol=0)
    assert_allclose(fit.history.intercept, intercept, atol=1e-11, rtol=0)
    assert_allclose(fit.coef, trajectory[0][-1], atol=1e-11, rtol=0)


def run_fixed_steps(problem, optimizer, update_count, **options):
    return lr.minimize(
        problem, optimizer, max_iter=update_count, tol=0, keep_params=True, **options
    )


def test_descent_matches_reference_loop(case):
    fit = run_fixed_steps(case.problem, lr.GradientDescent(step=0.1), 100)
    assert len(fit.history) == 101
    assert_matches_trajectory(fit, run_reference_loop(case, optax.sgd(0.1), 100))


@pytest.mark.parametrize("transformation", TRANSFORMATIONS.values(), ids=TRANSFORMATIONS)
def test_optax_matches_reference_loop(logistic, transformation):
    assert_matches_trajectory(
        run_fixed_steps(logistic.problem, transformation, 100),
        run_reference_loop(logistic, transformation, 100),
    )


@pytest.mark.parametrize("pair", OPTIMIZER_PAIRS.values(), ids=OPTIMIZER_PAIRS)
@pytest.mark.parametrize(("batch_size", "update_count"), [(1, 130), (16, 203)])
def test_unshuffled_minibatches_match_reference_loop(logistic, pair, batch_size, update_count):
    fit = run_fixed_steps(
        logistic.problem, pair[0], update_count, batch_size=batch_size, shuffle=False
    )
    assert_matches_trajectory(fit, run_reference_loop(logistic, pair[1], update_count, batch_size))


@pytest.mark.parametrize("batch_size", [None, 16])
def test_sparse_storage_matches_reference_loop(logistic, batch_size):
    problem = logistic.problem.replace(X=sparse.csr_array(logistic.X))
    fit = run_fixed_steps(problem, ADAM, 30, batch_size=batch_size, shuffle=False)
    assert_matches_trajectory(fit, run_reference_loop(logistic, ADAM, 30, batch_size or 60))


def test_seed_determines_shuffle(logistic):
    a, b, c = (
        run_fixed_steps(logistic.problem, ADAM, 30, batch_size=16, seed=s).coef for s in (1, 1, 2)
    )
    assert (a == b).all()
    assert (a != c).all()


def test_factor_is_relative_to_lipschitz_constant(quadratic):
    design = np.column_stack([np.ones(60), quadratic.X])
    curvatures = np.linalg.eigvalsh(2 * design.T @ design / 60 + np.diag([0, 0.02, 0.02, 0.02]))
    assert quadratic.problem.lipschitz == pytest.approx(curvatures[-1])
    assert quadratic.problem.condition_number == pytest.approx(curvatures[-1] / curvatures[0])
    fit = run_fixed_steps(quadratic.problem, lr.GradientDescent(factor=1.6), 20)
    assert_matches_trajectory(
        fit, run_reference_loop(quadratic, optax.sgd(1.6 / curvatures[-1]), 20)
    )


def test_long_history_is_downsampled_and_keeps_endpoints(quadratic):
    fit = lr.minimize(quadratic.problem, lr.GradientDescent(step=1e-6), max_iter=300_001, tol=0)
    history = fit.history
    assert 10_000 < len(history) <= 2**16 + 1
    assert (history.iteration[0], history.iteration[-1]) == (0, 300_001)
    assert len(set(np.diff(history.iteration[:-1]))) == 1
    assert (np.diff(history.objective) < 0).all()
    assert history.objective[-1] == fit.objective
    assert history.coef is None
