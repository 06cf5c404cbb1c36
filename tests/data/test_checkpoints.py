"""An interrupted fit resumes from its model file."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import lr_jax as lr
from lr_jax import checkpoint
from tests.data import cases


@pytest.fixture(scope="module")
def problem():
    return lr.Problem(cases.create_frame(), "y", l2=cases.L2)


@pytest.fixture
def interrupt(problem, tmp_path, monkeypatch):
    """CommandResult a fit until it has made some updates, and return what it left on disk."""

    def run(updates, *optimizer, **options):
        save = lr.Fit.save

        def save_and_stop(fit, path):
            save(fit, path)
            if fit.n_iter == updates:
                raise KeyboardInterrupt

        monkeypatch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0.0)
        monkeypatch.setattr(lr.Fit, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            lr.minimize(problem, *optimizer, checkpoint=tmp_path / "model.json", **options)
        return lr.load(tmp_path / "model.json")

    return run


def test_descent_resumes_on_the_same_path(problem, interrupt):
    descent = lr.GradientDescent(cases.STEP_SIZE)
    saved = interrupt(4, descent, max_iter=10, tol=0)
    resumed = lr.minimize(problem, descent, init=saved, max_iter=6, tol=0)
    uninterrupted = lr.minimize(problem, descent, max_iter=10, tol=0)
    np.testing.assert_array_equal(resumed.coef, uninterrupted.coef)


def test_the_default_optimizer_resumes_to_the_optimum(problem, interrupt):
    saved = interrupt(1)
    assert not saved.converged
    resumed = lr.minimize(problem, init=saved)
    assert resumed.history.objective[0] == pytest.approx(saved.objective, rel=1e-13)
    assert resumed.objective == pytest.approx(lr.minimize(problem).objective, rel=1e-10)


def test_a_finished_fit_replaces_its_checkpoint(problem, tmp_path):
    fit = lr.minimize(problem, checkpoint=tmp_path / "model.json")
    assert cases.summarize_fit(lr.load(tmp_path / "model.json")) == cases.summarize_fit(fit)


def test_file_of_another_kind_is_rejected_before_the_fit(problem, tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y\n1,0\n")
    with pytest.raises(ValueError, match="holds text"):
        lr.minimize(problem, checkpoint=path)
    assert path.read_text() == "x,y\n1,0\n"


def test_better_model_of_the_same_problem_survives(problem, tmp_path):
    path = tmp_path / "model.json"
    best, saved = lr.minimize(problem, checkpoint=path), path.read_bytes()
    options = {"checkpoint": path, "max_iter": 3, "tol": 0, "warn": False}
    rerun = lr.minimize(problem, lr.GradientDescent(cases.STEP_SIZE), **options)
    resumed = lr.minimize(problem, lr.GradientDescent(1e3), init=(best.coef + 0.1, 0.0), **options)
    assert min(rerun.objective, resumed.objective) > best.objective
    assert path.read_bytes() == saved


def test_model_of_another_penalty_is_replaced(problem, tmp_path):
    path = tmp_path / "model.json"
    first = lr.minimize(problem, checkpoint=path)
    second = lr.minimize(problem.replace(l2=100 * cases.L2), checkpoint=path)
    assert lr.load(path).objective == second.objective > first.objective


def test_latest_iterate_is_saved_on_interrupt(problem, tmp_path):
    path, fit = tmp_path / "model.json", lr.minimize(problem)
    with pytest.raises(KeyboardInterrupt), checkpoint.Checkpointer(path, problem) as checkpointer:
        for objective in (3.0, 2.0, 1.0):
            checkpointer.update(partial(replace, fit, objective=objective))
        assert lr.load(path).objective == 3
        raise KeyboardInterrupt
    assert lr.load(path).objective == 1
