"""Rows on a device give the results of rows on the host, and are not copied to it."""

import functools

import jax
import numpy as np
import pytest

import lr_jax as lr
from lr_jax import config
from lr_jax._utils.arrays import is_jax_array
from lr_jax.data.device import DeviceMatrix
from lr_jax.preprocessing import batch

ROW_COUNT = 1001  # no multiple of the block length, so the last block overlaps


@pytest.fixture(autouse=True)
def keep_rows_on_device(monkeypatch):
    """Treat every JAX array as a large one on an accelerator, which takes three blocks."""
    monkeypatch.setattr(batch, "should_stay_on_device", is_jax_array)
    monkeypatch.setattr(config, "DEVICE_BLOCK_ELEMENT_COUNT", 1600)


@pytest.fixture
def forbid_copies(monkeypatch):
    def fail(self):
        raise AssertionError("X was written out")

    monkeypatch.setattr(DeviceMatrix, "to_dense", fail)


def put_on_device(array):
    with jax.enable_x64(True):
        return jax.device_put(array)


@functools.cache
def create_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROW_COUNT, 3)) * [1, 100, 0.01] + [0, 1e6, 0]
    z = (X - X.mean(axis=0)) / X.std(axis=0) @ [1.0, -0.5, 0.0]
    return X, 1.0 * (rng.logistic(size=ROW_COUNT) < z)


def create_problems(X=None, y=None, **options):
    X, y = create_data()[0] if X is None else X, create_data()[1] if y is None else y
    on_device = lr.Problem(put_on_device(X), put_on_device(y), **options)
    assert on_device.data.device_block
    return on_device, lr.Problem(X, y, **options)


def test_views_equal_numpy_indexing():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(50, 4)).astype(np.float32)
    rows, center = np.sort(rng.choice(50, 30)), rng.normal(size=4)
    X = DeviceMatrix.from_array(put_on_device(values)).subtract_center(center)
    X = X.select_rows(rows).take(slice(3, 25)).select_columns([3, 0, 1]).select_columns([2, 0])
    X = X.append_rows([X.select_rows(np.array([1, 4]))])
    expected = (values - center)[rows][3:25][:, [1, 3]]
    expected = np.vstack([expected, expected[[1, 4]]])
    coef, weights = rng.normal(size=2), rng.random(24)
    np.testing.assert_array_equal(X.to_host().values, expected)
    np.testing.assert_array_equal(X.take(np.array([23, 0, 22])).values, expected[[23, 0, 22]])
    np.testing.assert_allclose(X.matvec(coef), expected @ coef, atol=1e-14)
    np.testing.assert_allclose(X.rmatvec(weights), weights @ expected, atol=1e-13)
    np.testing.assert_allclose(X.compute_gram(weights), expected.T * weights @ expected, atol=1e-13)


@pytest.mark.usefixtures("forbid_copies")
def test_fit_predictions_and_inference_agree():
    problem, expected_problem = create_problems()
    fit, expected = lr.minimize(problem), lr.minimize(expected_problem)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-9)
    X = create_data()[0]
    np.testing.assert_allclose(fit.predict(put_on_device(X)), fit.predict(X), rtol=1e-10)
    for covariance in ("model", "HC0"):
        np.testing.assert_allclose(
            lr.infer(problem, fit, covariance).stderr,
            lr.infer(expected_problem, expected, covariance).stderr,
            rtol=1e-7,
        )


@pytest.mark.usefixtures("forbid_copies")
def test_paths_folds_and_resamples_agree():
    problems, strengths = create_problems(), [0.1, 0.01]
    actual, expected = (lr.path(problem, l1=strengths) for problem in problems)
    np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-4)
    order = np.random.default_rng(2).permutation(ROW_COUNT)
    folds = [(order[:500], order[500:1000]), (order[500:1000], order[:500])]
    actual, expected = (lr.cross_validate(p, l2=strengths, folds=folds) for p in problems)
    np.testing.assert_allclose(actual.loss, expected.loss, rtol=1e-5)
    actual, expected = (lr.bootstrap(problem, 3) for problem in problems)
    np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-3)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_values_are_handled_in_a_view(missing):
    X = create_data()[0].copy()
    X[[5, 700], [0, 2]] = np.nan
    problem, expected_problem = create_problems(X, missing=missing)
    fit = lr.minimize(expected_problem)
    assert problem.value(*fit.params) == pytest.approx(fit.objective, rel=1e-11)
    np.testing.assert_allclose(fit.predict(put_on_device(X)), fit.predict(X), rtol=1e-10)


@pytest.mark.parametrize(
    ("index", "value", "cause"),
    [(0, np.inf, "infinite at row 7"), (1, np.nan, "1 in y"), (1, 2.0, "row 7 has 2")],
)
def test_invalid_values_are_located(index, value, cause):
    arrays = [array.copy() for array in create_data()]
    arrays[index][7] = value
    with pytest.raises(ValueError, match=cause):
        lr.Problem(*map(put_on_device, arrays))


def test_narrow_types_are_widened():
    X, y = create_data()
    column = X[:, 0].astype(jax.numpy.bfloat16)
    problem = lr.Problem(put_on_device(column), put_on_device(y > 0))
    expected = lr.Problem(column.astype(np.float64), y > 0)
    assert problem.classes == (False, True)
    assert problem.value([0.3], 0.1) == pytest.approx(expected.value([0.3], 0.1), rel=1e-14)


def test_leverage_correction_of_a_vector_loss_agrees():
    y = create_data()[1] + (np.arange(ROW_COUNT) % 2)
    problems = create_problems(y=y, loss="softmax")
    fit = lr.minimize(problems[1])
    actual, expected = (lr.infer(problem, fit, "HC3").stderr for problem in problems)
    np.testing.assert_allclose(actual, expected, rtol=1e-7)


def test_firth_copies_the_rows_to_the_host():
    actual, expected = map(lr.minimize, create_problems(firth=True))
    np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-7)


def test_inference_on_numpy_rows_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    devices = []

    def record_device(value):
        devices.append(jax.config.jax_default_device)
        return value

    loss = lr.Loss(lambda z, y: (z - y) ** 2, inverse_link=lambda z: record_device(z) ** 3)
    problem = lr.Problem(*create_data(), loss)
    table = lr.infer(problem, lr.minimize(problem))
    for method, argument in [
        (table.get_marginal_effects, None),
        (table.propagate_error, record_device),
        (table.fit.predict, create_data()[0]),
    ]:
        devices.clear()
        method(argument)
        assert set(devices) == {"cpu"}


def test_model_function_predicts_without_copying_rows_to_the_host(monkeypatch):
    X, y = create_data()[0][:, [0, 2]], create_data()[1]
    options = {"model_fn": lambda params, x: x @ params, "initial_params": np.zeros(2)}
    fit = lr.minimize(lr.Problem(X, y, "quadratic", **options))
    monkeypatch.delattr(DeviceMatrix, "gather_rows")
    np.testing.assert_allclose(fit.predict(put_on_device(X)), X @ fit.params, atol=1e-14)
