"""The fitted encoding of a model's columns, applied alike to training rows and new rows."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from lr_jax.data.categorical import CategoricalMatrix
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.matrix import Matrix
from lr_jax.preprocessing.batch import Batch, ColumnType
from lr_jax.preprocessing.design import TermBlock, build_design_matrix
from lr_jax.preprocessing.features import Feature, FeatureReader, impute_numbers
from lr_jax.preprocessing.schema_format import format_schema_fields, parse_schema_fields


@dataclass(frozen=True)
class Schema:
    """How columns become terms. The field names are keys of the model file."""

    width: int  # the number of terms
    features: tuple[Feature, ...] | None = None  # None for an unnamed matrix without imputation
    named: bool = False  # whether columns are matched by name, or by index
    missing: str = "error"
    offset: str | bool = False  # the offset's column; True if it was given separately from X
    exposure: str | bool = False  # likewise
    unseen: str = "error"  # the default policy for levels that the fit did not see
    design: tuple[TermBlock, ...] | None = None  # a formula's terms; None for one per feature
    typed: bool = True  # False in version 1, which recorded no durations or time zones

    @cached_property
    def blocks(self) -> tuple[TermBlock, ...]:
        """The terms in order, grouped by the column or formula term that gives them."""
        if self.design is not None:
            return self.design
        unnamed = (Feature(f"x{index}", "number") for index in range(self.width))
        features = unnamed if self.features is None else self.features
        return tuple(TermBlock(feature.name, (feature.to_factor(),)) for feature in features)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        if self.features is None:
            return tuple(f"x{index}" for index in range(self.width))
        return tuple(term for block in self.blocks for term in block.terms)

    @cached_property
    def term_slices(self) -> dict[str, slice]:
        """The coefficients of each column, or with a formula, of each formula term."""
        slices: dict[str, slice] = {}
        stop = 0
        for block in self.blocks:
            start = slices[block.label].start if block.label in slices else stop
            slices[block.label] = slice(start, stop := stop + block.width)
        return slices

    @cached_property
    def column_types(self) -> dict[str, ColumnType]:
        return {f.name: ColumnType(f.kind, f.size) for f in self.features or ()}

    @property
    def column_names(self) -> list[str]:
        return list(self.column_types)

    @cached_property
    def categorical_names(self) -> list[str]:
        return [feature.name for feature in self.features or () if feature.kind == "category"]

    @cached_property
    def numeric_column_count(self) -> int:
        """The width of a batch's `numbers`."""
        if self.features is None:
            return self.width
        return sum(f.size or 1 for f in self.features if f.kind != "category")

    @property
    def has_offset(self) -> bool:
        return bool(self.offset or self.exposure)

    def without_unused_columns(self) -> Schema:
        """Drop the constant categories, which have no term, so that new rows need not have them."""
        if self.features is None or self.design is not None:
            return self
        return replace(self, features=tuple(f for f in self.features if f.to_factor().width))

    def encode(self, batch: Batch, unseen: str | None = None) -> Matrix:
        """Return the batch's design matrix, with one column for each term."""
        if self.features is None:
            return batch.numbers
        if self.design is None and not self.categorical_names:
            return impute_numbers(batch.numbers, self.features)
        reader = FeatureReader(self.features, batch, unseen or self.unseen, self.design or ())
        if self.design is not None or any(map(reader.has_midpoint_rows, self.features)):
            return build_design_matrix(self.blocks, reader.encode_factor, batch.row_count)
        codes, term_slices = [], []
        for feature in self.features:
            if feature.levels:  # code 0 has no term: the reference level, or an unseen one
                level_codes = reader.get_codes(feature.name)
                if feature.full or feature.name in reader.names_with_unseen_levels:
                    level_codes = np.maximum(level_codes + feature.full, 0)
                codes.append(level_codes)
                term_slices.append(self.term_slices[feature.name])
        numbers = impute_numbers(batch.numbers, self.features)
        return CategoricalMatrix.from_levels(numbers, codes, term_slices, self.width)

    def encode_placeholder_row(self) -> Matrix:
        """Return one finite row in the storage that `encode` uses, to be given weight 0."""
        if not self.categorical_names and self.design is None:
            return DenseMatrix(np.zeros((1, self.width)))
        if self.design is not None:
            zero = np.zeros((1, 1))
            return build_design_matrix(
                self.design,
                lambda factor: (
                    (zero.astype(np.intp), zero)
                    if factor.levels
                    else (np.arange(factor.width)[None], zero.repeat(factor.width, 1))
                ),
                1,
            )
        numbers = DenseMatrix(np.zeros((1, self.numeric_column_count)))
        spans = [self.term_slices[name] for name in self.categorical_names]
        return CategoricalMatrix.from_levels(
            numbers, [np.zeros(1, np.intp)] * len(spans), spans, self.width
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON values."""
        return format_schema_fields({f.name: getattr(self, f.name) for f in fields(self)})

    @staticmethod
    def from_dict(content: Any) -> Schema:
        """Restore the result of `to_dict`, or a version 1 schema. Raise ValueError if invalid."""
        return Schema(**parse_schema_fields(content))
