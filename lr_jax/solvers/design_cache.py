"""What all fits to one set of rows share: its subsamples, and the coordinates to work in."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from lr_jax import config
from lr_jax._utils.arrays import retain_freed_memory
from lr_jax._utils.forking import require_jax_process
from lr_jax._utils.linalg import estimate_rcond
from lr_jax._utils.threads import map_in_threads, run_in_background
from lr_jax._utils.typing import Array
from lr_jax.data.dense import DesignMatrix
from lr_jax.data.partitioned import PartitionedData
from lr_jax.data.row_block import RowBlock
from lr_jax.data.subsampling import draw_subsample
from lr_jax.data.tiles import TiledData, can_tile
from lr_jax.losses.derivatives import compute_derivatives
from lr_jax.objectives.block_sums import sum_original_derivatives
from lr_jax.objectives.gram_preconditioned import GramPreconditionedObjective
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.preconditioning import Preconditioner
from lr_jax.solvers import coordinates


class PreconditionedProblem(NamedTuple):
    objective: LinearModelObjective
    subsamples: list[LinearModelObjective]  # the largest first
    aliased: tuple[int, ...]  # the columns that are held at 0


class DesignCache:
    def __init__(self, model: LinearModel) -> None:
        require_jax_process()
        retain_freed_memory()
        self.model, self.config = model, model.config
        self.should_materialize = self.config.is_small and model.data.in_memory_block is not None

    @cached_property
    def subsamples(self) -> list[PartitionedData]:
        """The largest first."""
        model, has_gram = self.model, self.config.use_gram_preconditioner
        is_exempt = self.config.is_small or model.firth or model.loss.is_piecewise_linear
        if is_exempt or not (has_gram or self.config.use_dense_hessian):
            return []
        subsamples = _draw_nested_subsamples(model.data, model.loss.linear_count)
        element_count = model.data.row_count * model.data.column_count
        can_copy = model.can_materialize and element_count <= config.MAX_FLOAT32_ELEMENT_COUNT
        if has_gram and can_copy and not subsamples:
            return [model.data]  # a float32 copy still halves the cost of a pass
        return subsamples

    @cached_property
    def standard(self) -> Preconditioner:
        """Centers and scales the columns. The smallest subsample is enough to set their units."""
        model = self.model
        rows = self.subsamples[-1] if self.subsamples else model.data
        return coordinates.standardize_columns(
            rows, model.has_intercept, can_center=not model.penalty.bounds_intercept
        )

    def precondition(self, penalty: Penalty, is_iterative: bool = False) -> PreconditionedProblem:
        """Return the objective in well-conditioned coordinates.

        With `is_iterative`, spend time now on what makes many evaluations faster.
        """
        use_tiles = is_iterative and self._has_tiles
        use_gram = is_iterative and self.config.use_gram_preconditioner and penalty.allows_whitening
        if use_gram and (block := self.model.data.in_memory_block):
            # The kernel for Hessian products compiles while that for gradients does.
            z = np.zeros((self.model.loss.output_count, 1))
            run_in_background(lambda: compute_derivatives(self.model.loss, z, block.y[:1], None, z))
        preconditioner, aliased = self._select_preconditioner(penalty)
        objective, is_standard = self._standard_objective, preconditioner is self.standard
        if not is_standard:
            objective = self.model.create_objective(preconditioner, self.should_materialize)
        # Tiles multiply X itself, which loses digits unless the transform is mild.
        if use_tiles and not (preconditioner.is_ill_conditioned or preconditioner.has_far_center):
            objective = replace(objective, data=TiledData(**vars(objective.data)))
        if use_gram and is_standard:
            gram = self.subsample_gram if self.subsamples else self.gram
            objective = GramPreconditionedObjective(**vars(replace(objective)), gram=gram)
        objective = objective.with_penalty(penalty)
        designs = self._float32_designs if is_standard else []
        designs = designs or [preconditioner.transform_data(data) for data in self.subsamples]
        subsamples = [
            replace(objective, data=d, total_weight=np.float64(d.total_weight)) for d in designs
        ]
        if subsamples and isinstance(objective, GramPreconditionedObjective):
            noise: dict[str, Any] = {"value_noise": config.FLOAT32_VALUE_NOISE}
            subsamples = [replace(subsample, **noise) for subsample in subsamples]
            objective = replace(objective, subsample=subsamples[0])
        return PreconditionedProblem(objective, subsamples, aliased)

    def whiten_by_curvature(
        self, model: LinearModel, problem: PreconditionedProblem, params: Array
    ) -> PreconditionedProblem | None:
        """Return coordinates in which the Hessian at the original `params` is the identity.

        Return None if that Hessian is singular, or whitening does not apply.
        """
        if model.loss.predictor_shape or not (
            problem.objective.penalty.is_smooth and self.config.use_dense_hessian
        ):
            return None

        def weigh_by_curvature(block: RowBlock) -> RowBlock:
            z = np.asarray(block.take(slice(None)).compute_predictor(params[1:])) + params[0]
            return block._replace(
                weights=abs(compute_derivatives(model.loss, z, block.y, block.weights).hessian)
            )

        data = model.data.map_partitions(weigh_by_curvature)
        total = data.reduce(lambda block: block.get_weights().sum(), np.add)
        if not 0 < total < np.inf:
            return None
        l2 = model.penalty.l2 * model.data.total_weight / total
        preconditioner, aliased = coordinates.orthogonalize_columns(
            replace(data, total_weight=total), self.standard, l2
        )
        if aliased != problem.aliased:
            return None
        preconditioner = replace(preconditioner, is_ill_conditioned=True)
        return PreconditionedProblem(
            model.create_objective(preconditioner, self.should_materialize), [], aliased
        )

    def create_whitening(self, penalty: Penalty) -> Preconditioner:
        """Return coordinates in which the design and the ridge together have unit covariance.

        Under l1, or with very many columns, each column is only centered and scaled.
        """
        standard, l2 = self.standard, penalty.l2 / (self.model.loss.max_curvature or 1)
        if not (penalty.allows_whitening and self.config.use_dense_hessian):
            return standard
        used = np.flatnonzero(standard.scale)
        matrix = (self.gram + np.diag(l2 * standard.scale**2))[np.ix_(used, used)]
        if estimate_rcond(matrix) <= config.MIN_GRAM_RCOND:
            return coordinates.orthogonalize_columns(self.model.data, standard, l2)[0]
        factor, selection = np.linalg.cholesky(matrix).T, np.eye(standard.size)[used]
        return standard.with_whitening(
            selection.T @ np.triu(np.linalg.inv(factor)), factor @ selection
        )

    @cached_property
    def gram(self) -> Array:
        """Of the standardized design, over all rows."""
        return coordinates.compute_mean_gram(
            self._standard_objective.data, self.model.data.total_weight
        )

    @cached_property
    def _standard_objective(self) -> LinearModelObjective:
        return self.model.create_objective(self.standard, self.should_materialize)

    @cached_property
    def _has_tiles(self) -> bool:
        """If so, the first access starts their compilation, which overlaps the subsamples' fits."""
        loss, data = self.model.loss, self.model.data
        if loss.predictor_shape or self.model.firth or not can_tile(data):
            return False
        arguments = sum_original_derivatives, loss, np.float64(0), np.zeros(data.column_count)
        run_in_background(lambda: TiledData(**vars(data)).sum_edges(*arguments))
        return True

    @cached_property
    def subsample_gram(self) -> Array:
        """Of the standardized design, over the smallest subsample."""
        data = self.subsamples[-1]
        return (
            self._float32_copy[1]
            if self._float32_designs
            else coordinates.compute_mean_gram(
                self.standard.transform_data(data), data.total_weight
            )
        )

    @cached_property
    def _float32_copy(self) -> tuple[PartitionedData, Array]:
        design = _copy_as_float32(self.subsamples[-1], self.standard)
        return design, coordinates.compute_mean_gram(design, design.total_weight)

    @cached_property
    def _float32_designs(self) -> list[PartitionedData]:
        """Copies that halve the cost of a Hessian; none if the rows are remote or mostly zeros."""
        block = self.subsamples[0].in_memory_block if self.subsamples else None
        if block is None or block.X.shape[1] > config.MAX_FLOAT32_EXPANSION * block.X.nnz_per_row:
            return []
        smallest, gram = self._float32_copy
        if (
            not estimate_rcond(gram + np.diag(self.standard.scale == 0))
            > config.MIN_SUBSAMPLE_PIVOT
        ):
            return []
        return [*(_copy_as_float32(data, self.standard) for data in self.subsamples[:-1]), smallest]

    def _select_preconditioner(self, penalty: Penalty) -> tuple[Preconditioner, tuple[int, ...]]:
        """Return the standard one, unless the columns are dependent or nearly so."""
        standard, data = self.standard, self.model.data
        if not penalty.allows_whitening:
            return standard, ()
        if self.config.use_dense_hessian:
            ridge = np.diag(standard.transform_ridge(penalty.l2))
            # Columns that are independent on a subsample are so on all rows.
            if (
                self.subsamples
                and estimate_rcond(self.subsample_gram + ridge) > config.MIN_GRAM_RCOND
            ):
                return standard, ()
            if estimate_rcond(self.gram + ridge) > config.MIN_GRAM_RCOND:
                return standard, ()
        elif not (self.config.use_row_space and self.model.can_materialize):
            return standard, ()
        elif np.count_nonzero(penalty.l2) > data.column_count - data.row_count:
            block = self.model.get_dense_block("a fit in the row space")
            return coordinates.restrict_to_row_space(block, standard, penalty.l2), ()
        return coordinates.orthogonalize_columns(data, standard, penalty.l2)


def _draw_nested_subsamples(data: PartitionedData, output_count: int) -> list[PartitionedData]:
    """Return a subsample, a subsample of that, and so on, while each saves work."""
    size = config.select_subsample_size(
        data.row_count, data.column_count, output_count, data.is_streamed
    )
    subsample = draw_subsample(data, size) if size else None
    if subsample is None or 2 * subsample.row_count > data.row_count:
        return []
    return [subsample, *_draw_nested_subsamples(subsample, output_count)]


def _copy_as_float32(data: PartitionedData, standard: Preconditioner) -> PartitionedData:
    (block,) = data.partitions
    order: Literal["C", "F"] = "C" if standard.size < config.MIN_ROW_MAJOR_COLUMN_COUNT else "F"
    columns = np.empty((standard.size, block.row_count), np.float32, order)
    columns[0], length = standard.scale[0], 1 + config.BLOCK_ELEMENT_COUNT // 16 // standard.size

    def copy_rows(start: int) -> None:
        for rows in (slice(k, k + length) for k in range(start, start + 8 * length, length)):
            if rows.start < block.row_count:
                centered = block.X.take(rows).to_dense() - standard.center[1:]
                np.multiply(
                    centered, standard.scale[1:], out=columns[1:, rows].T, casting="same_kind"
                )

    list(map_in_threads(copy_rows, range(0, block.row_count, 8 * length)))
    return replace(
        data, partitions=(block._replace(X=DesignMatrix(columns)),), column_count=standard.size
    )
