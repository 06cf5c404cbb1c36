"""One model under a decreasing sequence of penalties, a batch of them at a time.

The members of a batch share each pass over the data, and on many rows one Gram matrix too. Each
starts where the quadratic model at the previous optimum predicts. Where that model leaves most
coefficients at 0, the batch is fitted on the other columns. A wide lasso goes to `WidePath`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lr_jax import config
from lr_jax._utils.linalg import get_diagonal
from lr_jax._utils.threads import limit_blas_threads
from lr_jax._utils.typing import Array, BoolArray, FloatArray
from lr_jax.data.row_block import RowBlock
from lr_jax.data.stacked import SharedMatrix
from lr_jax.objectives.base import Curvature, Iterate
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.optimizers.newton import Newton
from lr_jax.optimizers.quasi_newton import QuasiNewton
from lr_jax.optimizers.subproblem import solve_subproblem
from lr_jax.solvers.batch import (
    ALL_MEMBERS,
    MemberSelector,
    can_batch,
    get_converged_mask,
    solve_batch,
)
from lr_jax.solvers.column_subset import ColumnSubsetSolver
from lr_jax.solvers.convergence import ConvergenceReport, check_convergence_on_subsample
from lr_jax.solvers.design_cache import DesignCache
from lr_jax.solvers.diagnosis import Solution
from lr_jax.solvers.run import scale_tolerance
from lr_jax.solvers.second_order import Solver
from lr_jax.solvers.warm_start import find_initial_params
from lr_jax.solvers.wide_path import WidePath
from lr_jax.solvers.working_set import WorkingSet
from lr_jax.status import Status


def solve_path(
    model: LinearModel,
    solver: Solver | WorkingSet | ColumnSubsetSolver,
    penalties: Sequence[Penalty],
    starts: FloatArray | None = None,
    is_solver_warm: bool = False,
) -> Iterator[Solution]:
    """Yield each penalty's solution, from `solver` itself where a batch does not give it.

    `starts` are original parameters near each optimum, such as those of another fold.
    `is_solver_warm` says that `solver` has an optimum near the first to start from.
    """
    path: _Path | WidePath | None = None
    if can_batch(model) and not model.loss.predictor_shape:
        column_count = model.data.column_count
        is_wide = column_count >= config.MIN_WIDE_PATH_COLUMN_COUNT
        is_wide &= model.data.row_count < config.MAX_WIDE_PATH_ASPECT_RATIO * column_count
        if isinstance(solver, WorkingSet) or (is_wide and not model.penalty.is_smooth):
            path = WidePath(model)
        elif isinstance(solver, Solver):
            path = _Path(solver.cache)
    index, previous, is_solver_current = 0, None, True
    while index < len(penalties):
        solutions: Sequence[Solution | None] = [None]
        if isinstance(path, WidePath):
            if previous is not None:
                solutions = [path.solve_penalty(penalties[index], previous)]
        elif path and (previous is not None or starts is not None or not (index or is_solver_warm)):
            batch = penalties[index : index + path.get_batch_size()]
            # An l1 strength of 0 makes the penalty smooth, which changes the method.
            batch = [penalty for penalty in batch if penalty.is_smooth == batch[0].is_smooth]
            given = None if starts is None else starts[index : index + len(batch)]
            with limit_blas_threads():
                solutions = path.solve(batch, previous, given)
        for batched in solutions:
            start = None if is_solver_current else previous
            solution = batched or solver.solve(penalties[index], start)
            previous = solution.params if solution.status == Status.CONVERGED else None
            index, is_solver_current = index + 1, batched is None
            yield solution


class _Path:
    """Parameters go in and come out in original coordinates."""

    def __init__(self, cache: DesignCache) -> None:
        self._cache, self.model = cache, cache.model
        cost = cache.model.data.row_count * cache.standard.size**2
        self._is_exact = cost <= config.MAX_BATCHED_HESSIAN_COST  # each member has its own Hessian
        is_wide = cache.standard.size >= config.MIN_RESTRICTED_COLUMN_COUNT
        self._can_restrict = is_wide and not self._is_exact
        # The last batch's last solution, and the mean loss's gradient there, which saves a pass.
        self._last_params: Array | None = None
        self._last_iterate: Iterate | None = None

    def get_batch_size(self) -> int:
        capacity = config.BATCH_HESSIAN_ELEMENT_COUNT // self._cache.standard.size**2
        return int(np.clip(capacity, 1, config.PENALTY_BATCH_SIZE))

    def solve(
        self, penalties: Sequence[Penalty], previous: Any, starts: FloatArray | None = None
    ) -> list[Solution | None]:
        """Solve one or more of the first penalties. None marks one that must be fitted alone.

        `previous` is the last optimum, or None at the start of the path.
        """
        if starts is not None:
            return self._solve_members(penalties, starts)
        can_restrict = self._can_restrict and not penalties[0].is_smooth
        if previous is None and not can_restrict:
            return [None]
        if (objectives := self._create_objectives(penalties[-1])) is None:
            return [None] * len(penalties)
        starts, is_candidate = self._predict_optima(objectives, penalties, previous)
        is_candidate = np.logical_or.accumulate(is_candidate)
        count = int((is_candidate.mean(axis=1) <= config.MAX_RESTRICTED_FRACTION).sum())
        if can_restrict and count >= min(config.MIN_RESTRICTED_BATCH_SIZE, len(penalties)):
            return self._solve_restricted(
                objectives[0], penalties[:count], starts[:count], is_candidate[count - 1]
            )
        return [None] if previous is None else self._solve_members(penalties, starts)

    def _solve_restricted(
        self,
        objective: LinearModelObjective,
        penalties: Sequence[Penalty],
        starts: FloatArray,
        is_used: BoolArray,
    ) -> list[Solution | None]:
        """Fit the parameters `is_used`. A member that needs others continues with all of them."""
        indices, params = np.flatnonzero(is_used), starts * is_used
        path = _Path(DesignCache(self.model.select_columns(indices[1:] - 1)))
        solutions = path.solve([p.take(indices) for p in penalties], None, starts[:, indices])
        for k, solution in enumerate(solutions):
            if solution:
                params[k, indices] = solution.params
                solutions[k] = solution._replace(params=params[k])
        objective = _create_batch(objective, penalties, None)
        iterate = objective.evaluate(objective.preconditioner.from_original(params))
        self._store_last_optimum(objective, iterate, solutions[-1])
        limits = (1 + config.TOLERANCE) * objective.penalty.l1
        is_optimal = is_used | (abs(iterate.gradient) <= limits)
        if pending := [k for k, s in enumerate(solutions) if s and not is_optimal[k].all()]:
            results = self._solve_members([penalties[k] for k in pending], params[pending])
            for k, solution in zip(pending, results, strict=True):
                solutions[k] = solution
        return solutions

    def _solve_members(
        self, penalties: Sequence[Penalty], starts: FloatArray
    ) -> list[Solution | None]:
        if (objectives := self._create_objectives(penalties[-1])) is None:
            return [None] * len(penalties)
        tol = scale_tolerance(config.TOLERANCE, self.model)

        def select_objective(
            members: MemberSelector, data_index: int = 0, combine: Any = np.min
        ) -> LinearModelObjective:
            """By default its Hessians are lower bounds, which cannot hide a possible decrease."""
            selected = [penalties[k] for k in np.arange(len(penalties))[members]]
            return _create_batch(
                objectives[data_index], selected, None if self._is_exact else combine
            )

        def check_on_subsample(iterate: Iterate, previous: Any) -> ConvergenceReport:
            subsample = select_objective(ALL_MEMBERS, 1)
            return check_convergence_on_subsample(objective, subsample, iterate, tol, previous)

        objective = select_objective(ALL_MEMBERS)
        params = objective.penalty.prox(np.array(list(map(objective.from_original, starts))), 0.0)
        if self._is_exact:
            iterate, optimizer = objective.evaluate(params), Newton()
        else:
            iterate, curvature = _estimate_curvature(objectives, penalties, params)
            optimizer = QuasiNewton(curvature)
        check = check_on_subsample if len(objectives) > 1 else None
        result = solve_batch(select_objective, optimizer, iterate, tol, check=check)
        iterate, step = result.state.iterate, result.state.optimizer_state.step
        # The optimizer's next step costs nothing more, and adds correct digits.
        params = objective.to_original(objective.penalty.prox(iterate.params + step.direction, 0.0))
        values = iterate.value - step.predicted_decrease
        solutions = [
            Solution(params[k], float(values[k]), np.nan, Status.CONVERGED) if is_solved else None
            for k, is_solved in enumerate(get_converged_mask(result) & np.isfinite(values))
        ]
        self._store_last_optimum(objective, iterate, solutions[-1])
        return solutions

    def _store_last_optimum(
        self, objective: LinearModelObjective, iterate: Iterate, solution: Solution | None
    ) -> None:
        if solution:
            gradient = iterate.gradient - objective.evaluate_penalty(iterate.params)[1]
            self._last_params = solution.params
            self._last_iterate = Iterate(iterate.params[-1], iterate.value[-1], gradient[-1], 0.0)

    def _predict_optima(
        self, objectives: list[LinearModelObjective], penalties: Sequence[Penalty], previous: Any
    ) -> tuple[FloatArray, BoolArray]:
        """Minimize each penalty plus the quadratic model of the loss at `previous`.

        Also return which parameters are then nonzero, or near a violation of their KKT conditions.
        """
        unpenalized = Penalty(np.zeros(len(penalties[0].l2)))
        mean_loss, sampled_loss = (objectives[k].with_penalty(unpenalized) for k in (0, -1))
        iterate = self._last_iterate
        if previous is None:
            iterate = mean_loss.evaluate(find_initial_params(mean_loss))
        elif iterate is None or self._last_params is not previous:
            iterate = mean_loss.evaluate(mean_loss.from_original(previous))
        hessian, _, scale = sampled_loss.compute_curvature(iterate)
        objective = _create_batch(objectives[0], penalties, None)
        params, zeros = np.tile(iterate.params, (len(penalties), 1)), np.zeros(len(penalties))
        gradient = iterate.gradient + objective.evaluate_penalty(params)[1]
        hessians = hessian + objective.ridge_hessian
        curvature = Curvature(hessians, get_diagonal(hessians), zeros + scale)
        step = solve_subproblem(curvature, Iterate(params, zeros, gradient, 0.0), objective.penalty)
        # A larger decrease than the loss's own scale is outside the range of the model.
        is_trusted = (step.predicted_decrease < scale) & (step.min_pivot > 0)
        starts = objective.to_original(params + np.where(is_trusted[:, None], step.direction, 0))
        is_candidate = np.ones(params.shape, bool)
        if not objective.penalty.is_smooth:
            slopes = abs(gradient + step.direction @ hessian)
            is_near = slopes >= config.MIN_BATCH_CANDIDATE_RATIO * objective.penalty.l1
            is_candidate = is_near | (starts != 0) | ~is_trusted[:, None]
        return np.asarray(starts), is_candidate

    def _create_objectives(self, weakest: Penalty) -> list[LinearModelObjective] | None:
        """Return the objective and that of a subsample, unless the columns need whitening."""
        if not self._cache.config.use_dense_hessian:
            return None
        objective, subsamples, _ = self._cache.precondition(weakest)
        return [objective, *subsamples[:1]] if objective.preconditioner.is_diagonal else None


def _estimate_curvature(
    objectives: list[LinearModelObjective], penalties: Sequence[Penalty], params: Array
) -> tuple[Iterate, Curvature]:
    """Use all rows if their Gram matrix costs about one pass, which it then saves."""
    estimate = _create_batch(objectives[0], penalties, np.mean)
    max_size = config.GRAM_COLUMNS_PER_MEMBER * len(params)
    is_cheap = params.shape[1] <= max_size or len(objectives) == 1
    if is_cheap and not isinstance(estimate.data, RowBlock):
        return estimate.evaluate_with_curvature(params)
    iterate = estimate.evaluate(params)
    return iterate, _create_batch(objectives[-1], penalties, np.mean).compute_curvature(iterate)


def _create_batch(
    objective: LinearModelObjective,
    penalties: Sequence[Penalty],
    combine_weights: Callable[..., Array] | None,
) -> LinearModelObjective:
    data: Any = objective.data
    if isinstance(data, RowBlock):
        data = data._replace(X=SharedMatrix(data.X, combine_weights))
    else:
        transform = data.transform or (lambda X: X)
        data = replace(
            data,
            transform=lambda X: SharedMatrix(transform(X), combine_weights),
            min_row_width=config.ROW_WIDTH_PER_MEMBER * len(penalties),
            is_costly=data.row_count * len(penalties) >= config.BATCH_ROW_COUNT,
        )
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *penalties)
    return replace(objective, data=data).with_penalty(stacked)
