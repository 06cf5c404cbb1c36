"""Datasets large enough for a warm start from a subsample, which is unrepresentative of them."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import ElasticNet, LassoLars, LogisticRegression

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax.solvers.design_cache import DesignCache
from lr_jax.solvers.warm_start import find_initial_params

ROW_COUNT, COLUMN_COUNT = 40_000, 20
RARE_ROW_INDICES = [17, 9_001, 20_003, 31_337, 39_998]


def make_dataset(tail_df=np.inf):
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
        if tail_df == np.inf
        else rng.standard_t(tail_df, (ROW_COUNT, COLUMN_COUNT))
    )
    X[:, 1] += 3 * X[:, 0]
    return X, 1.0 * (X @ rng.normal(0, 0.3, COLUMN_COUNT) + rng.logistic(size=ROW_COUNT) > 0.5)


def make_sorted_dataset():
    X, y = make_dataset()
    order = np.lexsort([X[:, 0], y])
    return X[order], y[order]


def make_rare_column_dataset(labels=(1, 1, 1, 0, 0)):
    X, y = make_dataset()
    X[:, 7] = 0
    X[RARE_ROW_INDICES, 7], y[RARE_ROW_INDICES] = 1, labels
    return X, y


def make_heavy_tailed_dataset():
    return make_dataset(tail_df=1.2)


def make_fortran_dataset():
    X, y = make_dataset()
    return np.asfortranarray(X), y


def make_offset_float32_dataset():
    X, y = make_dataset()
    return np.float32(X + 4000), y


def make_rare_event_dataset():
    X, y = make_dataset()
    return X, y * (np.arange(ROW_COUNT) % 500 == 0)


def compute_mean_loss(X, y, coef, intercept):
    return np.logaddexp(0, (1 - 2 * y) * (X @ coef + intercept)).mean()


def fit_reference(X, y):
    """Return (coef, intercept) from scikit-learn's Newton solver, fitted to centered columns."""
    center = np.median(X, axis=0).astype(np.float64)
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X - center, y)
    return model.coef_[0], model.intercept_[0] - center @ model.coef_[0]


DATASET_FACTORIES = [
    make_sorted_dataset,
    make_rare_column_dataset,
    make_heavy_tailed_dataset,
    make_fortran_dataset,
    make_offset_float32_dataset,
    make_rare_event_dataset,
]


@pytest.mark.parametrize("optimizer", [None, lr.LBFGS()], ids=["default", "lbfgs"])
@pytest.mark.parametrize("create_dataset", DATASET_FACTORIES)
def test_logistic_reaches_scikit_learns_minimum(create_dataset, optimizer):
    X, y = create_dataset()
    problem = lr.Problem(X, y)
    assert DesignCache(problem.model).subsamples
    fit, minimum = lr.minimize(problem, optimizer), compute_mean_loss(X, y, *fit_reference(X, y))
    assert compute_mean_loss(X, y, fit.coef, fit.intercept) == pytest.approx(minimum, rel=1e-9)
    assert fit.objective == pytest.approx(minimum, rel=1e-9)


@pytest.mark.parametrize("create_dataset", DATASET_FACTORIES)
def test_least_squares_reaches_lapacks_minimum(create_dataset):
    X, y = create_dataset()
    centered = X - X.mean(axis=0, dtype=np.float64)
    (residual_sum,) = np.linalg.lstsq(centered, y - y.mean())[1]
    fit = lr.minimize(lr.Problem(X, y, "quadratic"))
    assert ((fit.predict(X) - y) ** 2).sum() == pytest.approx(residual_sum, rel=1e-9)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_warning_names_rare_separating_column(storage):
    X, y = make_rare_column_dataset(labels=1)
    with pytest.warns(lr.FitWarning, match="separated by 'x7'"):
        assert lr.minimize(lr.Problem(storage(X), y)).status == "separated"


def test_complete_separation_is_detected():
    X, _ = make_dataset()
    y = X[:, 2] > X[:, 3]
    with pytest.warns(lr.FitWarning, match="completely separated"):
        assert (lr.minimize(lr.Problem(X, y)).classify(X) == y).all()


def test_aliasing_requires_dependence_on_all_rows():
    X, y = make_rare_column_dataset()
    minimum = compute_mean_loss(X, y, *fit_reference(X, y))
    X[:, 7] += X[:, 2]
    assert lr.minimize(lr.Problem(X, y)).objective == pytest.approx(minimum, rel=1e-9)
    X[:, 7] = X[:, 2]
    with pytest.warns(lr.FitWarning, match="Aliased"):
        assert lr.minimize(lr.Problem(X, y)).aliased == ("x7",)


def test_poisson_with_skewed_weights_and_offset_matches_statsmodels():
    X, rng = make_dataset()[0], np.random.default_rng(1)
    offset, weights = rng.normal(size=ROW_COUNT), np.floor(rng.pareto(1.0, ROW_COUNT))
    y = rng.poisson(np.exp(X[:, 2] - 0.5 * X[:, 3] + offset))
    family = sm.families.Poisson()
    expected = sm.GLM(y, sm.add_constant(X), family, offset=offset, freq_weights=weights).fit()
    problem = lr.Problem(X, y, "poisson", weights=weights, offset=offset)
    minimum = problem.value(expected.params[1:], expected.params[0])
    assert lr.minimize(problem).objective == pytest.approx(minimum, rel=1e-9)


def test_softmax_with_a_rare_class_matches_scikit_learn():
    X, y = make_dataset()
    y[::1000] = 2
    expected = LogisticRegression(alpha=1e-4 * ROW_COUNT, solver="newton-cholesky", tol=1e-12).fit(
        X, y
    )
    problem = lr.Problem(X, y, "softmax", l2=1e-4)
    minimum = problem.value(expected.coef_, expected.intercept_)
    assert lr.minimize(problem).objective == pytest.approx(minimum, rel=1e-9)


def test_elastic_net_matches_scikit_learn():
    X, y = make_rare_column_dataset()
    expected = ElasticNet(alpha=0.02, l1_ratio=0.5, tol=1e-13).fit(X, y).coef_
    fit = lr.minimize(lr.Problem(X, y, "quadratic", l1=0.02, l2=0.02))
    assert_allclose(fit.coef, expected, atol=2e-5)
    assert ((fit.coef == 0) == (expected == 0)).all()


@pytest.mark.parametrize("noise_scale", [1e-1, 1e-3, 1e-6])
def test_columns_collinear_in_float32_reach_minimum(noise_scale):
    X, y = make_dataset()
    minimum = compute_mean_loss(X, y, *fit_reference(X, y))
    X[:, 5] = X[:, 4] + noise_scale * X[:, 5]  # the column span is unchanged
    assert lr.minimize(lr.Problem(X, y)).objective == pytest.approx(minimum, rel=1e-9)


@pytest.mark.parametrize("noise_scale", [1, 1e-5])
def test_fit_without_subsample_reaches_minimum_and_detects_separation(noise_scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 150))
    y = 1.0 * (X[:, 0] + rng.logistic(size=len(X)) > 0)
    minimum = compute_mean_loss(X, y, *fit_reference(X, y))
    X[:, 5] = X[:, 4] + noise_scale * X[:, 5]
    problem = lr.Problem(X, y)
    assert not DesignCache(problem.model).subsamples
    fit = lr.minimize(problem)
    assert fit.objective == pytest.approx(minimum, rel=1e-9)

    X[:, 7] = X[:, 6] + y * (np.arange(len(X)) % 10 == 0)
    with pytest.warns(lr.FitWarning, match="separated by 'x6', 'x7'"):
        assert lr.minimize(lr.Problem(X, y)).status == "separated"


def test_separation_below_float32_resolution_is_detected():
    X, y = make_dataset()
    X[:, 7] = X[:, 6] + y * (np.arange(ROW_COUNT) % 10 == 0)
    with pytest.warns(lr.FitWarning, match="separated by 'x6', 'x7'"):
        assert lr.minimize(lr.Problem(X, y)).status == "separated"


@pytest.mark.parametrize("seed", range(6))
def test_difference_of_correlated_columns_is_aliased(seed):
    (X, y), rng = make_dataset(), np.random.default_rng(seed)
    start, duration = rng.integers(10_000, size=ROW_COUNT), rng.integers(400, size=ROW_COUNT)
    X[:, :3] = np.c_[start, start + duration, duration]
    assert lr.minimize(lr.Problem(X, y, "quadratic"), warn=False).aliased == ("x2",)


@pytest.mark.parametrize(("fill", "unit"), [(3.4e38, 1), (0.5, 1e17)])
def test_extreme_values_do_not_affect_accuracy(fill, unit):
    X, y = make_dataset()
    X[RARE_ROW_INDICES, 2] = fill
    design = sm.add_constant(X / abs(X).max(axis=0))
    (residual_sum,) = np.linalg.lstsq(design, y)[1]
    fit = lr.minimize(lr.Problem(X, unit * y, "quadratic"))
    assert fit.objective == pytest.approx(unit**2 * residual_sum / ROW_COUNT, rel=1e-9)


def test_weak_lasso_on_wide_data_matches_lars():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 200)), rng.normal(size=40)
    expected = LassoLars(alpha=1e-5 / 2, max_iter=5000).fit(X, y)
    problem = lr.Problem(X, y, "quadratic", l1=1e-5)
    fit = lr.minimize(problem)
    assert fit.objective <= problem.value(expected.coef_, expected.intercept_) * (1 + 1e-9)
    assert np.count_nonzero(fit.coef) == 39


def make_multiclass_dataset(row_count, imbalance=0):
    """Each class has about exp(imbalance) times the rows of the next."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 60)).cumsum(axis=1) / 5
    z = X[:, ::12] - imbalance * np.arange(5)
    return X, (z + rng.gumbel(size=z.shape)).argmax(axis=1)


@pytest.mark.parametrize(("row_count", "imbalance"), [(1500, 0), (1500, 1.5), (20_000, 0)])
def test_softmax_with_many_correlated_columns_matches_scikit_learn(row_count, imbalance):
    X, y = make_multiclass_dataset(row_count, imbalance)
    expected = LogisticRegression(alpha=1e-3 * row_count, solver="newton-cholesky", tol=1e-10)
    expected.fit(X, y)
    problem = lr.Problem(X, y, "softmax", l2=1e-3)
    fit = lr.minimize(problem)
    minimum = problem.value(expected.coef_, expected.intercept_)
    assert fit.objective == pytest.approx(minimum, rel=1e-9)
    assert fit.passes < 30


@pytest.mark.parametrize("l2", [1e-6, 1e-2, 100])
@enable_float64()
def test_ridge_bounds_the_newton_decrease_of_softmax(l2):
    model = lr.Problem(*make_multiclass_dataset(1500, imbalance=1.5), "softmax", l2=l2).model
    objective = DesignCache(model).precondition(model.penalty, is_iterative=True).objective
    iterate = objective.evaluate(find_initial_params(objective))
    curvature = objective.compute_curvature(iterate, is_dense=False)
    hessian, rng = objective.compute_curvature(iterate).hessian, np.random.default_rng(0)
    intercepts = np.kron(np.eye(5), np.eye(61)[0])
    flattest = np.linalg.eigh(hessian).eigenvectors[:, :5].T
    for gradient in (iterate.gradient, *intercepts, *flattest, *rng.normal(size=(5, 305))):
        centered = objective.center_class_params(gradient)
        decrease = centered @ np.linalg.solve(hessian, centered) / 2
        assert decrease <= objective.bound_newton_decrease(curvature, centered) < np.inf


@pytest.mark.parametrize("seed", range(4))
@enable_float64()
def test_ridge_bounds_the_newton_decrease_of_a_scalar_loss(seed):
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(30, 40)) ** 3 + rng.normal(size=(30, 1))
    model = lr.Problem(X, rng.random(30) < 0.3, l2=10 ** rng.uniform(-5, 2, 40)).model
    objective = model.create_objective()
    curvature = objective.compute_curvature(objective.evaluate(rng.normal(0, 0.01, 41)))
    for gradient in (*np.eye(41), *np.linalg.eigh(curvature.hessian).eigenvectors.T):
        decrease = gradient @ np.linalg.solve(curvature.hessian, gradient) / 2
        assert decrease <= objective.bound_newton_decrease(curvature, gradient) < np.inf


@pytest.mark.parametrize(("optimizer", "seed"), [(None, 9), (lr.LBFGS(), 11)])
def test_ill_conditioned_softmax_converges_to_the_optimum(optimizer, seed):
    """Conjugate gradients level off here long before they find the remaining decrease."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 40)) + 3 * rng.normal(size=(200, 1))
    y = (X @ rng.normal(size=(40, 7)) + rng.gumbel(size=(200, 7))).argmax(axis=1)
    y[:7], X[0, 0] = range(7), 1e5
    X *= 10 ** rng.uniform(-2, 2, 40)
    problem = lr.Problem(X, y, "softmax", l2=0.05, weights=rng.lognormal(0, 2, 200))
    minimum = lr.minimize(problem, lr.Newton()).objective
    assert lr.minimize(problem, optimizer).objective == pytest.approx(minimum, rel=2e-9)


def test_max_curvature_decay_bounds_the_curvature_of_softmax_along_a_step():
    loss, rng = lr.losses.SoftmaxLoss(5), np.random.default_rng(0)
    z, step = 5 * rng.normal(size=(5, 2000)), rng.choice([-0.1, 0.1], (5, 2000))
    before, after = (
        (p * (step - (p * step).sum(axis=0)) ** 2).sum(axis=0)
        for p in (softmax(z, axis=0), softmax(z + step, axis=0))
    )
    assert (before - after <= 0.1 * loss.max_curvature_decay * before + 1e-30).all()
