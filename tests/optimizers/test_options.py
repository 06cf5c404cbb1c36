"""Resuming, validation, records and minibatches."""

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lr_jax as lr
from lr_jax.solvers import batch_sampling

WARMUP_ADAM = optax.adam(optax.linear_schedule(0, 0.1, 50))


@pytest.mark.parametrize("batch_size", [None, 16])
def test_optimizer_state_continues_a_run(logistic, batch_size):
    options = {"tol": 0, "batch_size": batch_size}
    fit = lr.minimize(logistic.problem, WARMUP_ADAM, max_iter=3, **options)
    for _ in range(19):
        state = {"init": fit, "optimizer_state": fit.optimizer_state}
        fit = lr.minimize(logistic.problem, WARMUP_ADAM, max_iter=3, **state, **options)
    expected = lr.minimize(logistic.problem, WARMUP_ADAM, max_iter=60, **options)
    assert_allclose(fit.coef, expected.coef, rtol=1e-12)
    with pytest.raises(ValueError, match="optimizer_state"):
        lr.minimize(logistic.problem, optax.sgd(0.1), **state, **options)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_validation_loss_is_unpenalized_and_matches_columns_by_name(logistic, batch_size):
    frame, y = pd.DataFrame(logistic.X, columns=list("abc")), logistic.y
    fit = lr.minimize(
        lr.Problem(frame, y, l2=0.1),
        WARMUP_ADAM,
        max_iter=25,
        tol=0,
        batch_size=batch_size,
        history_interval=10,
        validation_problem=lr.Problem(frame[list("cab")][:20], y[:20], l2=0.1),
        keep_params=True,
    )
    history = fit.history
    z = history.coef @ logistic.X[:20].T + history.intercept[:, None]
    assert history.iteration.tolist() == [0, 10, 20, 25]
    assert_allclose(history.validation_loss, (np.logaddexp(0, z) - y[:20] * z).mean(axis=1))


def test_jit_false_matches_compiled_run(logistic):
    eager, compiled = (
        lr.minimize(logistic.problem, optax.adam(0.1), max_iter=3, tol=0, jit=jit)
        for jit in (False, True)
    )
    assert_allclose(eager.coef, compiled.coef, rtol=1e-12)


def test_init_matches_classes_and_terms_by_name():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=90), "zone": rng.choice(list("pqr"), 90)})
    first = lr.minimize(lr.Problem(frame, np.tile(list("abc"), 30), "softmax", l2=0.1))
    frame = frame.replace({"zone": {"p": "s"}})[["zone", "x"]]
    problem = lr.Problem(frame, np.tile(list("bcz"), 30), "softmax", l2=0.1)
    start = lr.minimize(problem, lr.GradientDescent(), init=first, max_iter=0, tol=0)
    assert (first.terms[2:], start.terms[2]) == (start.terms[:2], "zone[s]")
    expected = np.zeros((3, 4))
    expected[:2, [0, 1, 3]] = first.coef[1:, [2, 3, 0]]
    assert_allclose(start.coef, expected)


def test_rows_in_partial_batch_have_equal_weight():
    x, y = 1 - np.arange(101) % 2, 101.0 * (np.arange(101) == 100)
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.5, 40_000))
    problem = lr.Problem(x, y, "quadratic")
    fit = lr.minimize(problem, optimizer, batch_size=100, shuffle=False, max_iter=40_000, tol=0)
    assert fit.coef[0] == pytest.approx(101 / 51, abs=0.01)


def test_default_step_converges_with_batch_size_one():
    x = np.append(np.linspace(0, 1, 49), 30)
    problem = lr.Problem(x, 1 + 2 * x, "quadratic")
    fit = lr.minimize(problem, lr.GradientDescent(), batch_size=1, max_iter=20_000, tol=0)
    assert_allclose([fit.intercept, *fit.coef], [1, 2], atol=1e-4)


def test_minibatches_mix_files_that_are_sorted_by_label(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_sampling, "MAX_SHUFFLE_ELEMENT_COUNT", 2000)
    monkeypatch.setattr("lr_jax.io.scanning.PARTITION_BYTES", 8000)
    rng = np.random.default_rng(0)
    for label in (0, 1):
        frame = pd.DataFrame({"x": rng.normal(label - 0.5, size=2000), "y": label})
        frame.to_parquet(tmp_path / f"{label}.parquet")
    problem = lr.Problem(lr.scan(str(tmp_path / "*.parquet")), "y")
    assert len(list(problem.data.partitions)) > 1
    fit = lr.minimize(problem, optax.sgd(0.1), batch_size=50, max_iter=320, tol=0)
    assert_allclose([fit.intercept, *fit.coef], [0, 1], atol=0.15)


def test_descent_gains_a_digit_in_2_3_times_the_condition_number_of_steps(quadratic):
    problem = lr.Problem(quadratic.X * [1, 1, 5], quadratic.y, "quadratic")
    step_count, optimum = round(2.3 * problem.condition_number), lr.minimize(problem).coef
    errors = [
        np.linalg.norm(
            lr.minimize(problem, lr.GradientDescent(), max_iter=max_iter, tol=0).coef - optimum
        )
        for max_iter in (2 * step_count, 3 * step_count)
    ]
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.05)
