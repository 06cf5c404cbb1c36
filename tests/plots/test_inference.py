import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import lr_jax as lr

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=90), "$g$": np.repeat(list("abc"), [20, 40, 30])})
FRAME["years"] = RNG.uniform(1, 2, 90)
FRAME["y"] = RNG.poisson(FRAME.years * np.exp(FRAME.x / 2))


def compute_table(frame=FRAME, loss="poisson", **options):
    problem = lr.Problem(frame, "y ~ x + `$g$`", loss, **options)
    return lr.infer(problem, lr.minimize(problem, warn=False))


def test_coefficient_plot_draws_intervals_and_marks_infinite_ends():
    table = compute_table(FRAME.assign(y=FRAME.y * (FRAME["$g$"] != "c")))
    ax = lr.plots.coefficients(table, ratios=True, ax=Figure().subplots())
    segments = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(segments[:2].T, np.exp([table.lower[1:3], table.upper[1:3]]))
    assert segments[2, 0] == ax.get_xlim()[0]
    assert [line.get_ydata().tolist() for line in ax.lines if line.get_marker() == "<"] == [[2]]
    assert ax.get_yticklabels()[1].get_text() == r"\$g\$[b]"
    with pytest.raises(ValueError, match="not log-odds"):
        lr.plots.coefficients(compute_table(loss="quadratic"), ratios=True)


def test_effect_plot_holds_other_columns_at_typical_values():
    table = compute_table(exposure="years")
    ax = lr.plots.effect(table, FRAME, "x", ax=Figure().subplots())
    x, mean = ax.lines[0].get_data()
    assert_allclose(mean, table.fit.predict({"x": x, "$g$": ["b"] * len(x)}, exposure=1))
    ax = lr.plots.effect(table, FRAME, "$g$", ax=Figure().subplots())
    band = table.predict({"x": [FRAME.x.median()] * 3, "$g$": list("abc")}, exposure=1)
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1].T, band[1:])
    assert len(lr.plots.effect(table, FRAME, "x", by="$g$", ax=Figure().subplots()).lines) == 3
    with pytest.raises(ValueError, match="column must be one of"):
        lr.plots.effect(table, FRAME, "age")


def test_residual_plot_draws_pearson_residuals():
    table = compute_table()
    ax, mean = lr.plots.residuals(table, ax=Figure().subplots()), table.fit.predict(FRAME)
    assert_allclose(
        ax.collections[0].get_offsets().T, [np.log(mean), (FRAME.y - mean) / mean**0.5], atol=1e-9
    )
