"""Average marginal effects of the original columns on the mean response."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import format_table
from lr_jax._utils.typing import FloatArray
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputValueError
from lr_jax.inference.distributions import compute_p_value, compute_quantile
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.formatting import format_value
from lr_jax.inference.mean_response import differentiate_mean, differentiate_mean_twice
from lr_jax.objectives.preconditioning import PreconditionedMatrix
from lr_jax.preprocessing.batch import Batch
from lr_jax.preprocessing.columns import LabelColumn
from lr_jax.preprocessing.features import FeatureReader
from lr_jax.preprocessing.prediction import iterate_batches
from lr_jax.preprocessing.schema import Schema
from lr_jax.preprocessing.statistics import drop_incomplete_rows

# A formula is evaluated in NumPy, so its terms' derivatives are central differences. Their
# relative error is about 1e-10 with this step.
RELATIVE_STEP, MIN_STEP_IN_SPREADS = 1e-5, 1e-8
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True, repr=False)
class MarginalEffects:
    """One entry for each of `terms`. With `classes`, each array has a row for each of them."""

    terms: tuple[str, ...]
    estimate: FloatArray
    stderr: FloatArray
    p_value: FloatArray
    lower: FloatArray
    upper: FloatArray
    classes: tuple[Any, ...] | None = None

    def __repr__(self) -> str:
        names = [f"{c}: {term}" for c in self.classes or () for term in self.terms] or self.terms
        arrays = self.estimate, self.stderr, self.p_value, self.lower, self.upper
        formatted_columns = [
            [format_value(value, spec) for value in values.ravel()]
            for values, spec in zip(arrays, (".6g", ".6g", ".3g", ".4g", ".4g"), strict=True)
        ]
        header = ["", "effect", "stderr", "p", "lower", "upper"]
        return "Average marginal effects\n" + format_table(
            header, zip(names, *formatted_columns, strict=True)
        )


class _Sums(NamedTuple):
    """Over rows, for each output of the mean response."""

    effect: FloatArray  # (outputs,)
    gradient: FloatArray  # (outputs, parameters)

    def add_scaled(self, other: _Sums, scale: int = 1) -> _Sums:
        return _Sums(self.effect + scale * other.effect, self.gradient + scale * other.gradient)


def compute_marginal_effects(estimation: Estimation, X: Any = None) -> MarginalEffects:
    objective, problem = estimation.get_linear_objective("get_marginal_effects"), estimation.problem
    if not objective.loss.has_mean:
        cause = f"the loss {objective.loss.name!r} has no mean response for a column to affect"
        raise InputValueError(cause, remedy="Give the Loss an inverse_link")
    schema = problem.schema
    if X is not None:
        batches = (drop_incomplete_rows(b, schema.missing) for b in iterate_batches(schema, X))
    elif problem.inputs.batch is None or problem.data.distributed:
        cause = "the rows of a scan or of a distributed problem are not kept"
        raise InputValueError(cause, argument="X", remedy="Pass the rows to average over, as X")
    else:
        batches = (batch for batch in [problem.inputs.batch])
    totals: dict[str, _Sums] = {}
    total_weight = 0.0
    for batch in filter(lambda batch: batch.row_count, batches):
        calculator = _EffectCalculator(estimation, batch)
        total_weight += calculator.weights.sum()
        for name, sums in calculator.iterate_effects():
            totals[name] = totals[name].add_scaled(sums) if name in totals else sums
    if not totals:
        raise InputValueError("there is no column, or no row, to compute an effect from")
    estimate, gradients = (
        np.stack(parts, axis=1) / total_weight for parts in zip(*totals.values(), strict=True)
    )
    stderr = np.linalg.norm(gradients @ estimation.covariance.factor.T, axis=-1)
    stderr[stderr == 0] = np.nan  # the column is aliased or fixed
    classes = (problem.classes or tuple(range(len(estimate)))) if len(estimate) > 1 else None
    estimate, stderr = (estimate, stderr) if classes else (estimate[0], stderr[0])
    df = estimation.covariance.df
    margins = compute_quantile(estimation.level, df) * stderr
    p_value = compute_p_value(estimate / stderr, df)
    return MarginalEffects(
        tuple(totals), estimate, stderr, p_value, estimate - margins, estimate + margins, classes
    )


class _EffectCalculator:
    def __init__(self, estimation: Estimation, batch: Batch) -> None:
        self._objective = objective = estimation.get_linear_objective("get_marginal_effects")
        self._original_params = objective.to_original(estimation.optimum.params)
        self._schema: Schema = estimation.problem.schema
        self._batch, self._offset = batch, batch.compute_offset()
        weights = batch.get_vector("weights")
        is_population = estimation.statistics.weight_type in ("frequency", "sampling", None)
        if weights is not None and is_population:
            self.weights = weights
        else:
            self.weights = np.ones(batch.row_count)

    def iterate_effects(self) -> Iterator[tuple[str, _Sums]]:
        schema = self._schema
        if schema.features is None:
            yield from zip(schema.terms, self._differentiate_columns(), strict=True)
            return
        features = {feature.name: feature for feature in schema.features}
        factors = [factor for block in schema.blocks for factor in block.factors]
        slopes = self._differentiate_columns() if schema.design is None else []
        for name in dict.fromkeys(name for f in factors for name in f.expression.column_names):
            feature = features[name]
            expressions = [f.expression for f in factors if name in f.expression.column_names]
            if feature.levels:
                baseline, *others = (
                    self._sum_means(self._set_level(name, level), self.weights)
                    for level in feature.levels
                )
                for level, sums in zip(feature.levels[1:], others, strict=True):
                    yield f"{name}[{level}]", sums.add_scaled(baseline, -1)
            elif schema.design is None:
                yield from zip(feature.terms, slopes[schema.term_slices[name]], strict=True)
            elif any(
                node.kind == "operator" and node.value in COMPARISONS
                for e in expressions
                for node in e.iterate_nodes()
            ):
                unknown = self._sum_means(self._batch, self.weights * np.nan)
                yield name, unknown  # a step has no derivative
            else:
                for entry, term in enumerate(feature.terms):
                    yield term, self._differentiate_formula(name, entry)

    def _set_level(self, name: str, level: str) -> Batch:
        column = LabelColumn(np.zeros(self._batch.row_count, np.intp), [level])
        return replace(self._batch, categories=self._batch.categories | {name: column})

    def _differentiate_formula(self, name: str, entry: int) -> _Sums:
        values = np.array(self._batch.numbers.take(slice(None)).to_dense())
        imputed = FeatureReader(self._schema.features or (), self._batch).get_values(name)
        x = imputed.reshape(len(values), -1)[:, entry]
        index = np.ravel(np.arange(values.shape[1])[self._batch.numeric_indices[name]])[entry]
        spread = x.std() or abs(x[0]) or 1.0
        steps = np.maximum(
            RELATIVE_STEP * np.minimum(np.where(x == 0, spread, abs(x)), spread),
            MIN_STEP_IN_SPREADS * spread,
        )
        weights, ends = self.weights / ((x + steps) - (x - steps)), []
        for end in (x + steps, x - steps):
            values[:, index] = end
            try:
                ends.append(
                    self._sum_means(replace(self._batch, numbers=DenseMatrix(values)), weights)
                )
            except InputValueError:  # a row is at the edge of a term's domain, as 0 is for sqrt
                return self._sum_means(self._batch, weights * np.nan)
        return ends[0].add_scaled(ends[1], -1)

    def _differentiate_columns(self) -> list[_Sums]:
        """Without a formula, a column's derivative is its coefficients times the link's."""
        objective, loss = self._objective, self._objective.loss
        block, z = self._encode_batch(self._batch)
        slopes, curvatures = differentiate_mean_twice(loss, z)
        total_slopes = slopes @ self.weights  # (means, outputs)
        cross = np.array(
            [
                self._apply_transpose(block, c * self.weights)
                for c in curvatures.reshape(-1, *slopes.shape[1:])
            ]
        )
        cross = cross.reshape(*total_slopes.shape, -1)
        size = objective.parameter_count
        jacobian = np.reshape(objective.to_original(np.eye(size)), (size, loss.output_count, -1))
        coef = np.atleast_2d(self._original_params)
        return [
            _Sums(
                total_slopes @ coef[:, j], coef[:, j] @ cross + total_slopes @ jacobian[:, :, j].T
            )
            for j in range(1, coef.shape[1])
        ]

    def _sum_means(self, batch: Batch, weights: FloatArray) -> _Sums:
        block, z = self._encode_batch(batch)
        means, slopes = differentiate_mean(self._objective.loss, z)
        gradients = [self._apply_transpose(block, values * weights) for values in slopes]
        return _Sums(means @ weights, np.array(gradients))

    def _encode_batch(self, batch: Batch) -> tuple[RowBlock, FloatArray]:
        X, objective = self._schema.encode(batch).take(slice(None)), self._objective
        z = objective.loss.compute_predictor(self._original_params, X, self._offset)
        design = PreconditionedMatrix(X, objective.preconditioner).subtract_center()
        return RowBlock(design, self.weights), np.atleast_2d(z)

    def _apply_transpose(self, block: RowBlock, values: FloatArray) -> FloatArray:
        count = self._objective.loss.linear_count
        return np.append(block.X.rmatvec(values[:count]), values[count:].sum(axis=-1))
