"""A model's input columns, and their values in a batch."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message, Option, RowIndex
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.data.column_list import ColumnListMatrix
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing import labels
from lr_jax.preprocessing.batch import Batch
from lr_jax.preprocessing.design import Entries, Factor, TermBlock
from lr_jax.preprocessing.expressions import Expression


@dataclass(frozen=True)
class Feature:
    """One input column. The field names are keys of the model file."""

    name: str
    kind: str  # a key of KINDS
    levels: tuple[str, ...] = ()  # the reference level first
    exact: bool = False  # whether case and whitespace distinguish levels
    fill: float | str | tuple[float, ...] | None = None  # the imputed value
    size: int = 0  # the length of a list
    full: bool = False  # as in Factor; a formula's factors have their own
    penalized: bool = False

    def to_factor(self) -> Factor:
        expression = Expression.from_column(self.name)
        return Factor(
            self.name, expression, self.levels, self.full, self.penalized, None, self.size
        )

    @property
    def terms(self) -> list[str]:
        return self.to_factor().terms


class FeatureReader:
    """The columns of one batch by name, imputed and matched to the schema's levels."""

    def __init__(
        self,
        features: Sequence[Feature],
        batch: Batch,
        unseen: str = "error",
        design: Sequence[TermBlock] = (),
    ) -> None:
        self._batch, self._unseen, self._design = batch, unseen, design
        self._features = {feature.name: feature for feature in features}
        self._codes: dict[str, IntArray] = {}
        self._entries: dict[Factor, Entries] = {}
        self.names_with_unseen_levels: set[str] = set()

    def get_codes(self, name: str) -> IntArray:
        """Return each row's index into the feature's levels, or UNSEEN_CODE."""
        if name not in self._codes:
            feature = self._features[name]
            codes = labels.match_labels(self._batch.categories[name], feature.levels, feature.exact)
            if codes.min(initial=0) < 0:
                self._check_unseen_levels(feature, codes == labels.UNSEEN_CODE)
                fill_code = 0 if feature.fill is None else feature.levels.index(feature.fill)
                codes[codes == labels.MISSING_CODE] = fill_code
            self._codes[name] = codes
        return self._codes[name]

    def has_midpoint_rows(self, feature: Feature) -> bool:
        """Return True if an unseen level gives the feature's single indicator the value ½."""
        if not feature.penalized or feature.full:
            return False
        self.get_codes(feature.name)
        return feature.name in self.names_with_unseen_levels

    def get_values(self, name: str) -> FloatArray:
        """Return a numeric column, or the numbers that label a category."""
        if name not in self._batch.categories:
            return self._numbers[:, self._batch.numeric_indices[name]]
        column, fill = self._batch.categories[name], self._features[name].fill
        numbers: list[Any] = [*column.labels, math.nan if fill is None else fill]
        try:
            return np.array(numbers, np.float64)[column.codes]
        except ValueError, TypeError, OverflowError:
            raise InputTypeError(
                f"the formula computes with column {name!r}, which holds labels such as "
                f"{format_list(column.labels, 3)}",
                argument="formula",
                column=name,
            ) from None

    def evaluate(self, expression: Expression) -> FloatArray:
        return expression.evaluate(self.get_values, self._batch.locate_row)

    def encode_factor(self, factor: Factor) -> Entries:
        if factor.levels:
            return factor.encode_levels(self.get_codes(factor.expression.value))
        if factor not in self._entries:
            values = self.evaluate(factor.expression)
            values = factor.basis.evaluate(values) if factor.basis else values
            self._entries[factor] = np.arange(factor.width)[None], values.reshape(-1, factor.width)
        return self._entries[factor]

    @cached_property
    def _numbers(self) -> FloatArray:
        return impute_numbers(
            self._batch.numbers.take(slice(None)), list(self._features.values())
        ).values

    def _check_unseen_levels(self, feature: Feature, is_unseen: Any) -> None:
        if not is_unseen.any():
            return
        self.names_with_unseen_levels.add(feature.name)
        if self._unseen == "baseline":
            return
        column = self._batch.categories[feature.name]
        unseen_labels = [column.labels[code] for code in np.unique(column.codes[is_unseen])]
        row = RowIndex(self._batch.locate_row(int(is_unseen.argmax())))
        cause = Message(
            t"column {feature.name!r} has {format_list(unseen_labels)} (first at row {row}), "
            t"which the model has not seen"
        )
        factors = (f for block in self._design for f in block.factors)
        is_penalized = feature.penalized or any(
            f.penalized and f.label == feature.name for f in factors
        )
        effect = "with no effect of that column" if is_penalized else f"as {feature.levels[0]!r}"
        # A majority of unseen rows suggests a differently coded column, not a few rare levels.
        if self._unseen == "error" or is_unseen.mean() > 0.5:
            remedy = t"Pass {Option('unseen', 'baseline')} to score such rows {effect}"
            raise InputValueError(cause, column=feature.name, remedy=remedy)
        warnings.warn(f"{cause}. Such rows are scored {effect}.", stacklevel=2)


def impute_numbers(numbers: Any, features: Sequence[Feature]) -> Any:
    """Replace the missing values in a batch's `numbers` with the features' fills, if any."""
    if not features or features[0].fill is None:
        return numbers
    numbers = numbers.take(slice(None)) if isinstance(numbers, ColumnListMatrix) else numbers
    fills: list[Any] = [feature.fill for feature in features if feature.kind != "category"]
    if isinstance(numbers, DeviceMatrix):
        return replace(numbers, fills=np.hstack(fills))
    if (
        not isinstance(numbers, DenseMatrix)
        or not (mask := np.isnan(np.asarray(numbers.values))).any()
    ):
        return numbers
    return DenseMatrix(np.where(mask, np.hstack(fills), numbers.values))
