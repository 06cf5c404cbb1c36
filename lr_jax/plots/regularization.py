"""Plots for choosing the strength of a penalty."""

from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from lr_jax._utils.typing import FloatArray
from lr_jax.plots.styling import (
    BLUE,
    GREEN,
    ORANGE,
    PALETTE,
    REFERENCE_LINE_STYLE,
    add_legend,
    plot_series,
    prepare_axes,
)

MAX_SCALE_RATIO = 10  # between columns' standard deviations, above which coefficients are rescaled


class Path(Protocol):
    """The attributes of `lr.path`'s result that the plot reads."""

    @property
    def penalty(self) -> str: ...
    @property
    def strengths(self) -> FloatArray: ...
    @property
    def coef(self) -> FloatArray: ...
    @property
    def terms(self) -> tuple[str, ...]: ...
    @property
    def spread(self) -> FloatArray: ...
    @property
    def classes(self) -> tuple[object, ...] | None: ...


class CrossValidation(Protocol):
    """The attributes of `lr.cross_validate`'s result that the plot reads."""

    @property
    def penalty(self) -> str: ...
    @property
    def strengths(self) -> FloatArray: ...
    @property
    def loss(self) -> FloatArray: ...
    @property
    def stderr(self) -> FloatArray: ...
    @property
    def best_strength(self) -> float: ...
    @property
    def one_se_strength(self) -> float: ...


def penalty_path(path: Path, *, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty. The largest few are named and the others are grey.

    If the columns' scales differ widely, coefficients are standardized to be comparable.

    Args:
        path: The result of `lr.path`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> ax = lr.plots.penalty_path(lr.path(lr.Problem(X, y), l2=[1, 0.1, 0.01]))
    """
    scales = path.spread[path.spread > 0]
    is_rescaled = scales.size and scales.max() > MAX_SCALE_RATIO * scales.min()
    label = "coefficient × its column's standard deviation" if is_rescaled else "coefficient"
    ax = _prepare_penalty_axes(ax, path.penalty, path.strengths, label)
    order = np.argsort(path.strengths)
    strengths = np.asarray(path.strengths)[order]
    coef = np.asarray(path.coef)[order] * (path.spread if is_rescaled else 1)
    is_multiclass = coef.ndim == 3
    coef = coef.reshape(len(coef), -1)
    sizes = np.abs(coef).max(axis=0)
    labelled_indices, other_indices = np.split(np.argsort(-sizes, kind="stable"), [len(PALETTE)])
    marker = "." if len(strengths) <= 10 else None
    for index in labelled_indices:
        class_index, term_index = divmod(index, len(path.terms))
        name = path.terms[term_index]
        if is_multiclass and path.classes:
            name += f" (class {path.classes[class_index]})"
        plot_series(ax, strengths, coef[:, index], name, marker=marker)
    # One artist for all the other non-zero paths: a Line2D each would take a millisecond.
    others = coef[:, other_indices[sizes[other_indices] > 0]].T
    segments = np.stack(np.broadcast_arrays(strengths, others), axis=-1)
    ax.add_collection(LineCollection(list(segments), color="0.75", linewidth=0.7, zorder=1))
    ax.axhline(0, **REFERENCE_LINE_STYLE)
    return add_legend(ax)


def cross_validation(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out loss with its standard error, and the two usual choices of strength.

    Args:
        cv: The result of `cross_validate`.
        ax: The axes to draw on and return; by default those of a new figure.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> ax = lr.plots.cross_validation(lr.cross_validate(lr.Problem(X, y), l2=[1, 0.1, 0.01]))
    """
    ax = _prepare_penalty_axes(ax, cv.penalty, cv.strengths, "held-out loss ± one standard error")
    order = np.argsort(cv.strengths)
    strengths, loss, stderr = (
        np.asarray(values)[order] for values in (cv.strengths, cv.loss, cv.stderr)
    )
    ax.plot(strengths, loss, color=BLUE, marker=".")
    ax.fill_between(strengths, loss - stderr, loss + stderr, color=BLUE, alpha=0.2, linewidth=0)
    best, one_se = cv.best_strength, cv.one_se_strength
    ax.axvline(best, color=ORANGE, linestyle="--", label=f"best: {best:.3g}")
    ax.axvline(one_se, color=GREEN, linestyle="-.", label=f"within one error: {one_se:.3g}")
    return add_legend(ax)


def _prepare_penalty_axes(ax: Axes | None, penalty: str, strengths: ArrayLike, ylabel: str) -> Axes:
    ax = prepare_axes(ax, f"{penalty} penalty", ylabel)
    strengths = np.asarray(strengths)
    if strengths.all():
        ax.set_xscale("log")
    elif strengths.any():  # a logarithmic axis would drop the unpenalised fit
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0].min())
    return ax
