"""Separation: a direction along which some rows' losses decrease for ever, and none increases.

A margin is a linear function of a row's predictor. Along such a direction every margin stays at 0,
except that a free margin may grow. Small models find one by linear programming. Large ones
project the fitted parameters on the directions that satisfy those conditions.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linprog
lazy from scipy.sparse.linalg import LinearOperator, cg

from lr_jax import config
from lr_jax._utils.arrays import absolute
from lr_jax._utils.typing import Array, BoolArray
from lr_jax.data.partitioned import PartitionedData, concatenate_results
from lr_jax.data.row_block import RowBlock
from lr_jax.losses.base import Loss
from lr_jax.losses.probing import compute_recession_signs
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.preconditioning import Preconditioner


class Separation(NamedTuple):
    columns: tuple[int, ...]
    is_complete: bool


class _Margins:
    """The margins of a block whose y is a result of `_encode_margins`: shape (outputs, rows)."""

    def __init__(self, block: RowBlock) -> None:
        self.X, (self._reference, is_free) = block.X, np.split(np.asarray(block.y).T, 2)
        self.is_free: BoolArray = is_free > 0
        self.is_used = (block.get_weights() > 0) & ((self._reference == 0) | (len(is_free) == 1))

    def compute_values(self, direction: Array) -> Array:
        z = np.asarray(self.X.matvec(direction))
        values = self._reference * z if len(z) == 1 else (self._reference * z).sum(axis=0) - z
        return np.where(self.is_used, values, 0)

    def apply_transpose(self, values: Array, rows: Any = slice(None)) -> Array:
        """Map multipliers of the margins to multipliers of the predictors."""
        reference = self._reference[:, rows]
        return reference * values if len(values) == 1 else reference * values.sum(axis=0) - values


def find_separation(
    model: LinearModel, standard: Preconditioner, params: Array, aliased: tuple[int, ...]
) -> Separation | None:
    """`params` are the original parameters at which a fit ended."""
    if model.loss.coef_shape and not model.loss.is_shift_invariant:
        return None  # the margins of a user's vector loss are unknown
    params = params[0] if model.loss.auxiliary_count else params  # which are held fixed
    is_free = model.penalty.get_unpenalized_mask() & model.penalty.get_unbounded_mask(params)
    is_free[[1 + index for index in aliased]] = False
    free = replace(standard, scale=standard.scale * is_free)
    data = model.data.map_partitions(lambda b: b._replace(y=_encode_margins(model.loss, b.y)))
    design, direction = free.transform_data(data), np.atleast_2d(free.from_original(params))

    def count_margins(block: RowBlock) -> Array:
        margins = _Margins(block)
        is_free = margins.is_free & margins.is_used
        is_growing = is_free & (margins.compute_values(direction) > 0)
        return np.array([margins.is_used.sum(), is_free.sum(), is_growing.sum()])

    margin_count, free_count, growing_count = design.reduce(count_margins, np.add)
    if growing_count == margin_count:  # name the columns that the classifier chiefly uses
        sizes = abs(direction).max(axis=0)[1:]
        order = np.argsort(-sizes)
        is_chief = sizes[order] > sizes.max(initial=0) / config.CHIEF_COLUMN_DIVISOR
        return Separation(tuple(order[is_chief].tolist()), True)
    if not free_count:
        return None
    if np.count_nonzero(free.scale) * len(direction) <= config.MAX_LINEAR_PROGRAM_SIZE:
        return _solve_linear_program(data, free, len(direction))
    return _project_on_recession_cone(design, direction)


def _encode_margins(loss: Loss, y: Array) -> Array:
    """Return columns that define each margin, and then columns that say whether it is free.

    A scalar loss has the margin ±z. Softmax has the row's own predictor minus each class's.
    """
    y = np.asarray(y)
    if not loss.coef_shape:
        signs = compute_recession_signs(loss, y)
        return np.column_stack([signs + (signs == 0), signs != 0]).astype(np.int8)
    classes = np.arange(loss.output_count)
    probabilities = y if y.ndim == 2 else y[:, None] == classes
    is_reference = probabilities.argmax(axis=1)[:, None] == classes
    return np.hstack([is_reference, probabilities == 0]).astype(np.int8)


def _solve_linear_program(
    data: PartitionedData, free: Preconditioner, output_count: int
) -> Separation | None:
    """Maximize the total free margin. Violated constraints are added until none is left."""
    used, tolerance = np.flatnonzero(free.scale), config.MARGIN_TOLERANCE
    data = data.map_partitions(
        lambda block: block._replace(X=block.X.select_columns(used[used > 0] - 1))
    )
    kept = np.union1d(0, used)
    design = _equilibrate_columns(data, Preconditioner(free.center[kept], free.scale[kept]))

    def normalize_rows(block: RowBlock) -> tuple[_Margins, Array]:
        columns = np.asarray(block.X.columns)
        columns = columns / np.maximum(abs(columns).max(axis=0), config.TINY)
        return _Margins(block._replace(X=block.X._replace(columns=columns))), columns

    def sum_free_margins(block: RowBlock) -> Array:
        margins, _ = normalize_rows(block)
        return margins.X.rmatvec(margins.apply_transpose(1.0 * (margins.is_free & margins.is_used)))

    def find_violations(block: RowBlock, direction: Array) -> tuple[Array, Array, Array]:
        """Return the most violated constraints, and the least and greatest margin."""
        margins, columns = normalize_rows(block)
        values = margins.compute_values(direction)
        violations = np.where(margins.is_free, -values, absolute(values)).ravel()
        worst = np.argsort(-violations)[: max(config.MIN_CONSTRAINTS_PER_ROUND, 2 * direction.size)]
        worst = worst[violations[worst] > config.MARGIN_VIOLATION_FACTOR * tolerance]
        outputs, rows = np.unravel_index(worst, values.shape)
        signs = np.eye(output_count)[:, outputs] * -np.sign(values[outputs, rows])
        constraints = margins.apply_transpose(signs, rows).T[:, :, None] * columns.T[rows, None]
        extremes = values[margins.is_used].min(initial=np.inf), values.max(initial=0)
        return constraints.reshape(len(rows), direction.size), *np.array(extremes)[:, None]  # type: ignore[return-value]

    total = design.reduce(sum_free_margins, np.add).ravel()
    constraints = np.empty((0, len(total)))
    for _ in range(config.MAX_CUTTING_PLANE_ROUNDS):
        solution = linprog(-total, -constraints, np.zeros(len(constraints)), bounds=(-1, 1)).x
        if solution is None or total @ solution <= config.MIN_SEPARATING_MARGIN:
            return None
        direction = solution.reshape(output_count, -1)
        violated, least, greatest = design.reduce(find_violations, concatenate_results, direction)
        if not len(violated):
            is_nonzero = (
                design.reduce(lambda b: abs(np.asarray(b.X.columns)).max(1), np.maximum) > 0
            )
            is_large = _measure_columns(direction) > config.MIN_PROGRAM_COMPONENT
            columns = kept[is_large & is_nonzero & (kept > 0)] - 1
            separation = Separation(tuple(columns.tolist()), bool(least.min() > tolerance))
            return separation if greatest.max() > config.MIN_SEPARATING_MARGIN else None
        constraint_count = max(config.MIN_CONSTRAINTS_PER_ROUND, 4 * len(total))
        worst = np.argsort(violated @ solution)[:constraint_count]
        constraints = np.vstack([constraints, violated[worst]])
    return None


def _equilibrate_columns(data: PartitionedData, free: Preconditioner) -> PartitionedData:
    """Scale by the geometric mean of the non-zero magnitudes, which no outlier can dominate."""

    def sum_logarithms(block: RowBlock) -> Array:
        sizes = abs(np.asarray(block.X.columns)) * (block.get_weights() > 0)
        return np.stack([np.log(sizes + (sizes == 0)).sum(axis=1), (sizes > 0).sum(axis=1)])

    totals, counts = free.transform_data(data, materialize=True).reduce(sum_logarithms, np.add)
    free = replace(free, scale=free.scale / np.exp(totals / np.maximum(counts, 1)))
    return free.transform_data(data, materialize=True)


def _project_on_recession_cone(design: PartitionedData, params: Array) -> Separation | None:
    """Remove from `params` whatever moves a fixed margin, and fix those that then decrease."""
    rejected, tolerance = [params], config.PROJECTION_TOLERANCE

    def get_fixed_mask(margins: _Margins) -> BoolArray:
        is_decreasing = [margins.compute_values(d) < -tolerance for d in rejected]
        return ~margins.is_free | np.any(is_decreasing, axis=0)

    def multiply_block(block: RowBlock, direction: Array) -> Array:
        margins = _Margins(block)
        values = margins.compute_values(direction) * get_fixed_mask(margins)
        return np.asarray(block.X.rmatvec(margins.apply_transpose(values)))

    def measure_margins(block: RowBlock, direction: Array) -> Array:
        margins = _Margins(block)
        values, is_fixed = margins.compute_values(direction), get_fixed_mask(margins)
        return np.array(
            [(values * ~is_fixed).max(), -values.min(), absolute(values * is_fixed).max()]
        )

    def multiply_gram(vector: Array) -> Array:
        return design.reduce(multiply_block, np.add, vector.reshape(params.shape)).ravel()

    operator = LinearOperator((params.size, params.size), multiply_gram, dtype=float)
    rtol, max_iter = config.PROJECTION_CG_TOLERANCE, config.MAX_PROJECTION_CG_ITERATIONS
    for _ in range(config.MAX_PROJECTION_ROUNDS):
        component = cg(operator, multiply_gram(params), rtol=rtol, maxiter=max_iter)[0]
        direction = params - component.reshape(params.shape)
        increase, decrease, drift = design.reduce(measure_margins, np.maximum, direction)
        if increase < config.MIN_PROJECTED_MARGIN or drift > tolerance * increase:
            return None
        if decrease <= tolerance * increase:
            sizes = _measure_columns(direction)[1:]
            columns = np.flatnonzero(sizes > config.MIN_PROJECTION_COMPONENT * sizes.max())
            return Separation(tuple(columns.tolist()), False)
        rejected.append(direction / increase)
    return None


def _measure_columns(direction: Array) -> Array:
    return np.ptp(direction, axis=0) if len(direction) > 1 else abs(direction[0])
