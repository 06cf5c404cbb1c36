"""Numeric columns beside categorical ones that stay as one small integer a row.

A category with L levels stands for L − 1 indicator columns (level 0 is the baseline). Products
with them are look-ups and counts, so their cost does not grow with L. Categories of few levels
share one code, so that one look-up or count serves them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from lr_jax._utils.typing import Array
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.matrix import Matrix, RowSelector
lazy from lr_jax.data.sparse import SparseMatrix

MAX_SHARED_CODE_COUNT = 2048  # combinations of levels: their table stays in the L1 cache


class Category(NamedTuple):
    group: int  # which of the codes it is part of
    levels: Array  # its level under each value of that code
    terms: slice  # the columns of the whole matrix that its indicators are


@dataclass(frozen=True)
class CategoricalMatrix:
    numbers: DenseMatrix
    codes: Array  # (groups, rows)
    number_terms: Array  # the column of the whole matrix that each numeric column is
    categories: tuple[Category, ...]
    column_count: int

    @staticmethod
    def from_levels(
        numbers: DenseMatrix, levels: Sequence[Array], terms: list[slice], column_count: int
    ) -> CategoricalMatrix:
        """From each category's level in each row, and the columns that its indicators are."""
        groups: list[list[int]] = [[]]
        for index, span in enumerate(terms):
            shared = prod(_count_levels(terms[member]) for member in groups[-1])
            if groups[-1] and shared * _count_levels(span) > MAX_SHARED_CODE_COUNT:
                groups.append([])
            groups[-1].append(index)
        codes, categories = np.zeros((len(groups), numbers.shape[0]), np.intp), []
        is_number = np.ones(column_count, bool)
        for group, members in enumerate(groups):
            count = stride = prod(_count_levels(terms[member]) for member in members)
            for member in members:
                stride //= _count_levels(terms[member])
                table = np.arange(count) // stride % _count_levels(terms[member])
                codes[group] *= _count_levels(terms[member])
                codes[group] += levels[member]
                categories.append(Category(group, table, terms[member]))
                is_number[terms[member]] = False
        return CategoricalMatrix(
            numbers, codes, np.flatnonzero(is_number), tuple(categories), column_count
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], self.column_count

    @property
    def nnz_per_row(self) -> float:
        return self.numbers.nnz_per_row + len(self.categories)

    def matvec(self, coef: Array) -> Array:
        z = self.numbers.matvec(coef[..., self.number_terms])
        baseline = np.zeros((*coef.shape[:-1], 1))
        tables: list[Any] = [0] * len(self.codes)
        for group, levels, terms in self.categories:
            tables[group] += np.concatenate([baseline, coef[..., terms]], -1).take(levels, -1)
        for table, codes in zip(tables, self.codes, strict=True):
            z += table.take(codes, axis=-1)
        return z

    def rmatvec(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rmatvec(row) for row in values])
        return self._sum_by_column(self.numbers.rmatvec(values), values)

    def compute_gram(self, weights: Array) -> Array:
        gram = np.diag(self._sum_by_column(0, weights))
        for term, column in zip(self.number_terms, self.numbers.values.T, strict=True):
            gram[term] = gram[:, term] = self.rmatvec(weights * column)
        for (a, rows), (b, columns) in combinations(self._decode_levels(), 2):
            shape = _count_levels(rows), _count_levels(columns)
            pairs = np.bincount(a * shape[1] + b, weights, shape[0] * shape[1]).reshape(shape)
            gram[rows, columns], gram[columns, rows] = pairs[1:, 1:], pairs[1:, 1:].T
        return gram

    def compute_gram_diagonal(self, weights: Array) -> Array:
        return self._sum_by_column(self.numbers.compute_gram_diagonal(weights), weights)

    def to_dense(self) -> Array:
        values = np.zeros(self.shape)
        values[:, self.number_terms] = self.numbers.values
        for levels, terms in self._decode_levels():
            rows = np.flatnonzero(levels)
            values[rows, terms.start + levels[rows] - 1] = 1
        return values

    def take(self, rows: RowSelector) -> CategoricalMatrix:
        codes = self.codes[:, rows] if isinstance(rows, slice) else self.codes.take(rows, axis=1)
        return replace(self, numbers=self.numbers.take(rows), codes=codes)

    def select_columns(self, column_indices: Array) -> Matrix:

        parts = [sparse.csr_array(self.numbers.values)]
        terms = [self.number_terms]
        for levels, span in self._decode_levels():
            parts.append(sparse.eye_array(_count_levels(span), format="csr")[levels][:, 1:])
            terms.append(np.arange(span.start, span.stop))
        order = np.argsort(np.concatenate(terms))
        return SparseMatrix.from_scipy(sparse.hstack(parts, format="csr")[:, order[column_indices]])

    def append_rows(self, others: list[CategoricalMatrix]) -> CategoricalMatrix:
        numbers = self.numbers.append_rows([other.numbers for other in others])
        return replace(self, numbers=numbers, codes=np.hstack([m.codes for m in (self, *others)]))

    def subtract_center(self, center: Array) -> CategoricalMatrix:
        return replace(self, numbers=self.numbers.subtract_center(center[self.number_terms]))

    def estimate_column_medians(self) -> Array:
        medians = np.zeros(self.column_count)
        medians[self.number_terms] = self.numbers.estimate_column_medians()
        return medians

    def count_differing_rows(self, medians: Array) -> Array:
        return self._sum_by_column(
            self.numbers.count_differing_rows(medians[self.number_terms]), None
        )

    def _sum_by_column(self, numeric_sums: Array | float, weights: Array | None) -> Array:
        """A vector over all columns: the numbers' entries as given, and each level's weight."""
        totals = np.empty(self.column_count)
        totals[self.number_terms] = numeric_sums
        sizes = {category.group: len(category.levels) for category in self.categories}
        counts = [np.bincount(self.codes[group], weights, size) for group, size in sizes.items()]
        for group, levels, terms in self.categories:
            totals[terms] = np.bincount(levels, counts[group])[1:]
        return totals

    def _decode_levels(self) -> list[tuple[Array, slice]]:
        """Each category's level in each row, beside its columns."""
        return [(levels.take(self.codes[group]), terms) for group, levels, terms in self.categories]


def _count_levels(terms: slice) -> int:
    """The number of levels, the baseline included."""
    return terms.stop - terms.start + 1
