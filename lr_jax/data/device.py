"""Rows that stay on the accelerator, or on the several devices, where the caller put them.

The products of a `DeviceMatrix` run there, and take and return NumPy vectors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from lr_jax import config
from lr_jax._utils.arrays import is_jax_array, pad_last_axis, round_up_size
from lr_jax._utils.typing import Array, FloatArray, IntArray
from lr_jax.data.dense import MEDIAN_ROW_COUNT, DenseMatrix
from lr_jax.data.device_programs import place_array, run_program
from lr_jax.data.matrix import RowSelector
from lr_jax.errors import InputValueError


def should_stay_on_device(X: object) -> bool:
    """Return True for a JAX array that is sharded, or large and on an accelerator."""
    if not is_jax_array(X):
        return False
    assert isinstance(X, jax.Array)
    if not X.is_fully_addressable:
        raise InputValueError(
            "X spans several processes",
            argument="X",
            remedy="Pass each process its own rows, with distributed=True",
        )
    devices: Any = X.sharding.device_set
    device, *others = devices
    is_large = device.platform != "cpu" and X.size > config.MAX_HOST_COPY_ELEMENT_COUNT
    return X.size > 0 and (is_large or bool(others))


class Shard(NamedTuple):
    """`row_count` rows from `start`: of `values`, or of `row_indices` if that is given."""

    values: Any  # the caller's buffer on one device
    row_indices: Any
    start: int
    row_count: int


class ShardView(NamedTuple):
    """A shard and its matrix's pending operations, as the arguments of a compiled program."""

    values: Array
    row_indices: Any
    start: Any
    column_indices: Any
    fills: Any
    center: Any

    def slice_rows(self, start: Any, length: int) -> Array:
        is_indexed = self.row_indices is not None
        rows = self.row_indices if is_indexed else self.values
        rows = jax.lax.dynamic_slice_in_dim(rows, self.start + start, length)
        return self._apply_operations(_gather_in_bounds(self.values, rows) if is_indexed else rows)

    def gather_rows(self, indices: Array) -> Array:
        indices = self.start + indices
        indices = indices if self.row_indices is None else self.row_indices[indices]
        return self._apply_operations(_gather_in_bounds(self.values, indices))

    def _apply_operations(self, rows: Array) -> Array:
        rows = rows if self.column_indices is None else rows[:, self.column_indices]
        rows = rows.astype(np.float64)
        rows = rows if self.fills is None else jnp.where(jnp.isnan(rows), self.fills, rows)
        return rows if self.center is None else rows - self.center


class FusedMatrix(DenseMatrix):
    """XLA fuses the loading of rows into a reduction, whereas a BLAS call needs a copy of them."""

    def matvec(self, coef: Array) -> Array:
        return (self.values * coef).sum(axis=1) if coef.ndim == 1 else super().matvec(coef)

    def rmatvec(self, values: Array) -> Array:
        if values.ndim > 1:
            return super().rmatvec(values)
        return (self.values * values[:, None]).sum(axis=0)


@dataclass(frozen=True)
class DeviceMatrix:
    """A view of row shards. Selection, imputation and centering apply as rows are read."""

    shards: tuple[Shard, ...]
    column_count: int
    column_indices: Any = field(default=None, kw_only=True)
    fills: Any = field(default=None, kw_only=True)  # replace NaN
    center: Any = field(default=None, kw_only=True)

    @staticmethod
    def from_array(array: Any) -> DeviceMatrix:
        shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
        if any(shard.data.shape[1:] != array.shape[1:] for shard in shards):
            raise InputValueError(
                "X is sharded by columns; shard it by rows, as PartitionSpec('rows', None)",
                argument="X",
            )
        shards.sort(key=lambda shard: shard.index[0].start or 0)
        buffers = [place_array(shard.data, shard.device, as_matrix=True) for shard in shards]
        return DeviceMatrix(tuple(Shard(b, None, 0, len(b)) for b in buffers), buffers[0].shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return sum(shard.row_count for shard in self.shards), self.column_count

    @property
    def nnz_per_row(self) -> float:
        return self.column_count

    def matvec(self, coef: Array) -> Array:
        return np.concatenate(self._map_shards(FusedMatrix.matvec, coef), axis=-1)

    def rmatvec(self, values: Array) -> Array:
        return np.sum(self._map_shards(FusedMatrix.rmatvec, row_values=values), axis=0)

    def compute_gram(self, weights: Array) -> Array:
        return np.sum(self._map_shards(DenseMatrix.compute_gram, row_values=weights), axis=0)

    def compute_gram_diagonal(self, weights: Array) -> Array:
        return np.sum(self._map_shards(_sum_squares, row_values=weights), axis=0)

    def sum_columns(self) -> FloatArray:
        return np.sum(self._map_shards(_sum_columns), axis=0)

    def count_differing_rows(self, medians: Array) -> Array:
        return np.sum(self._map_shards(_count_differing_rows, medians), axis=0)

    def estimate_column_medians(self) -> Array:
        row_count = self.shape[0]
        sample = self.take(np.arange(0, row_count, -(-row_count // MEDIAN_ROW_COUNT)))
        return sample.estimate_column_medians()

    def to_dense(self) -> Array:
        """Return the rows on their device, or on the host if they span several."""
        parts = self._map_shards(DenseMatrix.to_dense, to_host=len(self.shards) > 1)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def to_host(self) -> DenseMatrix:
        """Copy one block at a time, which bounds the device memory that it takes."""
        values, length = np.empty(self.shape), get_block_capacity(self.column_count)
        for start in range(0, len(values), length):
            values[start : start + length] = self._slice_rows(
                slice(start, start + length)
            ).to_dense()
        return DenseMatrix(values)

    def take(self, rows: RowSelector) -> DeviceMatrix | DenseMatrix:
        """A slice is a view. Indices draw a sample, which is copied to the host."""
        if isinstance(rows, slice):
            return self._slice_rows(rows)
        return DenseMatrix(self.gather_rows(rows, [()] * len(self.shards))[0])

    def select_rows(self, sorted_indices: IntArray) -> DeviceMatrix:
        """Return a view of these rows, such as a fold's. Only the indices move."""
        shards = []
        for shard, span in self.iterate_spans():
            first, last = np.searchsorted(sorted_indices, [span.start, span.stop])
            indices = sorted_indices[first:last] - span.start + shard.start
            if shard.row_indices is not None:
                indices = np.asarray(shard.row_indices)[indices]
            if len(indices):
                indices = place_array(indices, shard.values.device)
                shards.append(Shard(shard.values, indices, 0, len(indices)))
        return self._with_shards(shards)

    def select_columns(self, column_indices: Any) -> DeviceMatrix:
        indices = np.asarray(column_indices, np.intp)
        selected, fills, center = (
            None if vector is None else vector[indices]
            for vector in (self.column_indices, self.fills, self.center)
        )
        selected = indices if selected is None else selected
        return DeviceMatrix(
            self.shards, len(indices), column_indices=selected, fills=fills, center=center
        )

    def subtract_center(self, center: Array) -> DeviceMatrix:
        return replace(self, center=center if self.center is None else self.center + center)

    def append_rows(self, others: list[DeviceMatrix]) -> DeviceMatrix:
        """The others are views of other rows, with the same pending operations."""
        return self._with_shards([shard for X in (self, *others) for shard in X.shards])

    def iterate_spans(self) -> Iterator[tuple[Shard, slice]]:
        """Yield each shard, and its rows of this matrix."""
        stop = 0
        for shard in self.shards:
            yield shard, slice(stop, stop := stop + shard.row_count)

    def get_view(self, shard: Shard) -> ShardView:
        return ShardView(*shard[:3], self.column_indices, self.fills, self.center)

    def gather_rows(self, indices: IntArray, vectors: list[Any]) -> list[Any]:
        """Copy these rows to the host, from the matrix and from each shard's tuple of vectors."""
        indices, order = np.where(indices < 0, indices + self.shape[0], indices), []
        parts: list[Any] = []
        for (shard, span), shard_vectors in zip(self.iterate_spans(), vectors, strict=True):
            is_selected = (indices >= span.start) & (indices < span.stop)
            if (count := int(is_selected.sum())) or not parts:
                local = indices[is_selected] - span.start if count else np.zeros(1, np.int64)
                padded = pad_last_axis(local, round_up_size(count or 1))
                rows = run_program(_gather_rows, (), self.get_view(shard), shard_vectors, padded)
                parts.append(jax.tree.map(lambda v, count=count: np.asarray(v)[:count], rows))
                order.append(np.flatnonzero(is_selected))
        if len(parts) == 1:
            return parts[0]
        inverse = np.argsort(np.concatenate(order))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[inverse], *parts)

    def _slice_rows(self, rows: slice) -> DeviceMatrix:
        start, stop, _ = rows.indices(self.shape[0])
        shards = []
        for shard, span in self.iterate_spans():
            if (first := max(start, span.start)) < (last := min(stop, span.stop)):
                offset = shard.start + first - span.start
                shards.append(shard._replace(start=offset, row_count=last - first))
        return self._with_shards(shards)

    def _with_shards(self, shards: list[Shard]) -> DeviceMatrix:
        return replace(self, shards=tuple(shards) or (self.shards[0]._replace(row_count=0),))

    def _map_shards(
        self, method: Callable[..., Array], *args: Any, row_values: Any = None, to_host: bool = True
    ) -> list[Array]:
        results = []
        for shard, span in self.iterate_spans():
            arguments = args if row_values is None else (np.asarray(row_values)[..., span],)
            statics = method, shard.row_count
            results.append(run_program(_call_method, statics, self.get_view(shard), arguments))
        return list(map(np.asarray, results)) if to_host else results


def get_block_capacity(row_width: int) -> int:
    return max(config.DEVICE_BLOCK_ELEMENT_COUNT // max(row_width, 1), 1)


# The following functions are traced.


def _call_method(method: Callable[..., Array], row_count: int, view: ShardView, args: Any) -> Array:
    return method(FusedMatrix(view.slice_rows(0, row_count)), *args)


def _gather_rows(view: ShardView, vectors: tuple[Any, ...], indices: Array) -> list[Any]:
    rows = jax.tree.map(
        lambda vector: _gather_in_bounds(vector, indices).astype(np.float64), vectors
    )
    return [view.gather_rows(indices), *rows]


def _gather_in_bounds(values: Any, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sum_columns(X: DenseMatrix) -> Array:
    return X.values.sum(axis=0)


def _sum_squares(X: DenseMatrix, weights: Array) -> Array:
    return FusedMatrix(X.values * X.values).rmatvec(weights)


def _count_differing_rows(X: DenseMatrix, medians: Array) -> Array:
    return (X.values != medians).sum(axis=0)
