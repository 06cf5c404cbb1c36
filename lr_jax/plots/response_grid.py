"""A fit's response on a grid of its input columns, and where it crosses the cutoff."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lr_jax._utils.typing import FloatArray
from lr_jax.plots.plot_data import (
    Model,
    PlotData,
    create_grid_inputs,
    get_metadata,
)
lazy from lr_jax.fit import Fit

type View = tuple[FloatArray, FloatArray]  # the lower and upper corners

_PIXELS_PER_SIDE = 400


def compute_view(fits: Mapping[str, Model], data: PlotData) -> View:
    """A formula or a model_fn may be undefined outside the data, so it gets no margin."""
    has_margin = all(map(is_linear, fits.values()))
    return data.compute_bounds() if has_margin else data.compute_bounds(0)


def is_linear(fit: Model) -> bool:
    """Return True if z is linear in the input columns."""
    return isinstance(fit, Fit) and fit.schema.design is None


def create_pixel_grid(view: View) -> FloatArray:
    """Return the centers of the pixels that tile `view`, with shape (rows, columns, 2)."""
    centers = np.linspace(*view, 2 * _PIXELS_PER_SIDE + 1)[1::2]
    return np.stack(np.meshgrid(*centers.T), axis=-1)


def evaluate_on_grid(
    fit: Model,
    method: Callable[..., FloatArray],
    grid: FloatArray,
    names: Sequence[str],
    offset: float | None,
) -> FloatArray:
    """Call `fit.predict` or `fit.decision_function`. `offset` includes the log of any exposure."""
    inputs = create_grid_inputs(get_metadata(fit), grid.reshape(-1, len(names)), names)
    return method(inputs, offset=offset or 0.0, exposure=1.0).reshape(grid.shape[:-1])


def select_response(model: Model) -> Callable[..., FloatArray]:
    """Return `predict`, or `decision_function` for a classifier that has only scores."""
    return model.decision_function if has_only_scores(get_metadata(model)) else model.predict


def has_only_scores(fit: Fit) -> bool:
    return fit.classes is not None and fit.link is None and fit.inverse_link is None


def get_response_cutoff(fit: Fit) -> float:
    return fit.threshold if has_only_scores(fit) else fit.cutoff


def compute_line_ends(coef: FloatArray, level: float, view: View) -> FloatArray:
    """Return two points outside `view` on the line x·coef = level, or none if it misses `view`.

    The view is scaled to [−1, 1]², so that no angle or ratio of units loses precision.
    """
    low, high = view
    center, half_width = (low + high) / 2, (high - low) / 2
    normal, center_distance = coef * half_width, level - coef @ center
    if not abs(center_distance) < np.abs(normal).sum():  # also if coef is 0
        return np.empty((0, 2))
    length = np.hypot(*normal)
    unit = normal / length
    ends = center_distance / length * unit + np.outer([-2, 2], [-unit[1], unit[0]])
    return center + half_width * ends
