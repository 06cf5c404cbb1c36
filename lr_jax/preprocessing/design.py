"""The terms of a model as products of factors, and the design matrix that they give."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
lazy from scipy import sparse

from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.data.categorical import CategoricalMatrix
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.matrix import Matrix
from lr_jax.preprocessing.bases import Basis
from lr_jax.preprocessing.expressions import Expression
from lr_jax.preprocessing.labels import UNSEEN_CODE
lazy from lr_jax.data.sparse import SparseMatrix

# A number crossed with more levels than this makes the whole design matrix sparse.
MAX_DENSE_LEVEL_COUNT = 32

# The stored entries of each row: (column indices, values), broadcastable to (rows, entries).
type Entries = tuple[IntArray, FloatArray]


@dataclass(frozen=True)
class Factor:
    """A category, or one or more numeric columns computed from an expression."""

    label: str
    expression: Expression
    levels: tuple[str, ...] = ()  # of a category, the reference level first
    full: bool = False  # whether the reference level has a term too
    penalized: bool = False  # whether an unseen level has no effect, or that of the reference
    basis: Basis | None = None
    list_size: int = 0  # of a list column

    @property
    def width(self) -> int:
        if self.levels:
            return len(self.levels) - (not self.full)
        return self.basis.size if self.basis else self.list_size or 1

    @property
    def terms(self) -> list[str]:
        """A basis numbers its columns from 1, as R does, and a list its entries from 0."""
        if not (self.levels or self.basis or self.list_size):
            return [self.label]
        first = int(bool(self.basis))
        suffixes = self.levels[not self.full :] if self.levels else range(first, first + self.width)
        return [f"{self.label}[{suffix}]" for suffix in suffixes]

    def encode_levels(self, codes: IntArray) -> Entries:
        """Return each row's indicator, given its index into `levels` or UNSEEN_CODE."""
        indices = np.maximum(codes, 0) - (not self.full)
        values = (indices >= 0).astype(np.float64)
        if self.penalized:
            # Midway between two levels is where a term for each, equally penalized, would be 0.
            values[codes == UNSEEN_CODE] = 0 if self.full else 0.5
        return np.maximum(indices, 0)[:, None], values[:, None]


@dataclass(frozen=True)
class TermBlock:
    """All products of the factors' columns. The first factor's index varies fastest, as in R."""

    label: str  # of the formula term; one term can need several blocks for a full-rank coding
    factors: tuple[Factor, ...]

    @cached_property
    def width(self) -> int:
        return prod(factor.width for factor in self.factors)

    @cached_property
    def nnz_per_row(self) -> int:
        return prod(factor.width for factor in self.factors if not factor.levels)

    @property
    def terms(self) -> list[str]:
        reversed_terms = product(*(factor.terms for factor in reversed(self.factors)))
        return [":".join(reversed(parts)) for parts in reversed_terms]

    @property
    def is_indicator(self) -> bool:
        return self.width > 1 and all(factor.levels for factor in self.factors)

    def compute_entries(self, encode_factor: Callable[[Factor], Entries]) -> Entries:
        indices, values = encode_factor(self.factors[0])
        stride = self.factors[0].width
        for factor in self.factors[1:]:
            factor_indices, factor_values = encode_factor(factor)
            indices = _flatten_columns(stride * factor_indices[:, :, None] + indices[:, None, :])
            values = _flatten_columns(factor_values[:, :, None] * values[:, None, :])
            stride *= factor.width
        return indices, values


def build_design_matrix(
    blocks: Sequence[TermBlock], encode_factor: Callable[[Factor], Entries], row_count: int
) -> Matrix:
    """Choose the storage from the blocks alone, so that every batch of a scan has the same one."""
    blocks = [block for block in blocks if block.width]
    dense_blocks = [block for block in blocks if not block.is_indicator]
    if any(block.width > MAX_DENSE_LEVEL_COUNT * block.nnz_per_row for block in dense_blocks):
        parts = [_to_csr(block.compute_entries(encode_factor), block.width) for block in blocks]
        return SparseMatrix.from_scipy(sparse.hstack(parts, format="csr"))
    numbers = np.zeros((sum(block.width for block in dense_blocks), row_count)).T
    codes, term_slices, term_index, column_index = [], [], 0, 0
    for block in blocks:
        indices, values = block.compute_entries(encode_factor)
        term_slice = slice(term_index, term_index := term_index + block.width)
        if block.is_indicator:
            codes.append(np.where(values[:, 0], indices[:, 0] + 1, 0))
            term_slices.append(term_slice)
            continue
        destination = numbers[:, column_index : (column_index := column_index + block.width)]
        if block.width == block.nnz_per_row:
            destination[:] = values
        else:
            np.put_along_axis(destination, indices, values, axis=1)
    if not codes:
        return DenseMatrix(numbers)
    return CategoricalMatrix.from_levels(DenseMatrix(numbers), codes, term_slices, term_index)


def select_contrasts(
    interactions: Iterable[Sequence[Factor]], has_intercept: bool
) -> list[list[dict[Factor, bool]]]:
    """For each interaction, return blocks that span what earlier ones do not, with full rank.

    A block maps each of its factors to whether it is fully coded. A full category is the sum of
    its contrasts and a constant, so an interaction is a sum over subsets of its categories. The
    subsets not yet spanned are kept, and "rest" + "rest × contrasts" merge into "rest × full".
    """
    spanned: set[frozenset[Factor]] = {frozenset()} if has_intercept else set()
    contrasts = []
    for factors in interactions:
        choices: list[Any] = [(factor, None) if factor.levels else (factor,) for factor in factors]
        subsets = [tuple(filter(None, choice)) for choice in product(*choices)]
        new_subsets = [subset for subset in subsets if frozenset(subset) not in spanned]
        spanned.update(map(frozenset, subsets))
        contrasts.append(_merge_blocks([dict.fromkeys(subset, False) for subset in new_subsets]))
    return contrasts


def _merge_blocks(blocks: list[dict[Factor, bool]]) -> list[dict[Factor, bool]]:
    def add_block(merged: list[dict[Factor, bool]], block: dict[Factor, bool]) -> Any:
        for other in merged:
            if len(other) == len(block) - 1 and other.items() <= block.items():
                [factor] = block.keys() - other.keys()
                if not block[factor]:
                    rest = [kept for kept in merged if kept is not other]
                    return _merge_blocks([*rest, block | {factor: True}])
        return [*merged, block]

    return reduce(add_block, sorted(blocks, key=len), [])


def _flatten_columns(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), array.shape[1] * array.shape[2])


def _to_csr(entries: Entries, width: int) -> Any:
    indices, values = np.broadcast_arrays(*entries)
    is_stored = values != 0
    pointers = np.append(0, is_stored.sum(axis=1).cumsum())
    return sparse.csr_array((values[is_stored], indices[is_stored], pointers), (len(values), width))
