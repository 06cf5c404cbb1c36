from types import SimpleNamespace

import numpy as np

import lr_jax as lr
from lr_jax import plots


def test_penalty_path_labels_largest_coefficients(ax):
    coef = np.outer([1, 3, 2], np.arange(10))
    path = SimpleNamespace(
        penalty="l1", strengths=[1, 0.01, 0.1], coef=coef, terms="abcdefghij", spread=np.ones(10)
    )
    assert plots.penalty_path(path, ax=ax) is ax
    assert ax.get_legend_handles_labels()[1] == list("jihgfed")
    assert ax.lines[0].get_xydata().tolist() == [[0.01, 27], [0.1, 18], [1, 9]]
    assert [segment[-1, 1] for segment in ax.collections[0].get_segments()] == [2, 1]
    assert ax.get_xscale() == "log"


def test_penalty_path_plots_softmax_and_zero_strength(ax):
    coef = np.array([[[1, 2], [-9, 3]], [[0, 0], [-1, 0]]])
    path = SimpleNamespace(
        penalty="l2",
        strengths=[0, 1],
        coef=coef,
        terms=("a", "b"),
        spread=np.ones(2),
        classes=(5, 7),
    )
    plots.penalty_path(path, ax=ax)
    assert ax.lines[0].get_label() == "a (class 7)"
    assert ax.get_xlim()[0] <= 0


def test_cross_validation_plots_error_band_and_selected_strengths(ax):
    cv = SimpleNamespace(
        penalty="l2",
        strengths=[10, 1, 0.1],
        loss=[5, 3, 2],
        stderr=[0.5, 1, 1.5],
        best_strength=0.1,
        one_se_strength=1,
    )
    plots.cross_validation(cv, ax=ax)
    loss, best, one_se = ax.lines
    assert loss.get_xydata().tolist() == [[0.1, 2], [1, 3], [10, 5]]
    assert (best.get_xdata()[0], one_se.get_xdata()[0]) == (0.1, 1)
    assert {(0.1, 0.5), (0.1, 3.5)} <= set(map(tuple, ax.collections[0].get_paths()[0].vertices))


def test_penalty_path_standardizes_unequal_scales(ax):
    X = np.random.default_rng(0).normal(size=(60, 3))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    problem = lr.Problem(X * [1e-3, 1, 1e3] + 7, X @ [1, 2, 3], "quadratic")
    lr.path(problem, l2=[0, 1]).plot(ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["x2", "x1", "x0"]
    np.testing.assert_allclose([line.get_ydata()[0] for line in ax.lines[:3]], [3, 2, 1])


def test_softmax_path_legend_shows_class_labels(ax):
    problem = lr.Problem(np.arange(9.0), [1, 1, 2, 1, 2, 3, 2, 3, 3], "softmax")
    lr.path(problem, l2=[0.1, 1]).plot(ax=ax)
    assert sorted(ax.get_legend_handles_labels()[1]) == [f"x0 (class {k})" for k in (1, 2, 3)]
