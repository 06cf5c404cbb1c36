"""The linear predictor of new rows, computed in blocks of bounded size."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pyarrow as pa

from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Option
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import BoolArray, FloatArray
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix, get_block_capacity
from lr_jax.data.matrix import Matrix
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.batch import (
    Batch,
    Frame,
    is_frame,
    is_scan,
    is_sequence,
    read_array,
    read_frame,
)
from lr_jax.preprocessing.column_parsing import read_column
from lr_jax.preprocessing.columns import KINDS, Column, LabelColumn, NumericColumn
from lr_jax.preprocessing.labels import format_label, is_numeric_label
from lr_jax.preprocessing.schema import Schema
from lr_jax.preprocessing.schema_format import UNSEEN_POLICIES
from lr_jax.preprocessing.statistics import count_missing
lazy from lr_jax.preprocessing.scan_reader import ScanReader

MAX_BLOCK_ELEMENT_COUNT = 2**20  # of a block's predictions, and of any copy of its rows of X
MAX_BLOCK_ROW_COUNT = 2**15  # keeps a block's vectors in cache


def compute_linear_predictor(
    schema: Schema,
    coef: FloatArray,
    X: Any,
    offset: Any = None,
    unseen: str | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the blocks of `iterate_predictions`, which takes the same arguments, as one array."""
    parts = []
    for row_count, blocks in _predict_batches(schema, coef, X, offset, unseen, **options):
        result = block = next(blocks)
        if (stop := len(block)) < row_count:
            result = np.empty((row_count, *block.shape[1:]), block.dtype)
            result[:stop] = block
        for block in blocks:  # a block of labels has dtype object if it holds None
            result = result.astype(np.result_type(result, block), copy=False)
            result[stop : (stop := stop + len(block))] = block
        parts.append(result)
    if not parts:
        return (options.get("transform") or np.asarray)(np.empty((0, *coef.shape[:-1])))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def iterate_predictions(
    schema: Schema,
    coef: FloatArray,
    X: Any,
    offset: Any = None,
    unseen: str | None = None,
    **options: Any,
) -> Iterator[np.ndarray]:
    """Yield transform(X·coef + intercept + offset + log(exposure)) for successive blocks of rows.

    The options are `exposure`, `intercept`, `transform`, and `na`: texts that stand for a missing
    value. Under `missing="drop"`, an incomplete row has a linear predictor of NaN.
    """
    for _, blocks in _predict_batches(schema, coef, X, offset, unseen, **options):
        yield from blocks


def iterate_batches(
    schema: Schema, X: Any, offset: Any = None, *, exposure: Any = None, na: Collection[str] = ()
) -> Iterator[Batch]:
    """Yield the rows of X, checked against the schema but not yet encoded."""
    X = _wrap_record(schema, X)
    is_tabular = is_frame(X) or is_scan(X)
    vectors = {"offset": offset, "exposure": exposure}
    for name, fitted, neutral in (("offset", schema.offset, 0), ("exposure", schema.exposure, 1)):
        if vectors[name] is None and fitted:
            if not (is_tabular and isinstance(fitted, str)):
                raise InputValueError(
                    f"the model was fitted with an {name}",
                    argument=name,
                    remedy=t"Pass {Option(name)} for these rows, or {Option(name, neutral)}",
                )
            vectors[name] = fitted
    if is_tabular:
        roles = vectors, schema.column_names if schema.named else None, schema.categorical_names
        read_feature = functools.partial(_read_feature, schema, na)
        if is_scan(X):
            reader = ScanReader(X, *roles, read_feature=read_feature)
            batches: Any = map_in_threads(reader.read_batch, reader.iterate_partitions(), 2)
        else:
            batches = [read_frame(Frame(X), *roles, read_feature=read_feature)]
    elif schema.categorical_names or schema.design is not None:
        cause = f"the categories {format_list(schema.categorical_names)}"
        raise InputTypeError(
            f"X must be a frame: the model has {cause if schema.design is None else 'a formula'}",
            argument="X",
        )
    else:
        is_one_row = schema.width > 1 and not hasattr(X, "tocsr") and np.shape(X) == (schema.width,)
        batch = read_array(np.asanyarray(X)[None] if is_one_row else X, vectors)
        if na and isinstance(batch.numbers, DenseMatrix | DeviceMatrix):
            values = np.asarray(batch.numbers.to_dense())
            batch = replace(batch, numbers=DenseMatrix(_mask_numbers(values, na)))
        batches = [batch]
    for batch in batches:
        if batch.numbers.shape[1] != schema.numeric_column_count:
            raise InputValueError(
                f"X has {batch.numbers.shape[1]} columns, but the model has {schema.width}",
                argument="X",
            )
        if na:
            masked: dict[str, Column] = {
                name: _mask_codes(c, na) for name, c in batch.vectors.items()
            }
            batch = replace(batch, vectors=masked)
        yield batch


def check_unseen_policy(unseen: str | None) -> None:
    if unseen is not None and unseen not in UNSEEN_POLICIES:
        raise InputValueError(
            f'unseen must be "error", "baseline" or "auto", not {unseen!r}', argument="unseen"
        )


def _predict_batches(
    schema: Schema,
    coef: FloatArray,
    X: Any,
    offset: Any,
    unseen: str | None,
    *,
    exposure: Any = None,
    intercept: Any = 0.0,
    na: Collection[str] = (),
    transform: Callable[[FloatArray], np.ndarray] | None = None,
) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    """Yield each batch's row count, and the predictions of its blocks: at least one."""
    check_unseen_policy(unseen)
    for batch in iterate_batches(schema, X, offset, exposure=exposure, na=na):
        predictor = _BatchPredictor(schema, batch, unseen)
        size = _select_block_length(predictor.matrix, len(coef) if coef.ndim == 2 else 1)
        spans = [slice(start, start + size) for start in range(0, max(batch.row_count, 1), size)]
        predict = functools.partial(predictor.predict_block, coef, intercept, transform)
        yield batch.row_count, (map_in_threads if len(spans) > 1 else map)(predict, spans)


def _select_block_length(matrix: Matrix, output_count: int) -> int:
    values_per_row = max(matrix.nnz_per_row, output_count)
    if isinstance(matrix, DeviceMatrix):
        return get_block_capacity(int(values_per_row))
    values = matrix.values if isinstance(matrix, DenseMatrix) else None
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.flags.forc:
        values_per_row = max(values_per_row / 8, output_count)  # a view need not fit in cache
    return int(min(max(MAX_BLOCK_ELEMENT_COUNT / values_per_row, 1), MAX_BLOCK_ROW_COUNT))


class _BatchPredictor:
    def __init__(self, schema: Schema, batch: Batch, unseen: str | None) -> None:
        self._schema, self._batch = schema, batch
        self.matrix = schema.encode(batch, unseen)
        self._offset = batch.compute_offset(allow_zero_exposure=True)
        # A missing number propagates to z, unless a formula's interaction skips it in that row.
        self._may_hide_missing = schema.design is not None or any(
            column.codes.min(initial=0) < 0 for column in batch.categories.values()
        )

    def predict_block(
        self, coef: FloatArray, intercept: Any, transform: Any, rows: slice
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            z = np.asarray(self.matrix.take(rows).matvec(coef))
            z = (z if self._offset is None else z + self._offset[rows]).T + intercept
            if self._may_hide_missing or not math.isfinite(z.sum()):
                z[self._dropped_mask[rows]] = np.nan
            return z if transform is None else transform(z)

    @functools.cached_property
    def _dropped_mask(self) -> BoolArray:
        """The rows whose prediction is NaN. Raises for infinite values, and as `missing` says."""
        statistics = count_missing(self._batch)
        if statistics.missing_counts and self._schema.missing == "error":
            raise InputValueError(
                statistics.describe_missing(),
                remedy=t"Fill them, or fit with {Option('missing', 'impute')}",
            )
        if statistics.missing_counts and self._schema.missing == "drop":
            return self._batch.get_incomplete_mask()
        return np.zeros(self._batch.row_count, bool)


def _wrap_record(schema: Schema, X: Any) -> Any:
    """Turn one record, a dict of scalars or a row of a pandas frame, into a list of one."""
    if isinstance(X, np.ndarray):
        return X
    if schema.named and getattr(getattr(X, "index", None), "inferred_type", None) == "string":
        is_row = X.ndim == 1 and all(name in X.index for name in schema.column_names)
        return [X.to_dict()] if is_row else X
    if schema.named and isinstance(X, list) and not X:
        return {
            name: []
            for name in (*schema.column_names, schema.offset, schema.exposure)
            if isinstance(name, str)
        }
    if not (isinstance(X, Mapping) and is_frame(X)):
        return X
    for key, value in X.items():
        if not schema.named or str(key) in schema.column_types:
            if schema.named and schema.column_types[str(key)].size:
                entries = (entry for entry in (() if value is None else value) if entry is not None)
                is_record = value is None or np.isscalar(next(entries, None))
            else:
                is_record = not is_sequence(value)
            return [X] if is_record else X
    return X if any(map(is_sequence, X.values())) else [X]


def _read_feature(schema: Schema, na: Collection[str], values: Any, name: str) -> Column:
    """Parse a column, and check that it has the type that the model was fitted to."""
    kind, size = schema.column_types[name] if schema.named else ("number", 0)
    is_category = kind == "category"
    if na and isinstance(values, list):
        values = [None if isinstance(v, str) and v.strip() in na else v for v in values]
    if is_category and not schema.typed:
        return _mask_codes(_read_version_1_labels(values, name), na)
    column = read_column(values, name, exact_integers=is_category, allow_lists=True)
    column = _mask_codes(column, na)
    if is_category:
        return column
    if isinstance(column, NumericColumn):
        kinds = {column.kind, kind}
        is_compatible = len(kinds) == 1 or kinds == {"number", "boolean"}
        if not (schema.typed and schema.named):  # the exact kinds were not recorded
            is_compatible = kinds <= {"date", "zoned_date"} or not (
                schema.named and kinds & {"date", "zoned_date"}
            )
        if is_compatible and column.values.shape[1:] == ((size,) if size else ()):
            return column
    if column.get_missing_mask().all():  # a column of None has no type
        shape = (column.row_count, size) if size else (column.row_count,)
        return NumericColumn(np.full(shape, np.nan), kind)
    if isinstance(column, LabelColumn):
        expected = "numbers" if kind == "number" else KINDS[kind]
        cause = f"must hold {expected}, as it did in the fit, not {format_list(column.labels, 3)}"
    elif size and column.values.ndim == 2:
        cause = f"holds lists of {column.values.shape[1]:,} numbers, but of {size:,} in the fit"
    else:
        cause = f"holds {KINDS[column.kind]}, but held {KINDS[kind]} in the fit"
    raise InputTypeError(f"column {name!r} {cause}", column=name)


def _read_version_1_labels(values: Any, name: str) -> Column:
    """Version 1 named dates by their day number, and intervals and periods by their Arrow form."""
    dtype_name = getattr(getattr(values, "dtype", None), "name", "")
    is_pandas_label = dtype_name == "category" or dtype_name.startswith("period")
    column = read_column(pa.array(values) if is_pandas_label else values, name)
    if isinstance(column, NumericColumn):
        return column if column.kind == "boolean" else column._replace(kind="number")
    return column._replace(
        labels=[v if isinstance(v, int | float) else str(v) for v in column.labels]
    )


def _mask_codes(column: Column, na: Collection[str]) -> Column:
    """Mark the values that equal one of the missing-value codes `na` as missing."""
    if not na:
        return column
    if isinstance(column, NumericColumn):
        is_number = column.kind in ("number", "list")
        return column._replace(values=_mask_numbers(column.values, na)) if is_number else column
    numeric_codes = {float(code) for code in na if is_numeric_label(code)}
    return column.mask_labels(
        lambda label: format_label(label).strip() in na or label in numeric_codes
    )


def _mask_numbers(values: FloatArray, na: Collection[str]) -> FloatArray:
    codes = np.array([float(code) for code in na if is_numeric_label(code)])
    with np.errstate(over="ignore"):  # a float32 column holds a code rounded to float32
        is_missing = np.isin(values, np.append(codes, codes.astype(np.float32)))
    return np.where(is_missing, np.nan, values) if is_missing.any() else values
