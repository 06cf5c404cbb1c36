"""The argument `cluster_labels`, as one code for each row that the problem uses."""

from typing import Any

import numpy as np
lazy import pyarrow as pa

from lr_jax._utils.messages import RowIndex
from lr_jax._utils.typing import IntArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing import column_parsing, columns
from lr_jax.preprocessing.batch import Frame, is_frame, is_scan
from lr_jax.preprocessing.labels import normalize_label
from lr_jax.problem import Problem

ARGUMENT = "cluster_labels"


def encode_clusters(problem: Problem, labels: Any) -> IntArray:
    """`labels` has one label for each row of X, or names a column of X."""
    inputs, source = problem.inputs, problem.source
    has_dropped_rows = inputs.source_row_count != problem.data.row_count
    if problem.data.distributed or (has_dropped_rows and inputs.batch is None):
        raise InputValueError(
            "clustered errors need each row's index, which is unknown in a distributed problem, "
            "and in a scan that drops rows",
            argument=ARGUMENT,
            remedy="Read the rows into memory",
        )
    if isinstance(labels, str):
        labels = read_named_column(source, labels)
    columns.check_index_alignment(source, {ARGUMENT: labels})
    with columns.allow_identifiers.set(True):
        column = column_parsing.read_column(labels, ARGUMENT, exact_integers=True)
    if column.row_count != inputs.source_row_count:
        cause = f"{ARGUMENT} has {column.row_count:,} rows, but X has {inputs.source_row_count:,}"
        raise InputValueError(cause, argument=ARGUMENT)
    rows: IntArray = np.arange(column.row_count)
    if inputs.batch is not None and inputs.batch.source_rows is not None:
        column = column.take(rows := inputs.batch.source_rows)
    if (is_missing := column.get_missing_mask()).any():
        row = RowIndex(int(rows[is_missing.argmax()]))
        raise InputValueError(t"{ARGUMENT} has a missing label in row {row}", argument=ARGUMENT)
    if isinstance(column, columns.NumericColumn):
        return np.unique(column.values, return_inverse=True)[1]
    if column.is_declared or inputs.options.features.exact_labels:
        return column.codes
    keys = [normalize_label(label) for label in column.labels]
    return np.unique(keys, return_inverse=True)[1][column.codes]


def read_named_column(source: Any, name: str) -> Any:
    if is_scan(source):
        return pa.concat_tables(source.batches([name])).column(0)
    if not is_frame(source):
        cause = f"{ARGUMENT} names the column {name!r}, but X is not a frame or a scan"
        raise InputValueError(cause, argument=ARGUMENT)
    frame = Frame(source)
    frame.check_columns([name])
    return frame.get_values(name)
