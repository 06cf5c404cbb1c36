"""`lr-jax predict`: one row out for each row in."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

import lr_jax as lr
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.cli import inputs
from lr_jax.cli.messages import print_diagnostic
from lr_jax.cli.outputs import check_outputs, check_table_output, write_tables
from lr_jax.errors import InputValueError
from lr_jax.io.scanning import Scan
from lr_jax.io.text_source import TextSource

BATCH_ELEMENT_COUNT = 2**20
MAX_IN_MEMORY_BYTES = 2**26  # further linear predictors wait in a temporary file


def run_command(args: Namespace) -> int:
    fit = inputs.load_model(args)
    files = inputs.scan_for_model(fit, args)
    check_outputs([args.model, *files.files], [args.out])
    check_table_output(args.out)
    kept_files = _scan_kept_columns(files, args.keep) if args.keep else None
    row_count = incomplete_count = 0
    with SpooledTemporaryFile(MAX_IN_MEMORY_BYTES) as spool:
        # Every row is scored before one is written, so that bad input leaves no partial output.
        for z in inputs.iterate_linear_predictors(fit, files, args):
            spool.write(z.tobytes())
            row_count += len(z)
            incomplete_count += int(np.isnan(z.reshape(len(z), -1)[:, 0]).sum())
        spool.seek(0)
        # Empty rows below the last row of data are padding, not rows.
        offsets = np.array([i for i in files.source.get_empty_row_offsets() if i < row_count], int)
        if kept_files:
            kept_tables: Iterable[pa.Table] = kept_files.batches()
        else:
            kept_tables = [pa.table({"_": pa.nulls(row_count)}).select([])]
        tables = _insert_empty_rows(_append_predictions(kept_tables, fit, spool), offsets)
        write_tables(tables if args.keep else _prepend_row_numbers(tables), args.out)
    if empty_count := incomplete_count + len(offsets):
        total = row_count + len(offsets)
        print_diagnostic(f"{empty_count:,} of {total:,} rows have missing values and no prediction")
    return 0


def _scan_kept_columns(files: Scan, names: list[str]) -> Scan:
    """Read separately from the predictors, verbatim: 007 stays 007, and Parquet keeps its types."""
    text = names if isinstance(files.source, TextSource) else []
    return files.with_options(columns=names, text=text, na=[], expect={}, keeps_stored_types=True)


def _append_predictions(
    kept_tables: Iterable[pa.Table], fit: lr.Fit, spool: IO[bytes]
) -> Iterator[pa.Table]:
    row_shape, row_bytes = np.shape(fit.intercept), 8 * np.size(fit.intercept)
    batch_size = max(1, BATCH_ELEMENT_COUNT // max(np.size(fit.intercept), 4))
    for kept_table in kept_tables:
        for start in range(0, len(kept_table), batch_size):
            table = kept_table.slice(start, min(batch_size, len(kept_table) - start))
            z = np.frombuffer(spool.read(len(table) * row_bytes)).reshape(len(table), *row_shape)
            predictions = _compute_prediction_columns(fit, z)
            if duplicates := predictions.keys() & table.column_names:
                raise InputValueError(
                    f"--keep cannot copy {format_list(duplicates)}: the output has such a column"
                )
            yield pa.table(dict(zip(table.column_names, table.columns, strict=True)) | predictions)


def _compute_prediction_columns(fit: lr.Fit, z: FloatArray) -> dict[str, pa.Array]:
    values = fit.apply_inverse_link(z) if fit.link else z
    name = "probability" if fit.predicts_probability else "prediction" if fit.link else "score"
    columns = {name: values}
    if values.ndim == 2:
        labels = fit.classes or range(values.shape[1])
        columns = {f"{name}[{label}]": values[:, i] for i, label in enumerate(labels)}
    arrays = {name: pa.array(column, mask=np.isnan(column)) for name, column in columns.items()}
    if fit.classes:
        arrays["label"] = pa.array(fit.assign_labels(z), pa.array(np.array(fit.classes)).type)
    return arrays


def _insert_empty_rows(tables: Iterable[pa.Table], offsets: IntArray) -> Iterator[pa.Table]:
    """Insert a row of nulls before each row in `offsets`, where the input has only separators."""
    stop = 0
    for table in tables:
        start, stop = stop, stop + len(table)
        local_offsets = offsets[slice(*np.searchsorted(offsets, [start, stop]))] - start
        indices = np.insert(np.arange(len(table)), local_offsets, -1)
        yield table.take(pa.array(indices, mask=indices < 0)) if len(local_offsets) else table


def _prepend_row_numbers(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    row_count = 0
    for table in tables:
        yield table.add_column(0, "row", pa.array(row_count + 1 + np.arange(len(table))))
        row_count += len(table)
