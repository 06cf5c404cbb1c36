import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse
from scipy.special import expit

import lr_jax as lr
from lr_jax import config
from lr_jax.data.dense import DesignMatrix
from lr_jax.data.stacked import SharedMatrix
from lr_jax.losses.registry import resolve_loss
from lr_jax.solvers.second_order import Solver
from lr_jax.solvers.working_set import WorkingSet


def draw_data(row_count, column_count, loss):
    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count, column_count))
    X[:, 1:] += 0.7 * X[:, :-1]
    z = X[:, :5] @ [0.6, -0.5, 0.4, 0.3, -0.3]
    if loss == "poisson":
        return X, rng.poisson(np.exp(z))
    z += rng.logistic(size=row_count)
    return X, 1.0 * (z > 0) if loss == "logistic" else z


@pytest.mark.parametrize(
    ("shape", "loss", "penalty", "convert_storage"),
    [
        ((1500, 60), "logistic", "l2", np.asarray),  # a shared Gram matrix
        ((1500, 60), optax.huber_loss, "l1", np.asarray),
        ((20_000, 30), "poisson", "l1", np.asarray),  # blocks, and a subsample's Hessian
        ((20_000, 30), "logistic", "l2", sparse.csr_array),
        ((200, 1200), "logistic", "l1", np.asarray),  # a working set
        ((200, 1200), "quadratic", "l1", sparse.csr_array),
    ],
)
def test_batched_strengths_equal_single_fits(shape, loss, penalty, convert_storage, monkeypatch):
    X, y = draw_data(*shape, loss)
    weights, offset = np.arange(len(y)) % 3, np.linspace(-0.5, 0.5, len(y))
    problem = lr.Problem(convert_storage(X), y, loss, weights=weights, offset=offset)
    strengths, single_fit_calls = np.geomspace(0.3, 0.02, 8), []
    solver_type = WorkingSet if shape[0] < shape[1] else Solver
    solve = solver_type.solve

    def record_call(*args, **kwargs):
        single_fit_calls.append(args)
        return solve(*args, **kwargs)

    monkeypatch.setattr(solver_type, "solve", record_call)
    path = lr.path(problem, **{penalty: strengths})
    assert len(single_fit_calls) == 1
    for index in (1, 4, 7):
        expected = lr.minimize(problem.replace(**{penalty: strengths[index]}), tol=1e-13)
        assert path.status[index] == expected.status == "converged"
        np.testing.assert_allclose(path.objective[index], expected.objective, rtol=1e-9)
        np.testing.assert_allclose(path.coef[index], expected.coef, atol=2e-5)
        np.testing.assert_array_equal(path.coef[index] == 0, expected.coef == 0)


@pytest.mark.parametrize("candidate_ratio", [config.MIN_BATCH_CANDIDATE_RATIO, np.inf])
def test_restricted_batches_equal_single_fits(candidate_ratio, monkeypatch):
    """Without candidates, some members violate the KKT conditions of the omitted columns."""
    monkeypatch.setattr(config, "MIN_BATCH_CANDIDATE_RATIO", candidate_ratio)
    X, y = draw_data(2000, 100, "poisson")
    problem, strengths = lr.Problem(X, y > 1), np.geomspace(0.2, 0.008, 12)
    with monkeypatch.context() as patch:
        patch.delattr(Solver, "solve")
        path = lr.path(problem, l1=strengths)
    for index in (0, 5, 7, 9, 11):
        expected = lr.minimize(problem.replace(l1=strengths[index]), tol=1e-13)
        np.testing.assert_allclose(path.objective[index], expected.objective, rtol=1e-9)
        np.testing.assert_allclose(path.coef[index], expected.coef, atol=2e-5)
        np.testing.assert_array_equal(path.coef[index] == 0, expected.coef == 0)


@pytest.mark.parametrize("variant", ["no intercept", "float32", "far", "duplicates", "factors"])
def test_wide_path_satisfies_kkt_conditions(variant):
    X, y = draw_data(60, 300, "logistic")
    has_intercept, factors = variant != "no intercept", np.ones(300)
    X = {"float32": X.astype(np.float32), "far": X + 1e6}.get(variant, X)
    if variant == "duplicates":
        X[:, 150:] = X[:, :150]
    if variant == "factors":
        factors = np.linspace(0, 2, 300).round(1) + (np.arange(300) > 1) / 2
    # A repeated strength and a gap are beyond extrapolation.
    strengths = np.r_[np.geomspace(0.3, 0.1, 6), 0.1, np.geomspace(0.03, 0.02, 3)]
    path = lr.path(lr.Problem(X, y, intercept=has_intercept), l1=strengths, factors=factors)
    residuals = expit(path.coef @ X.T + path.intercept[:, None]) - y
    gradients = residuals @ (X - has_intercept * X.mean(axis=0)) / len(y)
    limits = np.outer(strengths, factors)
    expected = np.where(path.coef, -np.sign(path.coef) * limits, gradients.clip(-limits, limits))
    assert set(path.status) == {"converged"}
    np.testing.assert_allclose(gradients, expected, atol=1e-6)
    np.testing.assert_allclose(
        residuals.mean(axis=1) if has_intercept else path.intercept, 0, atol=1e-6
    )


@pytest.mark.parametrize("loss", ["negative_binomial", "quantile(0.7)", "ordinal"])
def test_unbatched_losses_work_in_paths_folds_and_resamples(loss):
    X, y = draw_data(150, 5, "poisson")
    y = y.clip(0, 2) if loss == "ordinal" else y * (1 + 3 * (np.arange(150) % 4 == 0))
    problem = lr.Problem(X, y, loss, l2=0.01)
    path, expected = lr.path(problem, l2=[0.1, 0.01]), lr.minimize(problem)
    np.testing.assert_allclose(path.coef[1], expected.coef, atol=1e-4)
    for name, value in expected.auxiliary_params.items():
        np.testing.assert_allclose(path.auxiliary_params[name][1], value, rtol=1e-5)
    assert lr.cross_validate(problem, l2=[1e3, 0.01], folds=2).best_strength == 0.01
    result = lr.bootstrap(problem, 3)
    expected = lr.minimize(problem.replace(weights=result.weights(2)))
    np.testing.assert_allclose(result.coef[2], expected.coef, atol=1e-4)


def test_shared_gram_matrix_is_a_lower_bound_for_every_member():
    rng = np.random.default_rng(0)
    design, weights = DesignMatrix(rng.normal(size=(4, 30))), rng.normal(1, 1, (5, 30))
    excess = design.compute_gram(weights) - SharedMatrix(design, np.min).compute_gram(weights)
    assert np.linalg.eigvalsh(excess).min() > 0


@pytest.mark.parametrize("name", ["logistic", "poisson", "quadratic"])
def test_max_curvature_decay_bounds_the_third_derivative(name):
    loss = resolve_loss(name)
    second = jax.grad(jax.grad(loss.compute_value))
    with jax.enable_x64(True):
        z = jnp.linspace(-20, 20, 81)
        curvatures, slopes = jax.jit(jax.vmap(jax.value_and_grad(second), (0, None)))(z, 1.0)
    assert (np.abs(slopes) <= loss.max_curvature_decay * np.asarray(curvatures) * (1 + 1e-6)).all()


@pytest.mark.parametrize(
    "arguments",
    [{"lower_bounds": 0.0}, {"penalty_fn": lambda coef, _: jnp.sum(jnp.diff(coef) ** 2)}],
    ids=["bounds", "penalty_fn"],
)
def test_constraints_hold_in_paths_resamples_and_groups(arguments):
    X, y = draw_data(150, 5, "logistic")
    problem, groups = lr.Problem(X, y, **arguments), np.arange(150) % 2
    resamples = lr.bootstrap(problem, 2)
    for coef, changes in (
        (lr.path(problem, l1=[0.1, 0.0]).coef[1], {}),
        (lr.path(problem, l2=[0.1, 0.01]).coef[1], {"l2": 0.01}),
        (resamples.coef[1], {"weights": resamples.weights(1)}),
        (lr.minimize_groups(problem, groups).coef[1], {"weights": groups}),
    ):
        np.testing.assert_allclose(coef, lr.minimize(problem.replace(**changes)).coef, atol=1e-7)
