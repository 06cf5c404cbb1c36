"""Splitting a partition of rows into cache-sized blocks."""

from itertools import pairwise, starmap

from lr_jax.config import (
    BLOCK_ELEMENT_COUNT,
    DEVICE_BLOCK_ELEMENT_COUNT,
    MAX_BLOCK_ROW_COUNT,
    MAX_SHORT_KERNEL_ROW_COUNT,
    MIN_THREADED_COLUMN_COUNT,
    MIN_THREADED_ELEMENT_COUNT,
)
from lr_jax.data.dense import DenseMatrix, DesignMatrix
from lr_jax.data.device import DeviceMatrix
from lr_jax.data.row_block import RowBlock


def split_rows(partition: RowBlock, min_row_width: int) -> list[slice]:
    """Return blocks. All but the last have a power of two rows, as the loss's kernels do.

    `min_row_width` is the count of elements that the caller allocates for each row.
    """
    X, is_remote = partition.X, isinstance(partition.X, DeviceMatrix)
    capacity = DEVICE_BLOCK_ELEMENT_COUNT if is_remote else BLOCK_ELEMENT_COUNT
    if not isinstance(X, DenseMatrix | DesignMatrix | DeviceMatrix) and min_row_width < X.shape[1]:
        capacity = max(capacity, 32 * X.shape[1])  # the work must outweigh a vector of columns
    row_width = max(X.nnz_per_row, min_row_width, 1)
    length = max(capacity / row_width, min(256, 16 * capacity / row_width), 1)
    if not is_remote and X.shape[1] <= MAX_BLOCK_ROW_COUNT:
        length = min(length, MAX_BLOCK_ROW_COUNT)
    length = 2 ** (int(length).bit_length() - 1)
    if not is_remote:
        count = partition.row_count
        is_short = count <= MAX_BLOCK_ROW_COUNT and count * row_width < MIN_THREADED_ELEMENT_COUNT
        if is_short and row_width < MIN_THREADED_COLUMN_COUNT:
            length = MAX_BLOCK_ROW_COUNT  # one thread reads it all, so blocks only add overhead
        # A short last block joins the one before it, so that it compiles no kernel of its own.
        slack = MAX_SHORT_KERNEL_ROW_COUNT * (MAX_SHORT_KERNEL_ROW_COUNT < length < count)
        return list(starmap(slice, pairwise([*range(0, count - slack, length), count])))
    return [  # no block spans two devices
        slice(start, min(start + length, span.stop))
        for _, span in X.iterate_spans()
        for start in range(span.start, span.stop, length)
    ]
