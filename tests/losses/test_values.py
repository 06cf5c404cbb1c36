"""The built-in losses' values, derivatives and likelihood facts, against SciPy and `decimal`."""

from decimal import Decimal, localcontext

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import gammaln, log_ndtr

from lr_jax import losses
from lr_jax.losses.analytic_gradients import get_analytic_gradient
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.losses.registry import resolve_loss

Z = np.array([-700, -60, -20.1, -19.9, -8, -3.1, -2.9, -1, 0, 0.5, 3, 6, 19.9, 20.1, 30, 700])


def differentiate(loss, z, y):
    with jax.enable_x64(True):
        return compute_derivatives(resolve_loss(loss), z, np.full(z.shape[-1], y, float))


@pytest.mark.parametrize("y", [0, 0.3, 1])
def test_probit_is_accurate_in_both_tails(y):
    value, gradient, hessian = differentiate("probit", Z, y)
    assert_allclose(value, -y * log_ndtr(Z) - (1 - y) * log_ndtr(-Z), rtol=1e-12)
    event, other = (get_analytic_gradient(losses.ProbitLoss())(Z, end) for end in (1, 0))
    assert_allclose(gradient, y * event + (1 - y) * other, rtol=1e-12)
    assert_allclose(hessian, y * event * (event - Z) + (1 - y) * other * (other - Z), rtol=1e-8)


@pytest.mark.parametrize("y", [0, 0.3, 1])
def test_cloglog_is_accurate_in_both_tails(y):
    value, gradient, hessian = differentiate("cloglog", Z, y)
    expected = -y * stats.gumbel_l.logcdf(Z) - (1 - y) * stats.gumbel_l.logsf(Z)
    assert_allclose(value, expected, rtol=1e-13, atol=1e-16)
    with np.errstate(over="ignore"):
        assert_allclose(gradient, get_analytic_gradient(losses.CloglogLoss())(Z, y), rtol=1e-12)
    assert (hessian >= 0).all()
    assert hessian[1] == pytest.approx(np.exp(-60) * (1 - y / 2), rel=1e-9, abs=0)


@pytest.mark.parametrize("theta", [1e-3, 0.7, 40, 1e9])
@pytest.mark.parametrize("y", [0, 1, 300])
def test_negative_binomial_is_accurate_for_any_theta(theta, y):
    z = np.array([-30.0, -1, 2, 9, 40])
    rising_factorial = np.log1p(np.arange(y) / theta).sum()
    expected = (theta + y) * np.log1p(np.exp(z) / theta) - y * z - rising_factorial
    actual = differentiate("negative_binomial", np.stack([z, np.full(5, np.log(theta))]), y)
    assert_allclose(actual.value, expected, rtol=1e-11, atol=1e-13)


def test_ordinal_loss_is_minus_log_probability_in_both_tails():
    loss, z = losses.OrdinalLoss().with_classes(4), np.array([-300, -2, 0.3, 300])
    params = loss.pack_params(np.zeros(1), {"thresholds": [0, 0.5, 2]})
    log_probabilities = np.log(loss.compute_mean(z, {"thresholds": np.array([0, 0.5, 2])}))
    extended = params + np.outer([1, 0, 0], z)
    for y in range(4):
        actual = differentiate(loss, extended, y).value
        assert_allclose(actual, -log_probabilities[:, y], rtol=1e-12, atol=1e-15)
    assert_allclose(np.exp(log_probabilities[1]).cumsum()[:3], stats.logistic.cdf([2, 2.5, 4]))


def test_poisson_deviance_keeps_its_digits_for_huge_counts():
    y = np.array([1e12 - 1e6, 1e12 + 1e6, 3e12 - 2e6, 3e12 + 2e6])
    deviances = losses.PoissonLoss().compute_unit_deviance(np.log([1e12, 1e12, 3e12, 3e12]), y)
    assert deviances.sum() == pytest.approx(14 / 3, rel=1e-7)


@pytest.mark.parametrize("power", [1.1, 1.5, 2.5])
@pytest.mark.parametrize("mean", [2.0000001, 0.3, 50])
def test_tweedie_deviance_matches_exact_arithmetic(power, mean):
    with localcontext(prec=60):
        p, m, y = Decimal(power), Decimal(mean), Decimal(2)
        expected = y ** (2 - p) / (1 - p) / (2 - p) - y * m ** (1 - p) / (1 - p)
        expected = 2 * (expected + m ** (2 - p) / (2 - p))
    actual = losses.TweedieLoss(power).compute_unit_deviance(np.log([mean]), np.array([2.0]))
    assert_allclose(actual, float(expected), rtol=1e-7)


def test_likelihood_facts_match_scipy():
    y, mean = np.array([0.0, 1, 4, 30]), np.array([0.5, 2, 4, 11])
    z, loss = np.log(mean), losses.NegativeBinomialLoss()
    log_pmf, saturated = (stats.nbinom.logpmf(y, 3, 3 / (3 + m)) for m in (mean, y))
    assert_allclose(loss.compute_unit_deviance(z, y, 3.0), 2 * (saturated - log_pmf), atol=1e-13)
    assert loss.compute_log_normalizer(y, np.ones(4)) == pytest.approx(-gammaln(y + 1).sum())
    expected = stats.gamma.logpdf(y + 1, 2.5, scale=mean / 2.5)
    assert_allclose(losses.GammaLoss().compute_log_density(z, y + 1, 0.4), expected)
    expected = stats.invgauss.logpdf(y + 1, mean * 0.4, scale=1 / 0.4)
    assert_allclose(losses.TweedieLoss(3).compute_log_density(z, y + 1, 0.4), expected)


@pytest.mark.parametrize(("power", "dispersion"), [(1.5, 2), (1.2, 0.5), (1.4, 1e-3)])
def test_compound_poisson_density_has_unit_mass_and_the_right_mean(power, dispersion):
    y = np.append(0, np.geomspace(1e-9, 200, 4001))
    loss = losses.TweedieLoss(power)
    mass, *density = np.exp(loss.compute_log_density(np.log(3 + 0 * y), y, dispersion))
    moments = [integrate.trapezoid(density * y[1:] ** k, np.log(y[1:])) for k in (1, 2)]
    assert_allclose([mass + moments[0], moments[1]], [1, 3], rtol=1e-7)


@pytest.mark.parametrize("loss", [losses.QuantileLoss(1e-5), losses.TweedieLoss(2), "gamma"])
def test_name_resolves_to_an_equal_loss(loss):
    assert resolve_loss(resolve_loss(loss).name) == resolve_loss(loss)


@pytest.mark.parametrize("name", ["quantile(1)", "tweedie(0.5)", "huber(0)", "gamma(2)"])
def test_invalid_constant_is_rejected(name):
    with pytest.raises(ValueError, match="must be"):
        resolve_loss(name)
