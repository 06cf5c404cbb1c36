import numpy as np
import pytest
from scipy import sparse

import lr_jax as lr


@pytest.mark.parametrize(
    ("convert_storage", "arguments"),
    [(np.array, {}), (np.array, {"l1": 0.03}), (sparse.csr_array, {"l2": 0.1})],
)
def test_each_resample_equals_the_fit_to_its_rows(data, convert_storage, arguments):
    X, y = data
    result = lr.bootstrap(lr.Problem(convert_storage(X), y, **arguments), 53, seed=3)
    assert result.coef.shape == (53, 3) and result.converged.all()
    for k in (0, 1, 49, 50, 52):
        row_indices = np.repeat(np.arange(60), result.weights(k).astype(int))
        expected = lr.minimize(lr.Problem(X[row_indices], y[row_indices], **arguments))
        assert len(row_indices) == 60
        np.testing.assert_allclose(result.coef[k], expected.coef, atol=1e-8)
        np.testing.assert_array_equal(result.coef[k] == 0, expected.coef == 0)
        np.testing.assert_allclose(result.intercept[k], expected.intercept, atol=1e-7)


def test_weights_are_frequencies_and_intervals_match_the_sandwich_estimate(data):
    X, y = data
    result = lr.bootstrap(lr.Problem(X, y, weights=np.full(60, 100)), 1000)
    design, p = np.column_stack([np.ones(60), X]), result.fit.predict(X)
    residuals = design * (y - p)[:, None]
    inverse_hessian = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    stderr = np.sqrt(np.diag(inverse_hessian @ residuals.T @ residuals @ inverse_hessian) / 100)
    widths = np.append(np.ptp(result.intercept_interval()), np.ptp(result.interval(), axis=0))
    np.testing.assert_allclose(widths, 2 * 1.96 * stderr, rtol=0.1)


def test_seed_determines_resamples_regardless_of_their_count(data):
    problem = lr.Problem(*data)
    first = lr.bootstrap(problem, 5, seed=1).coef
    np.testing.assert_array_equal(first, lr.bootstrap(problem, 70, seed=1).coef[:5])
    assert (first != lr.bootstrap(problem, 5, seed=2).coef).all()


def test_separated_and_aliased_resamples_are_counted(data):
    X, y = data[0].copy(), data[1]
    pair = [y.argmin(), y.argmax()]
    X[:, 2] = np.isin(np.arange(60), pair)  # an indicator of one row of each class
    with pytest.warns(lr.FitWarning, match="Of 40 resamples.*separated"):
        result = lr.bootstrap(lr.Problem(X, y), 40)
    draw_counts = [np.count_nonzero(result.weights(k)[pair]) for k in range(40)]
    assert list(result.status) == [("aliased", "separated", "converged")[n] for n in draw_counts]
    np.testing.assert_array_equal(np.isnan(result.coef).all(axis=1), ~result.converged)
    assert np.isfinite(result.interval()[:, :2]).all()
    assert result.interval()[:, 2].tolist() == [-np.inf, np.inf]
    assert f"{draw_counts.count(1)} separated" in repr(result)


def test_a_completely_separated_resample_counts_as_infinite():
    x = np.linspace(-2, 2, 40)
    y = (x > 0) ^ np.isin(np.arange(40), [12])
    with pytest.warns(lr.FitWarning, match="counts as infinite"):
        result = lr.bootstrap(lr.Problem(x, y), 60)
    assert 0.2 < np.mean(result.status == "separated") < 0.5
    draws = np.sort(np.where(result.converged, result.coef[:, 0], 1e300))
    assert result.interval()[:, 0].tolist() == [pytest.approx(np.quantile(draws, 0.025)), np.inf]
    np.testing.assert_allclose(result.interval(0.1)[:, 0], np.quantile(draws, [0.45, 0.55]))


def test_a_resample_of_one_class_is_separated_despite_a_penalty(data):
    with pytest.warns(lr.FitWarning, match="separated"):
        result = lr.bootstrap(lr.Problem(data[0], np.arange(60) == 0, l2=1), 20)
    assert list(result.converged) == [result.weights(k)[0] > 0 for k in range(20)]


def test_softmax_has_a_row_for_each_class(data):
    problem = lr.Problem(data[0], np.arange(60) % 3, "softmax", l2=0.1)
    result = lr.bootstrap(problem, 3)
    expected = lr.minimize(problem.replace(weights=result.weights(2)))
    np.testing.assert_allclose(result.coef[2], expected.coef, atol=1e-8)
    assert result.interval().shape == (2, 3, 3) and "2: Intercept" in repr(result)


def test_invalid_arguments_are_rejected(data):
    X, y = data
    with pytest.raises(ValueError, match="resamples must be"):
        lr.bootstrap(lr.Problem(X, y), 0)
    with pytest.raises(ValueError, match="no optimum.*separated"):
        lr.bootstrap(lr.Problem(X, X[:, 0] > 0))
    with pytest.raises(ValueError, match="weights count rows"):
        lr.bootstrap(lr.Problem(X, y, weights=np.full(60, 1 / 60)))
    with pytest.raises(ValueError, match="level"):
        lr.bootstrap(lr.Problem(X, y), 2).interval(95)
