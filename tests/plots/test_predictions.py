from types import SimpleNamespace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import lr_jax as lr
from lr_jax import plots

SQUARE = np.array([[-1.0, -1], [1, -1], [-1, 1], [1, 1]])
Y = [0, 1, 0, 1]


def test_curve_encodes_labels_as_zero_and_one(ax, make_fit):
    fit = make_fit([2], -1, classes=("ok", "fraud"))
    assert plots.curve(fit, [0, 1, 2], ["ok", "fraud", "ok"], ax=ax) is ax
    x, p = ax.lines[0].get_data()
    np.testing.assert_allclose(p, expit(2 * x - 1))
    assert [collection.get_offsets().tolist() for collection in ax.collections] == [
        [[0, 0], [2, 0]],
        [[1, 1]],
    ]
    assert ax.get_ylabel() == "probability that y = fraud"


def test_curve_keeps_regression_targets(ax, make_fit):
    fit = make_fit([2], link="identity", classes=None)
    plots.curve(fit, [0, 1], [5.5, -3], ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[0, 5.5], [1, -3]]


@pytest.mark.parametrize("scale", [(1, 1), (1e-6, 1e9)])
@pytest.mark.parametrize("coef", [(1, 0), (0, -1), (1, 1), (-3, 1e-12)])
@pytest.mark.parametrize(("intercept", "threshold"), [(0, 0), (-0.3, 0.5)])
def test_boundary_spans_view_at_any_angle(ax, make_fit, scale, coef, intercept, threshold):
    fit = make_fit(np.divide(coef, scale), intercept, cutoff=expit(threshold))
    plots.boundary(fit, SQUARE * scale, Y, ax=ax)
    ends = ax.lines[0].get_xydata()
    np.testing.assert_allclose(ends @ fit.coef + intercept, [threshold] * 2, atol=1e-12)
    assert (np.abs(ends / scale).max(axis=1) > 1.1).all()
    assert np.abs(ends.mean(axis=0) / scale).max() < 1.1
    assert ax.get_xlim() == pytest.approx((-1.1 * scale[0], 1.1 * scale[0]))


def test_boundary_outside_view_is_noted_in_legend(ax, make_fit):
    plots.boundary({"flat": make_fit([0, 0]), "far": make_fit([1, 1], 50)}, SQUARE, ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["flat (none in view)", "far (none in view)"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_boundary_matches_columns_by_name(ax, make_fit, frame):
    X = frame({"sick": ["no", "yes"], "b": [10, 20], "a": [-1, 1]})
    first = make_fit([1, 0], terms=("a", "b"), classes=("no", "yes"))
    plots.boundary({"ab": first, "ba": make_fit([0, 1], terms=("b", "a"))}, X, "sick", ax=ax)
    assert ax.collections[1].get_offsets().tolist() == [[1, 20]]
    np.testing.assert_array_equal(*(line.get_xydata() for line in ax.lines))


def test_boundary_matches_unnamed_columns_by_position(ax, make_fit):
    plots.boundary(make_fit([1, 0]), pd.DataFrame(SQUARE, columns=["u", "v"]), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")


def test_heatmap_pixels_equal_response(ax, make_fit):
    plots.heatmap(make_fit([2, -0.5], 1), SQUARE * [1, 3], Y, ax=ax)
    for x0, x1 in [(-0.9, 2), (0.5, -1), (0.2, 2.5)]:
        x, y = ax.transData.transform((x0, x1))
        actual = ax.images[0].get_cursor_data(SimpleNamespace(x=x, y=y))
        assert actual == pytest.approx(expit(2 * x0 - 0.5 * x1 + 1), abs=0.003)


def test_regression_heatmap_shares_color_norm_with_data(ax, make_fit):
    fit = make_fit([1, 2], link="identity", classes=None)
    plots.heatmap(fit, SQUARE, SQUARE @ [1, 2], ax=ax)
    assert ax.collections[0].norm is ax.images[0].norm
    assert not ax.lines


def test_profile_follows_segment(ax, make_fit):
    plots.profile(make_fit([1, 2], -1), (0, 1), (2, 0.5), ax=ax)
    t, p = ax.lines[0].get_data()
    np.testing.assert_allclose(p, expit(1 + t))


def test_plot_labels_are_escaped(ax, make_fit, tmp_path):
    names = {"terms": (r"$\bad{$", "_x$1$"), "target": "_t", "classes": ("$a$", "b")}
    plots.boundary({"_$fit$": make_fit([1, 1], **names)}, SQUARE, ["$a$", "b"] * 2, ax=ax)
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(tmp_path / "plot.svg")
    svg = (tmp_path / "plot.svg").read_text()
    for text in (*names["terms"], "_t = $a$", "_$fit$"):
        assert f"{text}</text>" in svg


def test_plot_creates_new_figure_and_keeps_rcparams(make_fit):
    current = plt.figure()
    style = mpl.rcParams.copy()
    ax = plots.heatmap(make_fit([1, 1]), SQUARE, Y)
    assert not current.axes
    assert mpl.rcParams == style
    plt.close(current)
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("coef", "X", "y", "message"),
    [
        ([1, 2, 3], SQUARE, Y, "2 features"),
        ([[1, 2], [3, 4]], SQUARE, Y, "one output"),
        ([1, 2], SQUARE[:, 0], Y, "X has 1 columns"),
        ([1, 2], SQUARE, [0, 1], "lengths differ"),
        ([1, 2], SQUARE * np.nan, Y, "finite values"),
        ([1, 2], pd.DataFrame(SQUARE), pd.Series(Y)[::-1], "index in another order"),
        ([1, 2], SQUARE, [0, 1, 2, 1], "y has 2"),
        ([1, 2], pd.DataFrame({"x0": [1], "x1": [2]}), "sick", "no column 'sick'"),
    ],
)
def test_boundary_rejects_invalid_input(ax, make_fit, coef, X, y, message):
    with pytest.raises(ValueError, match=message):
        plots.boundary(make_fit(coef), X, y, ax=ax)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020-01-01", periods=20, freq="10D"),
        pd.date_range("2020-01-01", periods=20, freq="10D", tz="Asia/Tokyo"),
        pd.to_timedelta(np.arange(20), "h"),
    ],
)
def test_curve_of_temporal_column_passes_through_predictions(ax, values):
    frame = pd.DataFrame({"when": values, "y": [0] * 7 + [1, 0, 0, 1, 1, 0] + [1] * 7})
    fit = lr.minimize(lr.Problem(frame, "y", "logistic"))
    plots.curve(fit, frame, "y", ax=ax)
    positions = np.sort(np.concatenate([points.get_offsets()[:, 0] for points in ax.collections]))
    actual = np.interp(positions, *ax.lines[0].get_data())
    np.testing.assert_allclose(actual, fit.predict(frame), atol=1e-4)
    if values.dtype.kind == "M":
        assert "Mar" in [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize("argument", ["offset", "exposure"])
def test_curve_of_poisson_fit_is_drawn_at_mean_exposure(ax, argument):
    exposure, x = np.tile([500.0, 1500], 10), np.repeat([0, 1], 10)
    values = np.log(exposure) if argument == "offset" else exposure
    columns = {"x": x, "size": values, "y": exposure * (1 + x) / 100}
    fit = lr.minimize(lr.Problem(columns, "y", "poisson", **{argument: "size"}))
    plots.curve(fit, columns, "y", ax=ax)
    grid, response = ax.lines[0].get_data()
    np.testing.assert_allclose(response, 10 * 2**grid, rtol=1e-6)
    assert ax.get_ylabel() == "y (fit at the mean exposure, 1000)"
    with pytest.raises(ValueError, match=f"fitted with an {argument}"):
        plots.curve(fit, x, ax=ax)
    with pytest.raises(ValueError, match=f"fitted with an {argument}"):
        plots.profile(fit, 0, 1, ax=ax)


def test_boundary_includes_mean_offset(ax, make_fit):
    plots.boundary(make_fit([1, 0]), SQUARE, offset=[0, 0, 1, 1], ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), -0.5)


def test_curve_skips_missing_rows_and_matches_labels_as_the_fit_does(ax, make_fit):
    fit = make_fit([1], terms=("x",), classes=("no", "yes"))
    plots.curve(fit, {"x": [0, 1, 2, None]}, ["No", None, "yes", "no"], ax=ax)
    points = [np.ma.compress_rows(collection.get_offsets()) for collection in ax.collections]
    assert [rows.tolist() for rows in points] == [[[0, 0]], [[2, 1]]]


def test_overlaid_fits_must_share_columns_and_classes(ax, make_fit):
    X = dict.fromkeys("abc", SQUARE[:, 0])
    first = make_fit([1, 1], terms=("a", "b"))
    with pytest.raises(ValueError, match="different columns: 'a', 'b' against 'a', 'c'"):
        plots.boundary({"ab": first, "ac": make_fit([1, 1], terms=("a", "c"))}, X, ax=ax)
    swapped = make_fit([1, 1], terms=("a", "b"), classes=(1, 0))
    with pytest.raises(ValueError, match="opposite positive classes"):
        plots.boundary({"first": first, "swapped": swapped}, X, ax=ax)


def test_curve_rejects_categorical_column(ax):
    columns = {"group": list("aabb"), "y": [1.0, 2, 4, 6]}
    with pytest.raises(ValueError, match="numeric columns, but the fit uses 'group'"):
        plots.curve(lr.minimize(lr.Problem(columns, "y", "quadratic")), columns, ax=ax)


def test_formula_fits_are_drawn_over_their_input_columns(ax):
    a, b = np.random.default_rng(0).uniform(0.01, 2, (2, 50))
    columns = {"a": a, "b": b, "y": 1 + np.log(a), "product": a * b}
    plots.curve(lr.minimize(lr.Problem(columns, "y ~ log(a)", "quadratic")), columns, ax=ax)
    grid, response = ax.lines[0].get_data()
    np.testing.assert_allclose(response, 1 + np.log(grid), atol=1e-8)
    plots.boundary(lr.minimize(lr.Problem(columns, "product ~ a * b", "quadratic")), columns, ax=ax)
    np.testing.assert_allclose(ax.collections[-1].get_paths()[0].vertices.prod(axis=1), 0.5)


def test_curve_and_profile_draw_model_fit(ax):
    table = {"t": [0.0, 1, 2], "y": [0.0, 3, 12]}
    model = {"model_fn": lambda a, x: a * x[0] ** 2, "initial_params": 1.0}
    fit = lr.minimize(lr.Problem(table, "y", "quadratic", **model))
    x, response = plots.curve(fit, table, "y", ax=ax).lines[0].get_data()
    np.testing.assert_allclose(response, 3 * x**2, rtol=1e-6)
    assert (ax.get_xlabel(), x[0], x[-1]) == ("t", 0, 2)
    fraction, response = plots.profile(fit, 0, 1, ax=ax).lines[1].get_data()
    np.testing.assert_allclose(response, 3 * fraction**2, rtol=1e-6)


@pytest.mark.parametrize("plot", [plots.boundary, plots.heatmap])
def test_boundary_of_model_fit_is_its_contour(ax, plot):
    model = {"model_fn": lambda radius, x: radius**2 - x @ x, "initial_params": 0.5}
    fit = lr.minimize(lr.Problem(SQUARE, Y, **model), max_iter=0, tol=0)
    fit = fit.with_cutoff(expit(0.25 - 0.6**2))
    assert fit.cutoff == expit(0.25 - 0.6**2)
    plot(fit, SQUARE, Y, ax=ax)
    np.testing.assert_allclose(np.hypot(*ax.collections[-1].get_paths()[0].vertices.T), 0.6, 1e-3)


def test_boundary_under_own_inverse_link_lies_at_cutoff(ax, make_fit):
    fit = make_fit([1, 0], link=None, inverse_link=lambda z: z / 2 + 0.25)
    plots.boundary(fit, SQUARE, ax=ax)
    np.testing.assert_allclose(ax.collections[-1].get_paths()[0].vertices[:, 0], 0.5)


def test_probit_boundary_lies_at_normal_quantile(ax, make_fit):
    plots.boundary(make_fit([2, 0], link="probit", cutoff=0.8413447460685429), SQUARE, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), 0.5)


def test_prediction_plots_name_unsupported_fits(ax, make_fit):
    ordinal = make_fit([1], loss="ordinal", link="ordinal", classes=("low", "high"))
    with pytest.raises(ValueError, match="the ordinal fit predicts 2 values"):
        plots.curve(ordinal, [0, 1], ax=ax)
    with pytest.raises(ValueError, match="log link has no cutoff"):
        plots.boundary(make_fit([1, 1], link="exp", classes=None), SQUARE, ax=ax)
    function_fit = lr.minimize(lr.ObjectiveFunction(lambda x: x**2, 1.0))
    with pytest.raises(TypeError, match="not a FunctionFit"):
        plots.curve(function_fit, [0, 1], ax=ax)


def test_heatmap_of_hinge_fit_shows_scores_centered_on_zero(ax, make_fit):
    plots.heatmap(make_fit([2, 0], loss="hinge", link=None), SQUARE, Y, ax=ax)
    [image] = ax.images
    assert image.norm(0) == 0.5
    assert image.get_array().max() == pytest.approx(2.2, abs=0.01)
