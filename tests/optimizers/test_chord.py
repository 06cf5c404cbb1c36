import numpy as np
import pytest

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax.optimizers.chord import BlockCholesky, ChordNewton
from lr_jax.solvers.convergence import compute_newton_step


@pytest.mark.parametrize("block_size", [0, 5, 12])
def test_block_cholesky_solves_for_any_free_set(block_size):
    rng = np.random.default_rng(block_size)
    factor, vector = rng.normal(size=(12, 20)), rng.normal(size=12)
    matrix = factor @ factor.T
    cholesky = BlockCholesky(matrix, block_size)
    for fixed in ([], [7, 11], [5, 6, 7, 8, 9, 10, 11], [2, 9], [], [0]):
        is_free, expected = ~np.isin(np.arange(12), fixed), np.zeros(12)
        reduced = matrix[np.ix_(is_free, is_free)]
        expected[is_free] = np.linalg.solve(reduced, vector[is_free])
        pivots = np.linalg.cholesky(reduced).diagonal() ** 2 / reduced.diagonal()
        actual, pivot = cholesky.solve_free_variables(vector, is_free)
        np.testing.assert_allclose(actual, expected, atol=1e-12)
        assert 0 < pivot <= pivots.min() * (1 + 1e-12)


@pytest.mark.parametrize("block_size", [1, 2])
def test_block_cholesky_reports_an_indefinite_matrix(block_size):
    cholesky = BlockCholesky(np.array([[1.0, 2.0], [2.0, 1.0]]), block_size)
    with np.errstate(invalid="ignore"):
        assert np.isnan(cholesky.solve_free_variables(np.ones(2), np.ones(2, bool))[1])


def test_reused_hessian_never_understates_the_suboptimality():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 8))
    problem = lr.Problem(X, X[:, 0] - X[:, 1] + rng.logistic(size=100) / 2 > 0, l1=0.01)
    start, optimizer = 0.9 * problem.pack_params(lr.minimize(problem)), ChordNewton(3)
    with enable_float64():
        objective = problem.model.create_objective(materialize=True)
        iterate = objective.evaluate(start)
        state = first_state = optimizer.init(objective, iterate)
        for _ in range(3):
            iterate, state = optimizer.step(objective, iterate, state)
            has_step, step = optimizer.get_newton_step(state)
            exact = compute_newton_step(objective, iterate, 0).predicted_decrease
            assert has_step
            assert state.cholesky is first_state.cholesky
            assert state.step.predicted_decrease < exact < step.predicted_decrease
