import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import digamma, expit

import lr_jax as lr
from lr_jax.losses import BUILT_IN
from lr_jax.losses.analytic_gradients import ANALYTIC_GRADIENTS

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = rng.integers(0, 2, 60)
TARGETS = {
    "quadratic": 1e6 * rng.normal(size=60),
    "softmax": rng.integers(0, 3, 60),
    "poisson": rng.poisson(3, 60),
    "gamma": rng.gamma(2, size=60),
    "ordinal": rng.integers(0, 4, 60),
    "negative_binomial": rng.geometric(0.2, 60) - 1,
    "huber": 3 * rng.normal(size=60),
    "quantile": rng.normal(size=60),
}


def create_gradient(X, y, l2=0.0, factors=1.0):
    def compute_gradient(coef, intercept):
        pointwise_gradient = expit(X @ coef + intercept) - y
        return (X.T @ pointwise_gradient / len(y) + l2 * coef) * factors, pointwise_gradient.mean()

    return compute_gradient


@pytest.mark.parametrize("loss", BUILT_IN)
@pytest.mark.parametrize("intercept", [True, False])
def test_every_loss_passes_with_every_option(loss, intercept):
    options = {"weights": np.arange(60) % 4, "l2": [0.1, 0, 2], "l1": 0.05, "intercept": intercept}
    offset = None if loss == "softmax" else X[:, 0] ** 2 / 4
    problem = lr.Problem(X * [1e-6, 1, 1e6], TARGETS.get(loss, Y), loss, offset=offset, **options)
    check = lr.check_gradient(problem)
    assert check.ok, check
    assert list(check.errors) == ["hand formula", "finite differences"]


@pytest.mark.parametrize("loss", BUILT_IN)
def test_perturbed_analytic_gradient_fails(loss, monkeypatch):
    original = ANALYTIC_GRADIENTS[loss]
    monkeypatch.setitem(ANALYTIC_GRADIENTS, loss, lambda *args: 1.001 * original(*args))
    check = lr.check_gradient(lr.Problem(X, TARGETS.get(loss, Y), loss))
    assert {mismatch.source for mismatch in check.mismatches} == {"hand formula"}
    assert len(check.wrong) == check.size


@pytest.mark.parametrize(
    "convert_storage", [sparse.csr_array, jnp.asarray, np.float32, pd.DataFrame]
)
def test_every_storage_passes(convert_storage):
    assert lr.check_gradient(lr.Problem(convert_storage(X), Y, l2=0.1))


def test_text_columns_and_scanned_files_pass(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "kind": list("pqr") * 20, "y": Y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert lr.check_gradient(lr.Problem(frame, "y"))
    assert lr.check_gradient(lr.Problem(lr.scan(tmp_path / "rows.csv"), "y"))


def test_firth_is_checked_by_finite_differences_only():
    check = lr.check_gradient(lr.Problem(X, Y, firth=True))
    assert check.ok and list(check.errors) == ["finite differences"]


def test_correct_gradient_passes_on_raw_columns_and_at_optimum():
    X, y = lr.datasets.breast_cancer()
    problem = lr.Problem(X, y, l2=0.01)
    assert lr.check_gradient(problem, create_gradient(X, y, 0.01))
    assert lr.check_gradient(problem, create_gradient(X, y, 0.01), at=lr.minimize(problem))


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), st.integers(0, 2), st.integers(0, 99))
def test_relative_error_of_1e_3_fails_in_any_units(powers, column, seed):
    X_scaled = X * 10.0 ** np.array(powers)
    problem, factors = lr.Problem(X_scaled, Y), 1 + 1e-3 * np.eye(3)[column]
    assert lr.check_gradient(problem, create_gradient(X_scaled, Y), seed=seed)
    check = lr.check_gradient(problem, create_gradient(X_scaled, Y, factors=factors), seed=seed)
    assert check.wrong == (f"x{column}",)
    assert check.mismatches[0].error == pytest.approx(1e-3)


def test_penalized_intercept_is_named_although_correct_at_zero():
    def compute_gradient(coef, intercept):
        d_coef, d_intercept = create_gradient(X, Y, 1e-5)(coef, intercept)
        return d_coef, d_intercept + 1e-5 * intercept

    problem = lr.Problem(X, Y, l2=1e-5)
    check = lr.check_gradient(problem, compute_gradient)
    assert check.wrong == ("intercept",) and not check
    assert "FAILED" in str(check) and "intercept" in str(check)
    assert "1e-05 times the parameter" in check.hints[0]
    assert lr.check_gradient(problem, compute_gradient, at=(np.zeros(3), 0.0))


def test_nan_fails_and_single_precision_passes():
    problem = lr.Problem(X, Y)
    assert lr.check_gradient(problem, create_gradient(X, Y, factors=[1, np.nan, 1])).wrong == (
        "x1",
    )
    assert lr.check_gradient(
        problem, lambda *at: tuple(map(np.float32, create_gradient(X, Y)(*at)))
    )


def test_wide_data_is_probed_in_part_but_compared_in_full():
    X_wide = sparse.random_array((60, 5000), density=0.05, rng=1, format="csr")
    column = X_wide.indices[-1]
    factors = 1 + 1e-3 * (np.arange(5000) == column)
    check = lr.check_gradient(lr.Problem(X_wide, Y), create_gradient(X_wide, Y, factors=factors))
    assert check.wrong == (f"x{column}",)
    assert "64 of 5,001" in str(check)


def test_finite_differences_detect_wrong_custom_jvp():
    @jax.custom_jvp
    def compute_square(r):
        return r**2

    compute_square.defjvp(lambda r, dr: (r[0] ** 2, 2.002 * r[0] * dr[0]))
    check = lr.check_gradient(
        lr.Problem(X, TARGETS["quadratic"], lambda z, y: compute_square(z - y))
    )
    assert {mismatch.source for mismatch in check.mismatches} == {"finite differences"}


def test_any_subgradient_passes_and_scaled_gradient_fails():
    def compute_gradient(coef, intercept, factor=1):
        pointwise_gradient = factor * np.sign(X @ coef + intercept - Y)
        return pointwise_gradient @ X / 60, pointwise_gradient.mean()

    problem = lr.Problem(X, Y, lambda z, y: jnp.abs(z - y))
    assert lr.check_gradient(problem, compute_gradient)
    assert not lr.check_gradient(problem, lambda *at: compute_gradient(*at, factor=1.001))


def test_invalid_arguments_are_named():
    problem = lr.Problem(X, Y)
    with pytest.raises(TypeError, match="Problem"):
        lr.check_gradient(X)
    with pytest.raises(TypeError, match="pair"):
        lr.check_gradient(problem, lambda coef, intercept: coef)
    with pytest.raises(ValueError, match=r"d_coef must have the shape \(3,\)"):
        lr.check_gradient(problem, lambda coef, intercept: (coef[:2], intercept))
    with pytest.raises(ValueError, match="not finite"):
        lr.check_gradient(lr.Problem(X, Y, "poisson"), at=(np.zeros(3), 1e4))


def create_optax_gradient(X, y, factors=1.0):
    X, y = jnp.asarray(X), jnp.asarray(y, float)
    assert X.dtype == np.float32

    def compute_loss(coef, intercept):
        return optax.sigmoid_binary_cross_entropy(X @ coef + intercept, y).mean()

    compute_gradient = jax.jit(jax.grad(compute_loss, (0, 1)))
    return lambda *params: (compute_gradient(*params)[0] * factors, compute_gradient(*params)[1])


@pytest.mark.parametrize("load", [lr.datasets.gaussian_clouds, lr.datasets.breast_cancer])
def test_jax_gradient_on_float32_data_passes_and_error_of_1e_3_fails(load):
    X, y = load()
    problem, factors = lr.Problem(X, y), 1 + 1e-3 * np.eye(X.shape[1])[1]
    lr.check_gradient(problem, create_optax_gradient(X, y)).assert_ok()
    assert lr.check_gradient(problem, create_optax_gradient(X, y, factors)).wrong == ("x1",)


@pytest.mark.parametrize("mean", [0, 1e4])
@pytest.mark.parametrize("is_data_only", [False, True])
def test_float32_arithmetic_with_float64_result_passes(mean, is_data_only):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = mean + X @ [1, -2, 0.5] + rng.normal(size=200)
    X32, dtype = X.astype(np.float32), np.float64 if is_data_only else np.float32

    def compute_gradient(coef, intercept, factor=2):
        residuals = X32 @ coef.astype(dtype) + dtype(intercept) - y.astype(np.float32)
        return factor * residuals @ X32 / 200 + 0.1 * coef, factor * residuals.mean()

    problem = lr.Problem(X, y, "quadratic", l2=0.1)
    lr.check_gradient(problem, compute_gradient).assert_ok()
    assert not lr.check_gradient(problem, lambda *p: compute_gradient(*p, 2.002))


def test_float64_gradient_is_held_to_a_tighter_tolerance():
    assert not lr.check_gradient(lr.Problem(X, Y), create_gradient(X, Y, factors=1 + 1e-5))


@pytest.mark.parametrize(
    ("loss_factor", "penalty_factor", "expected"),
    [
        (200, 200, "is 200 times autodiff's: a sum for a mean?"),
        (200, 1, "without the penalty, is 200 times autodiff's: a sum for a mean?"),
        (1 / 200, 1, "0.005 times autodiff's: a mean for a sum?"),
        (-1, -1, "is -1 times autodiff's: the wrong sign?"),
        (2, 2, "is 2 times autodiff's: a factor of 2?"),
        (-0.5, 1, "is -0.5 times autodiff's: the wrong sign and a factor of 2?"),
        (7, 7, "is 7 times autodiff's."),
        (1, 0, "omits the penalty."),
        (1, 2, "has a penalty term 2 times autodiff's: a factor of 2?"),
    ],
)
def test_common_mistakes_are_named(loss_factor, penalty_factor, expected):
    X, y = lr.datasets.gaussian_clouds(100)
    X, y = np.resize(X, (200, 2)), np.resize(y, 200)

    def compute_gradient(coef, intercept):
        d_coef, d_intercept = create_gradient(X, y)(coef, intercept)
        return loss_factor * d_coef + penalty_factor * 0.1 * coef, loss_factor * d_intercept

    check = lr.check_gradient(lr.Problem(X, y, l2=0.1), compute_gradient)
    assert len(check.hints) == 1 and check.hints[0].endswith(expected)
    with pytest.raises(AssertionError, match=re.escape(expected)):
        check.assert_ok()


@pytest.mark.parametrize("slope", [0.1, 3])
def test_gradient_that_is_wrong_only_in_the_tails_fails(slope):
    y = np.random.default_rng(1).logistic(size=60) < slope * X.sum(axis=1)

    def compute_gradient(coef, intercept):
        z = X @ coef + intercept
        pointwise_gradient = np.where(abs(z) < 6, expit(z), z > 0) - y
        return pointwise_gradient @ X / 60, pointwise_gradient.mean()

    check = lr.check_gradient(lr.Problem(X, y), compute_gradient)
    assert not check.ok
    assert "wrong only at: tail 1, tail 2" in check.hints[0]


@pytest.mark.parametrize("mean", [1e4, 1e8])
def test_gradient_that_is_wrong_only_near_the_optimum_fails(mean):
    y = mean + X @ [1, 2, 3] + np.random.default_rng(1).normal(size=60)
    problem = lr.Problem(X, y, lambda z, y: optax.huber_loss(z, y))

    def create_huber_gradient(clip):
        def compute_gradient(coef, intercept):
            pointwise_gradient = clip(X @ coef + intercept - y)
            return pointwise_gradient @ X / 60, pointwise_gradient.mean()

        return compute_gradient

    lr.check_gradient(problem, create_huber_gradient(lambda r: np.clip(r, -1, 1))).assert_ok()
    check = lr.check_gradient(problem, create_huber_gradient(np.sign))
    assert not check.ok
    assert all("optimum" in mismatch.point for mismatch in check.mismatches)


@pytest.mark.parametrize("factor", [0, -1, 2])
def test_multiple_of_the_gradient_fails_at_a_fit(factor):
    problem = lr.Problem(X, Y)
    check = lr.check_gradient(
        problem,
        lambda *params: [factor * part for part in create_gradient(X, Y)(*params)],
        at=lr.minimize(problem),
    )
    assert len(check.wrong) == 4
    assert f"is {factor} times autodiff's" in check.hints[0]


def test_textbook_formula_passes_on_separable_data():
    X, y = lr.datasets.split_square(100)
    lr.check_gradient(lr.Problem(X, y), create_gradient(X, y)).assert_ok()


@pytest.mark.parametrize("factor", [2.0, 1.0])
def test_custom_vjp_rule_of_a_loss_is_checked(factor):
    @jax.custom_vjp
    def compute_square(r):
        return r**2

    compute_square.defvjp(lambda r: (r**2, r), lambda r, cotangent: (factor * r * cotangent,))
    check = lr.check_gradient(lr.Problem(X, X[:, 0] + Y, lambda z, y: compute_square(z - y)))
    assert check.ok == (factor == 2)
    assert check.ok or "0.5 times the finite difference: a factor of 2?" in check.hints[0]


@pytest.mark.parametrize(("factor", "expected"), [(1, ()), (1.001, ("log_theta",))])
def test_gradient_of_a_reported_auxiliary_parameter_is_checked(factor, expected):
    y = TARGETS["negative_binomial"]

    def compute_gradient(coef, intercept, auxiliary_params):
        mean, theta = np.exp(X @ coef + intercept), auxiliary_params["theta"]
        d_z = theta * (mean - y) / (mean + theta)
        d_theta = digamma(theta) - digamma(y + theta) + np.log1p(mean / theta) - d_z / theta
        return d_z @ X / 60, d_z.mean(), {"theta": factor * d_theta.mean()}

    problem = lr.Problem(X, y, "negative_binomial")
    assert lr.check_gradient(problem, compute_gradient).wrong == expected
    with pytest.raises(TypeError, match="d_auxiliary_params"):
        lr.check_gradient(problem, lambda *params: compute_gradient(*params)[:2])


@pytest.mark.parametrize("class_count", [2, 4])
def test_gradient_of_ordinal_thresholds_is_checked(class_count):
    y = TARGETS["ordinal"] % class_count

    def compute_loss(coef, intercept, auxiliary_params):
        thresholds = jnp.pad(auxiliary_params["thresholds"], 1, constant_values=(-1e3, 1e3))
        upper, lower = (jax.nn.sigmoid(thresholds[y + k] - X @ coef) for k in (1, 0))
        return -jnp.log(upper - lower).mean()

    problem = lr.Problem(X, y, "ordinal")
    lr.check_gradient(problem, jax.jit(jax.grad(compute_loss, (0, 1, 2)))).assert_ok()
    assert not lr.check_gradient(
        problem, jax.jit(jax.grad(lambda *p: 2 * compute_loss(*p), (0, 1, 2)))
    )


def test_auxiliary_parameter_and_vector_output_of_a_custom_loss_are_named():
    def compute_loss(z, y, log_scale):
        scale = jnp.exp(jax.lax.stop_gradient(log_scale))
        return ((z - y) / scale) ** 2 / 2 + log_scale

    loss = lr.Loss(compute_loss, auxiliary_params={"log_scale": 0.0})
    assert lr.check_gradient(lr.Problem(X, X[:, 0] + Y, loss)).wrong == ("log_scale",)
    loss = lr.Loss(lambda z, y: compute_loss(z[0], y, z[1]), n_outputs=2)
    assert "x0 (output 1)" in lr.check_gradient(lr.Problem(X, X[:, 0] + Y, loss)).wrong


def test_bounds_are_respected_and_penalty_fn_is_included():
    coefs = []

    def compute_gradient(coef, intercept):
        coefs.append(coef)
        d_coef, d_intercept = create_gradient(X, Y)(coef, intercept)
        return d_coef - 0.1 / coef, d_intercept

    problem = lr.Problem(
        X,
        Y,
        lower_bounds=0.5,
        upper_bounds=3,
        penalty_fn=lambda coef, _: -0.1 * jnp.log(coef).sum(),
    )
    lr.check_gradient(problem, compute_gradient).assert_ok()
    assert np.min(coefs) == 0.5 and np.max(coefs) <= 3
    assert lr.check_gradient(problem, create_gradient(X, Y)).hints == (
        "Your gradient omits the penalty.",
    )
