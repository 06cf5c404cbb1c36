"""Fits to many small groups of rows, as batches of groups of similar size.

The first attempt allows few steps and no aliased columns. The groups that it leaves are pooled for
a second, so that they do not delay the regular groups.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.data.row_block import RowBlock
from lr_jax.data.stacked import StackedMatrix
from lr_jax.losses.probing import compute_recession_signs
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.preconditioning import Preconditioner
from lr_jax.optimizers.newton import Newton
from lr_jax.solvers.batch import (
    MemberSelector,
    can_batch,
    get_converged_mask,
    solve_batch,
    take_members,
)
from lr_jax.solvers.coordinates import compute_mean_gram
from lr_jax.solvers.discriminant import fit_discriminant, has_discriminant_start
from lr_jax.solvers.run import scale_tolerance
from lr_jax.solvers.warm_start import find_initial_params


class GroupedRows(NamedTuple):
    """The rows of group k are `indices[starts[k] : starts[k] + counts[k]]`."""

    indices: IntArray
    starts: IntArray
    counts: IntArray

    def get_row_indices(self, group: int) -> IntArray:
        return self.indices[self.starts[group] : self.starts[group] + self.counts[group]]


class GroupSolutions(NamedTuple):
    """Each field has one entry for each group."""

    is_converged: BoolArray
    is_separated: BoolArray
    is_completely_separated: BoolArray
    params: FloatArray  # original: (intercept, *coef)
    value: FloatArray
    gradient_norm: FloatArray
    step_count: IntArray
    passes: FloatArray
    is_aliased: BoolArray  # for each parameter
    is_separating: BoolArray  # for each parameter


def list_batches(model: LinearModel, rows: GroupedRows, groups: IntArray) -> Iterator[IntArray]:
    """Yield those of `groups` that are worth batching, in batches of similar row counts."""
    block: Any = model.data.in_memory_block
    size = (model.data.column_count + 1) * model.loss.linear_count + model.loss.auxiliary_count
    if not can_batch(model) or block.y.ndim > 1:
        return
    groups = groups[rows.counts[groups] * size**2 <= config.MAX_BATCHED_HESSIAN_COST]
    groups = groups[np.argsort(-rows.counts[groups], kind="stable")]
    negated_counts, start = -rows.counts[groups], 0
    while start < len(groups):
        row_count = -int(negated_counts[start])
        capacity = min(
            config.BATCH_ROW_COUNT // (row_count * model.loss.output_count),
            config.BLOCK_ELEMENT_COUNT // (size * max(row_count, 4 * size)),
        )
        # Padding at most doubles a group's rows.
        similar_end = np.searchsorted(negated_counts, -row_count / 2, side="right")
        end = min(start + max(capacity, 1), int(similar_end))
        yield groups[start:end]
        start = end


def allocate_solutions(group_count: int, shape: tuple[int, ...]) -> GroupSolutions:
    """Return zeros for groups that are not solved yet. `shape` is that of their parameters."""
    flags, masks = np.zeros((3, group_count), bool), np.zeros((2, group_count, shape[-1]), bool)
    numbers = np.zeros((group_count, *shape)), *np.zeros((2, group_count))
    counts = np.zeros(group_count, np.int64), np.zeros(group_count)
    return GroupSolutions._make([*flags, *numbers, *counts, *masks])


class GroupBatch:
    """Each group's columns are centered on its first row, so a constant column is exactly 0.

    Newton's method needs no scaling, so the penalties and bounds keep their original values.
    """

    def __init__(self, model: LinearModel, rows: GroupedRows, groups: IntArray) -> None:
        self._model, counts = model, rows.counts[groups, None]
        positions = np.arange(counts.max())
        indices = rows.indices[rows.starts[groups, None] + np.minimum(positions, counts - 1)]
        block: Any = model.data.in_memory_block
        block = block.take(indices.ravel())
        values = np.asarray(block.X.to_dense()).reshape(*indices.shape, model.data.column_count)
        self.center = np.insert(values[:, 0] * model.has_intercept, 0, 0.0, axis=1)
        columns = np.empty((len(groups), 1 + values.shape[2], len(positions)))
        columns[:, 0] = model.has_intercept
        np.subtract(values.mT, self.center[:, 1:, None], out=columns[:, 1:])
        weights, offset = (v if v is None else v.reshape(indices.shape) for v in block[2:])
        weights = (positions < counts) * (1.0 if weights is None else weights)
        identity = Preconditioner.create_identity(values.shape[2], model.has_intercept)
        y = block.y.reshape(indices.shape).astype(
            np.intp if model.loss.target == "class" else float
        )
        if offset is not None and model.loss.coef_shape:
            offset = offset[:, None]
        self.block = RowBlock(
            StackedMatrix(columns, bool(model.loss.coef_shape)), y, weights, offset
        )
        self.objective = LinearModelObjective(
            model.loss, self.block, weights.sum(axis=1), identity
        ).with_penalty(model.penalty)
        self.is_aliased = np.zeros(self.center.shape, bool)

    def solve(self, diagnose: bool) -> tuple[GroupSolutions, FloatArray]:
        """Return the solutions, and the Hessians in centered coordinates."""
        model, max_step_count = self._model, config.MAX_BATCH_STEP_COUNT
        if not diagnose:
            max_step_count, min_pivot = config.REGULAR_STEP_COUNT, config.MIN_FLOAT64_RCOND
        else:
            self._exclude_aliased_columns()
            min_pivot = config.MIN_GRAM_RCOND
        objective = self.objective
        if not diagnose and model.penalty.is_smooth and has_discriminant_start(model):
            gram = compute_mean_gram(self.block, objective.total_weight[:, None, None])
            start = fit_discriminant(objective, gram)
        else:
            start = find_initial_params(objective)
        heaviest = replace(model.data, total_weight=objective.total_weight.max())
        result = solve_batch(
            self._select_objective,
            Newton(),
            objective.evaluate(objective.penalty.prox(start, 0.0)),
            scale_tolerance(config.TOLERANCE, model._replace(data=heaviest)),
            margin=config.GROUP_MARGIN,
            max_step_count=max_step_count,
            min_initial_pivot=min_pivot if model.loss.can_start_at_zero else -np.inf,
        )
        iterate, is_converged = result.state.iterate, get_converged_mask(result, min_pivot)
        is_separated, is_complete = np.zeros((2, len(is_converged)), bool)
        is_separating = np.zeros_like(self.is_aliased)
        # Without `diagnose`, only a regular first Hessian rules out aliased columns.
        has_known_rank = diagnose or (model.loss.can_start_at_zero & (result.state.step_count > 0))
        failed = np.flatnonzero(~is_converged & has_known_rank)
        if model.may_be_separated and not model.loss.predictor_shape and len(failed):
            params, step = iterate.params[failed], result.newton_direction[failed]
            masks = self._find_separation(failed, params, step)
            is_separated[failed], is_complete[failed], is_separating[failed] = masks
        # The test's Newton step costs nothing more, and doubles the correct digits.
        step = np.where(is_converged[:, None], result.newton_direction, 0)
        self.params = objective.penalty.prox(iterate.params + step, 0.0)
        gradient = objective.penalty.compute_subgradient(iterate.params, iterate.gradient)
        params, gradient = (np.array(objective.to_original(v)) for v in (self.params, gradient))
        center = self.center[:, None] if model.loss.predictor_shape else self.center
        params[..., 0] -= np.vecdot(params, center)
        is_linear = np.arange(model.loss.output_count) < model.loss.linear_count
        gradient += gradient[..., :1] * center * is_linear.reshape(*model.loss.predictor_shape, 1)
        solutions = GroupSolutions(
            is_converged,
            is_separated,
            is_complete,
            params,
            np.subtract(iterate.value, np.where(is_converged, result.suboptimality, 0)),
            np.linalg.norm(gradient.reshape(len(gradient), -1), axis=1),
            np.broadcast_to(result.state.step_count, is_converged.shape),
            np.broadcast_to(iterate.passes, is_converged.shape),
            self.is_aliased,
            is_separating,
        )
        return solutions, result.state.optimizer_state.step.curvature.hessian

    def _select_objective(self, members: MemberSelector) -> LinearModelObjective:
        objective = self.objective
        ridge = objective.ridge[members] if objective.ridge.ndim > 1 else objective.ridge
        block, total_weight = take_members((self.block, objective.total_weight), members)
        return replace(objective, data=block, total_weight=total_weight, ridge=ridge)

    def _exclude_aliased_columns(self) -> None:
        """Zero each column that depends on earlier ones, and give it a ridge to hold it at 0."""
        objective, columns = self.objective, self.block.X.columns
        if not objective.penalty.is_smooth or objective.loss.coef_shape:
            return
        weight_fractions = self.block.get_weights() / objective.total_weight[:, None]
        factor = np.linalg.qr((columns * np.sqrt(weight_fractions)[:, None]).mT, mode="r")
        norms, identity = np.linalg.norm(factor, axis=1), np.eye(columns.shape[1])
        limits = config.ALIASING_TOLERANCE * (norms + abs(self.center))
        is_new = (norms <= limits) & (objective.ridge == 0)
        while True:
            self.is_aliased |= is_new
            ridge = objective.ridge + self.is_aliased
            stacked = [factor * ~self.is_aliased[:, None], np.sqrt(ridge)[:, None] * identity]
            residuals = abs(
                np.linalg.qr(np.concatenate(stacked, axis=1), mode="r").diagonal(0, 1, 2)
            )
            is_dependent = (residuals <= limits) & (ridge == 0)
            if not is_dependent.any():
                break
            # The diagonal of R is unreliable after the first dependent column.
            is_new = is_dependent & (is_dependent.cumsum(axis=1) == 1)
        columns[self.is_aliased] = 0
        self.objective = replace(objective, ridge=ridge)

    def _find_separation(
        self, members: IntArray, params: Any, step: Any
    ) -> tuple[BoolArray, BoolArray, BoolArray]:
        """Return which groups are separated, which completely, and by which parameters.

        The certificate of complete separation is the iterate, which then has positive margins
        only. That of partial separation is the Newton step, which then moves no margin down.
        """
        X, y = take_members(self.block[:2], members)
        signs = compute_recession_signs(self._model.loss, y.ravel()).reshape(y.shape)
        is_free, spreads = self._model.penalty.get_unpenalized_mask(), abs(X.columns).mean(axis=2)
        params, step = params * is_free, step * is_free
        is_complete = (signs * X.matvec(params) > 0).all(axis=1)
        sizes = abs(np.where(is_complete[:, None], params, step)) * spreads
        is_large = sizes > config.PROJECTION_TOLERANCE * sizes.max(axis=1, keepdims=True)
        change = X.matvec(step * is_large)
        # A tolerance relative to each row's own terms cannot be inflated by an outlier.
        noise = StackedMatrix(abs(X.columns)).matvec(abs(step) * is_large) * config.MARGIN_TOLERANCE
        violations = np.where(signs == 0, abs(change), -signs * change)
        is_moving = (signs * change).max(axis=1) > config.MIN_PROJECTED_MARGIN
        is_partial = (violations <= config.MARGIN_VIOLATION_FACTOR * noise).all(axis=1) & is_moving
        max_sizes = sizes[:, 1:].max(axis=1, keepdims=True, initial=0)
        is_chief = sizes > max_sizes / config.CHIEF_COLUMN_DIVISOR
        is_separating = is_large & (is_chief | ~is_complete[:, None])
        return is_complete | is_partial, is_complete, is_separating
