from contextlib import suppress

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import lr_jax as lr
from lr_jax._utils import progress
from lr_jax.solvers.groups import GroupBatch


def compute_cauchy_loss(z, y):
    return jnp.log1p((z - y) ** 2)


def draw_groups(row_counts, loss="logistic", seed=0):
    """Return shuffled (X, y, groups), with different coefficients in each group."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(row_counts)), row_counts))
    X = rng.normal(size=(len(groups), 3))
    z = np.vecdot(X, rng.normal(0, 0.5, (len(row_counts), 3))[groups])
    match loss:
        case "logistic" | "probit" | "cloglog":
            y = 1.0 * (z + rng.logistic(size=len(z)) > 0)
        case "poisson" | "negative_binomial":
            y = rng.poisson(rng.gamma(2, np.exp(z)))
        case "gamma":
            y = rng.gamma(2, np.exp(z))
        case "softmax" | "ordinal":
            y = np.digitize(z + rng.logistic(size=len(z)), [-0.7, 0.7])
        case _:
            y = 50 + z + rng.normal(size=len(z))
    return X * [1, 100, 0.01] + [0, 1000, 0], y, groups


def fit_alone(X, y, mask, loss="logistic", **arguments):
    for name in arguments.keys() & {"weights", "offset"}:
        arguments[name] = arguments[name][mask]
    problem = lr.Problem(X[mask], y[mask], loss, **arguments)
    return problem, lr.minimize(problem, warn=False)


def assert_equal_to_single_fits(fits, X, y, groups, loss="logistic", **arguments):
    for index, label in enumerate(fits.group_labels):
        if loss == "logistic" and np.ptp(y[groups == label]) == 0:  # `Problem` rejects one class
            assert fits.status[index] == "separated"
            continue
        problem, expected = fit_alone(X, y, groups == label, loss, **arguments)
        actual = fits[label]
        assert actual.status == fits.status[index] == expected.status, label
        assert (actual.aliased, actual.n) == (expected.aliased, expected.n), label
        if expected.converged:
            np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-6, atol=1e-9)
            np.testing.assert_allclose(actual.intercept, expected.intercept, rtol=1e-6, atol=1e-7)
            np.testing.assert_allclose(actual.objective, expected.objective, rtol=1e-9, atol=1e-12)
            np.testing.assert_array_equal(fits.coef[index], actual.coef)
            for name, value in expected.auxiliary_params.items():
                np.testing.assert_allclose(actual.auxiliary_params[name], value, rtol=1e-6)
        actual_stderr = np.insert(fits.stderr[index], 0, fits.intercept_stderr[index], axis=-1)
        expected_stderr = infer_stderr(problem, expected)
        np.testing.assert_allclose(actual_stderr, expected_stderr, 1e-5, 1e-9, err_msg=str(label))


def infer_stderr(problem, fit):
    """Return the standard errors of (intercept, *coef), with NaN for any that `infer` lacks."""
    stderr = np.full((*fit.coef.shape[:-1], 1 + len(fit.terms)), np.nan)
    if fit.converged:
        with suppress(ValueError):
            table = lr.infer(problem, fit)
            reported = table.stderr
            if fit.loss == "softmax":  # the table itself has contrasts with the first class
                reported = table.propagate_error(lambda p: jnp.column_stack(p[::-1])).stderr
            stderr[..., -reported.shape[-1] :] = reported
    return stderr


@pytest.fixture
def single_fit_counts(monkeypatch):
    """The row count of each group that is fitted outside a batch."""
    counts, select_rows = [], lr.Problem.select_rows

    def record_rows(problem, row_indices):
        counts.append(len(row_indices))
        return select_rows(problem, row_indices)

    monkeypatch.setattr(lr.Problem, "select_rows", record_rows)
    return counts


@pytest.mark.parametrize(
    ("loss", "arguments"),
    [
        ("logistic", {}),
        ("logistic", {"l2": 0.1}),
        ("logistic", {"l1": 0.02, "l2": 0.01}),
        ("logistic", {"intercept": False}),
        ("poisson", {}),
        ("probit", {}),
        ("gamma", {}),
        ("softmax", {}),
        ("softmax", {"l2": 0.1}),
        ("negative_binomial", {}),
        ("ordinal", {}),
        ("quadratic", {}),
        (optax.huber_loss, {}),
        (compute_cauchy_loss, {}),
    ],
)
def test_batched_groups_equal_single_fits(loss, arguments, single_fit_counts):
    X, y, groups = draw_groups([40, 700, 55, 60, 130], loss)
    fits = lr.minimize_groups(lr.Problem(X, y, loss, **arguments), groups=groups)
    assert not single_fit_counts
    assert_equal_to_single_fits(fits, X, y, groups, loss, **arguments)


@pytest.mark.parametrize(
    ("loss", "arguments"),
    [
        ("logistic", {"firth": True}),
        ("quantile(0.7)", {}),
        ("ordinal", {}),
        ("softmax", {"weights": np.linspace(1, 2, 210), "weight_type": "sampling"}),
        ("quadratic", {"weights": np.linspace(1, 2, 210), "weight_type": "precision"}),
    ],
)
def test_other_models_equal_single_fits(loss, arguments):
    X, y, groups = draw_groups([90, 120], loss)
    fits = lr.minimize_groups(lr.Problem(X, y, loss, **arguments), groups)
    assert_equal_to_single_fits(fits, X, y, groups, loss, **arguments)
    expected = fits[1].predict(X[groups == 1])
    np.testing.assert_allclose(fits.predict(X, groups)[groups == 1], expected, atol=1e-12)


def test_estimates_match_statsmodels_with_weights_offsets_and_sparse_rows():
    X, y, groups = draw_groups([50, 80], "poisson")
    y = y.clip(0, 2)  # not overdispersed
    weights, offset = np.arange(130) % 3, np.linspace(-0.2, 0.2, 130)
    problem = lr.Problem(sparse.csr_array(X), y, "poisson", weights=weights, offset=offset)
    fits = lr.minimize_groups(problem, groups)
    for label in fits:
        mask = groups == label
        options = {"offset": offset[mask], "freq_weights": weights[mask]}
        model = sm.GLM(y[mask], sm.add_constant(X[mask]), sm.families.Poisson(), **options)
        expected = model.fit(tol=1e-12)
        np.testing.assert_allclose(fits.coef[label], expected.params[1:], rtol=1e-8)
        np.testing.assert_allclose(fits.stderr[label], expected.bse[1:], rtol=1e-5)
        np.testing.assert_allclose(fits.intercept_stderr[label], expected.bse[0], rtol=1e-5)
        predictions = fits.predict(X, groups, offset=offset)[mask]
        np.testing.assert_allclose(predictions, expected.fittedvalues, rtol=1e-7)


def test_degenerate_groups_are_diagnosed_within_the_batch(single_fit_counts):
    X, y, groups = draw_groups([60, 60, 60, 60, 60, 60, 1, 3])
    y[groups == 1] = X[groups == 1, 0] > 0
    y[groups == 2] = 1
    X[groups == 3, 1] = 7.3
    X[groups == 4, 2] = 0.1 * X[groups == 4, 0] - 3
    X[groups == 5, 2] = (y * (X[:, 0] > 0))[groups == 5]
    with pytest.warns(lr.FitWarning, match="Of 8 groups, 5 separated, 2 with aliased terms. In 1"):
        fits = lr.minimize_groups(lr.Problem(X, y), groups)
    assert fits.converged.nonzero()[0].tolist() == [0, 3, 4] and not single_fit_counts
    assert (fits[3].aliased, fits[4].aliased) == (("x1",), ("x2",))
    assert "completely separated, chiefly by 'x0'" in fits[1].message
    assert "is separated by 'x2':" in fits[5].message and "5 separated" in repr(fits)
    assert_equal_to_single_fits(fits, X, y, groups)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "quadratic"])
def test_random_tiny_groups_have_the_status_of_single_fits(loss):
    X, y, groups = draw_groups(np.arange(1, 25), loss, seed=1)
    X[:, 2] = X[:, 2] > 0.008
    fits = lr.minimize_groups(lr.Problem(X, y, loss), groups, warn=False)
    assert_equal_to_single_fits(fits, X, y, groups, loss)


def test_an_outlier_is_not_mistaken_for_separation():
    X, y, groups = draw_groups([60, 60])
    row = np.flatnonzero((groups == 1) & (y == 1))[5]
    for outlier in (1e9, -1e9):
        X[row, 0] = outlier
        fits = lr.minimize_groups(lr.Problem(X, y), groups)
        assert_equal_to_single_fits(fits, X, y, groups)


def test_a_group_whose_objective_overflows_does_not_stop_the_others():
    X, y, groups = draw_groups([30, 30], "poisson")
    problem = lr.Problem(X, y, "poisson", offset=1000.0 * groups)
    with pytest.warns(lr.FitWarning, match="1 diverged.*at the start"):
        assert list(lr.minimize_groups(problem, groups).status) == ["converged", "diverged"]


def test_frames_have_named_groups_and_drop_incomplete_rows():
    X, y, groups = draw_groups([80, 90, 70, 2])
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 1000, "u", "v"), "y": y})
    frame["store"] = np.array(["west", "east", "north", "closed"])[groups]
    frame.loc[(frame.index % 17 == 0) | (groups == 3), "a"] = np.nan
    with pytest.warns(lr.FitWarning, match="omitted.*'closed'"):
        fits = lr.minimize_groups(lr.Problem(frame, "y ~ a + b", missing="drop"), "store")
    assert list(fits) == ["east", "north", "west"] and "south" not in fits
    west = frame[frame.store == "west"]
    expected = lr.minimize(lr.Problem(west, "y ~ a + b", missing="drop"))
    np.testing.assert_allclose(fits["west"].coef, expected.coef, rtol=1e-8)
    np.testing.assert_allclose(
        fits.predict(frame[groups < 3])[groups[groups < 3] == 0], expected.predict(west)
    )
    assert list(fits.classify(west)) == list(expected.classify(west))
    table = fits.to_frame().set_index(["group", "term"])
    assert table.loc[("west", "b[v]"), "coef"] == fits["west"].coef[1]
    assert table.loc[("east", "Intercept"), "stderr"] == fits.intercept_stderr[0]
    with pytest.raises(ValueError, match=f"'closed' at row {(groups == 3).argmax()}"):
        fits.predict(frame)


def test_more_groups_than_a_category_may_have_levels():
    labels = np.tile(np.arange(100_001) * 7, 2)
    y = np.random.default_rng(0).normal(size=len(labels))
    fits = lr.minimize_groups(lr.Problem(np.empty((len(y), 0)), y, "quadratic"), labels)
    np.testing.assert_allclose(fits.intercept, y.reshape(2, -1).mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(fits.intercept_stderr, np.ptp(y.reshape(2, -1), axis=0) / 2, 1e-6)


def test_interrupt_stops_before_later_batches(monkeypatch):
    X, y, groups = draw_groups([30] * 100)
    solved, solve = [], GroupBatch.solve
    monkeypatch.setattr(lr.config, "BATCH_ROW_COUNT", 30)
    monkeypatch.setattr(GroupBatch, "solve", lambda *args: solved.append(1) or solve(*args))

    def interrupt(bar, count):
        raise KeyboardInterrupt

    monkeypatch.setattr(progress.ProgressBar, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lr.minimize_groups(lr.Problem(X, y), groups)
    assert len(solved) < 50


def test_progress_bar_counts_groups(monkeypatch, capsys):
    X, y, groups = draw_groups([50] * 7)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    lr.minimize_groups(lr.Problem(X, y), groups, progress=True)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "2 labels for the 4 rows"), ("store", "not a column"), ([1, None, 2, 2], "row 1")],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(ValueError, match=message):
        lr.minimize_groups(lr.Problem(np.arange(4.0), [0, 1, 0, 1]), groups)


@pytest.mark.parametrize(
    "labels", [[2.0, 0.5], pd.to_datetime([1, 0], unit="h")], ids=["float", "time"]
)
def test_labels_have_one_type_in_the_frame(labels):
    X, y, groups = draw_groups([20, 30], "quadratic")
    fits = lr.minimize_groups(lr.Problem(X, y, "quadratic"), pd.Series(labels)[groups].to_numpy())
    assert fits[labels[0]].n == 20
    assert fits.to_frame("polars")["group"].unique().sort().to_list() == sorted(labels)
