"""Validation and encoding of a problem's data."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy import jax

from lr_jax._utils.messages import Message, Option
from lr_jax._utils.threads import map_in_threads
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.data import distributed
from lr_jax.data.partitioned import MAX_PARTITIONS_IN_FLIGHT, PartitionedData, PartitionStream
from lr_jax.data.row_block import RowBlock, concatenate_blocks
from lr_jax.errors import InputValueError
from lr_jax.preprocessing.bases import Distribution
from lr_jax.preprocessing.batch import Batch, Frame, is_frame, is_scan, read_array, read_frame
from lr_jax.preprocessing.columns import NumericColumn
from lr_jax.preprocessing.expressions import Expression
from lr_jax.preprocessing.features import FeatureReader
from lr_jax.preprocessing.options import InputOptions, resolve_options
from lr_jax.preprocessing.schema import Schema
from lr_jax.preprocessing.schema_fitting import UncodedSchema, fit_schema
from lr_jax.preprocessing.statistics import (
    ColumnStatistics,
    compute_statistics,
    drop_incomplete_rows,
    merge_statistics,
)
from lr_jax.preprocessing.target import (
    TargetEncoder,
    check_target_domain,
    fit_class_weights,
    fit_target_encoder,
)
lazy from lr_jax.losses.base import Loss
lazy from lr_jax.preprocessing.reservoir import Reservoir
lazy from lr_jax.preprocessing.scan_reader import ScanReader


class Coding(NamedTuple):
    """The arguments of `UncodedSchema.apply_coding`."""

    penalized_labels: frozenset[str]
    has_intercept: bool


class RowSubset(NamedTuple):
    """Rows of a problem. `weights` and `y` replace their own, to take part of a counted row."""

    indices: IntArray
    weights: FloatArray | None = None
    y: FloatArray | None = None


class EncodedInputs(NamedTuple):
    data: PartitionedData
    schema: Schema
    target_encoder: TargetEncoder
    notes: tuple[str, ...]
    options: InputOptions
    uncoded_schema: UncodedSchema
    coding: Coding
    source_row_count: int  # including the rows dropped for missing values
    batch: Batch | None = None  # the retained rows before encoding, if they are in memory

    def encode_batch(self, batch: Batch, unseen: str = "error") -> RowBlock:
        y, encoder = batch.vectors["y"], self.target_encoder
        weights = encoder.weight_rows(y, batch.get_vector("weights"))
        matrix = self.schema.encode(batch, unseen)
        return RowBlock(matrix, encoder.encode(y), weights, batch.compute_offset())

    def is_coded_for(self, arguments: Mapping[str, Any]) -> bool:
        """Return True if the penalties and the intercept in `arguments` keep the present terms."""
        coding = _select_coding(self.uncoded_schema, self.options, arguments)
        return coding == self.coding or self.uncoded_schema.apply_coding(*coding) == self.schema

    def count_penalized_terms(self) -> int:
        """Return the number of terms that there would be under a penalty on every column."""
        return self.uncoded_schema.apply_coding(
            self.schema.term_slices, self.coding.has_intercept
        ).width

    def describe_rare_labels(self) -> Message:
        """Return the notes on labels that occur only once, each after a space.

        One such row is enough to separate a classifier, so its diagnosis should name it.
        """
        return Message(*(Message(" ", note) for note in self.notes if isinstance(note, Message)))

    def split(self, train: RowSubset, test: RowSubset) -> tuple[EncodedInputs, RowBlock]:
        """Fit every encoder to the `train` rows alone, and encode the `test` rows with them."""
        encoder, options = self.target_encoder, self.options
        is_binary = encoder.is_indexed and options.loss.target != "class"
        options = options._replace(
            positive=encoder.classes[1] if is_binary and encoder.classes else None,
            features=options.features._replace(is_subset=True),
        )
        inputs = _encode_in_memory(lambda: self._take_rows(train), options, lambda _: self.coding)
        if encoder.is_indexed and len(inputs.target_encoder.classes or ()) != len(
            encoder.classes or ()
        ):
            raise InputValueError("a training split lacks a class of y", argument="folds")
        return inputs, inputs.encode_batch(self._take_rows(test), "baseline")

    def _take_rows(self, rows: RowSubset) -> Batch:
        if self.batch is None:
            raise InputValueError("splitting rows needs the data in this process's main memory")
        if self.data.device_block:  # each device keeps its own rows
            order = np.argsort(rows.indices, kind="stable")
            rows = RowSubset._make(None if field is None else field[order] for field in rows)
        batch = self.batch.take(rows.indices)
        vectors = dict(batch.vectors)
        if rows.weights is not None:
            vectors["weights"] = NumericColumn(rows.weights)
        if rows.y is not None:  # the names are those of the classes
            vectors["y"] = NumericColumn(rows.y, names=getattr(vectors["y"], "names", ()))
        return replace(batch, vectors=vectors)


type CodingSelector = Callable[[UncodedSchema], Coding]


def encode_inputs(arguments: Mapping[str, Any], loss: Loss) -> EncodedInputs:
    """Validate and encode the data in `arguments`, which are those of `Problem`, by name."""
    X = Frame(arguments["X"]) if is_frame(arguments["X"]) else arguments["X"]
    options, vectors = resolve_options(X, arguments, loss)
    select_coding = functools.partial(_select_coding, options=options, arguments=arguments)
    if is_scan(X):
        return _encode_scan(X, vectors, options, select_coding)
    if isinstance(X, Frame):
        read_batch = functools.partial(read_frame, X, vectors, **options.get_read_arguments())
    else:
        read_batch = functools.partial(read_array, X, vectors, loss.target == "class")
    return _encode_in_memory(read_batch, options, select_coding)


def _select_coding(
    schema: UncodedSchema, options: InputOptions, arguments: Mapping[str, Any]
) -> Coding:
    has_intercept = options.has_intercept(arguments["intercept"])
    penalties = {name: arguments[name] for name in ("l2", "l1")}
    return Coding(schema.select_penalized_labels(penalties, has_intercept), has_intercept)


def _encode_in_memory(
    read_batch: Callable[[], Batch], options: InputOptions, select_coding: CodingSelector
) -> EncodedInputs:
    """`read_batch` is a callback so that its errors reach every process of a distributed job."""
    batches = []

    def compute_local_statistics() -> ColumnStatistics:
        statistics, batch = _compute_statistics(read_batch(), options)
        batches.append(batch)
        return statistics

    inputs = _fit_encoders(compute_local_statistics, lambda: batches, options, select_coding)
    block = inputs.data.run_with_error_propagation(lambda: _encode_rows(inputs, batches[0]))
    data = replace(inputs.data, partitions=PartitionedData.from_block(block).partitions)
    return inputs._replace(data=data, batch=batches[0])


def _encode_scan(
    scan: Any, vectors: Mapping[str, Any], options: InputOptions, select_coding: CodingSelector
) -> EncodedInputs:
    if options.distributed:
        scan = scan.share(jax.process_index(), jax.process_count())
    reader = ScanReader(scan, vectors, **options.get_read_arguments())
    get_reservoir = functools.cache(lambda: Reservoir(scan.known_row_count))

    def read_batch(partition: Any) -> Batch:
        return drop_incomplete_rows(reader.read_batch(partition), options.features.missing)

    def map_partitions[T](function: Callable[[Any], T]) -> Iterator[T]:
        return map_in_threads(function, reader.iterate_partitions(), MAX_PARTITIONS_IN_FLIGHT)

    def iterate_statistics() -> Iterator[ColumnStatistics]:
        for statistics, batch in map_partitions(
            lambda partition: _compute_statistics(reader.read_batch(partition), options)
        ):
            get_reservoir().add(batch)
            yield statistics

    inputs = _fit_encoders(
        lambda: merge_statistics(iterate_statistics()),
        lambda: map_partitions(read_batch),
        options,
        select_coding,
    )
    sampled_batches, sample_weight = get_reservoir().drain()
    sample = concatenate_blocks(
        [_encode_rows(inputs, batch) for batch in sampled_batches] or [_encode_rows(inputs, None)]
    )
    stream = PartitionStream(
        reader.iterate_partitions if sample_weight else lambda: iter([None]),
        lambda partition: _encode_rows(inputs, partition and read_batch(partition)),
        sample._replace(weights=sample.get_weights() * sample_weight),
    )
    return inputs._replace(data=replace(inputs.data, partitions=stream))


def _encode_rows(inputs: EncodedInputs, batch: Batch | None) -> RowBlock:
    """No rows become one row of weight 0, so that every process takes part in each sum."""
    if batch is not None and batch.row_count:
        return inputs.encode_batch(batch)
    schema, encoder = inputs.schema, inputs.target_encoder
    y = np.zeros((1, len(encoder.classes or ())) if encoder.has_probabilities else 1)
    offset = np.zeros(1) if schema.has_offset else None
    return RowBlock(schema.encode_placeholder_row(), y, np.zeros(1), offset)


def _compute_statistics(batch: Batch, options: InputOptions) -> tuple[ColumnStatistics, Batch]:
    has_classes = options.loss.target == "class"
    statistics, batch = compute_statistics(batch, options.features.missing, has_classes)
    if options.positive is None and not statistics.missing_counts:
        check_target_domain(batch, statistics, options.loss)
    return statistics, batch


def _fit_encoders(
    summarize: Callable[[], ColumnStatistics],
    iterate_batches: Callable[[], Iterable[Batch]],
    options: InputOptions,
    select_coding: CodingSelector,
) -> EncodedInputs:
    """Return the inputs without their rows. `iterate_batches` is called only for poly and bs."""
    if options.distributed:
        parts = distributed.all_gather_json(lambda: summarize().to_json())
        statistics = merge_statistics(map(ColumnStatistics.from_json, parts))
    else:
        statistics = summarize()
    features = options.features
    _check_statistics(statistics, features.missing)
    fit_distributions = functools.partial(_fit_distributions, iterate_batches, options)
    uncoded_schema, notes = fit_schema(statistics, features, fit_distributions)
    coding = select_coding(uncoded_schema)
    schema = uncoded_schema.apply_coding(*coding)
    encoder, target_notes = fit_target_encoder(
        statistics, options.loss, options.positive, features.exact_labels, features.is_subset
    )
    total_weight = statistics.total_weight
    if options.class_weight is not None:
        encoder, class_totals = fit_class_weights(encoder, statistics, options.class_weight)
        total_weight = float(class_totals.sum())
    row_count, dropped = statistics.row_count, statistics.dropped_row_count
    if dropped:
        notes.insert(
            0, f"{dropped:,} of {row_count + dropped:,} rows miss a value and are dropped."
        )
    data = PartitionedData((), row_count, schema.width, total_weight, options.distributed)
    return EncodedInputs(
        data,
        schema,
        encoder,
        (*notes, *target_notes),
        options,
        uncoded_schema,
        coding,
        row_count + dropped,
    )


def _fit_distributions(
    iterate_batches: Callable[[], Iterable[Batch]],
    options: InputOptions,
    schema: Schema,
    expressions: list[Expression],
) -> list[Distribution]:
    def merge_parts(parts: Iterable[list[Distribution]]) -> list[Distribution]:
        merged: list[Distribution] = []
        for part in filter(None, parts):
            merged = list(map(Distribution.merge, merged, part, strict=True)) if merged else part
        return merged

    def summarize_batch(batch: Batch) -> list[Distribution]:
        reader, weights = FeatureReader(schema.features or (), batch), batch.get_vector("weights")
        if weights is not None and not options.weights_may_be_counts:
            weights = np.sign(weights)
        return [Distribution.from_rows(reader.evaluate(e), weights) for e in expressions]

    def summarize_local_rows() -> list[Distribution]:
        return merge_parts(summarize_batch(batch) for batch in iterate_batches() if batch.row_count)

    if not options.distributed:
        return summarize_local_rows()
    parts = distributed.all_gather_json(
        lambda: [[np.asarray(field).tolist() for field in part] for part in summarize_local_rows()]
    )
    return merge_parts([Distribution(*map(np.array, fields)) for fields in part] for part in parts)  # type: ignore[arg-type]


def _check_statistics(statistics: ColumnStatistics, missing: str) -> None:
    total_row_count = statistics.row_count + statistics.dropped_row_count
    # Dropping or imputing cannot rescue an empty column, so it is reported first.
    for counts, row_count in (
        (statistics.missing_counts, statistics.row_count),
        (statistics.dropped_missing_counts, total_row_count),
    ):
        for name in statistics.column_types or map(
            "x{}".format, range(statistics.numeric_column_count if counts else 0)
        ):
            if row_count and counts.get(f"column {name!r}") == row_count:
                raise InputValueError(
                    f"column {name!r} lacks {row_count:,} of {row_count:,} values, so it is empty",
                    column=name,
                    remedy="Leave it out",
                )
    if statistics.missing_counts and missing == "error":
        raise InputValueError(
            statistics.describe_missing(),
            remedy=t"Pass {Option('missing', 'drop')} to leave such rows out, "
            t"or {Option('missing', 'impute')} to fill the cells",
        )
    if statistics.row_count == 0 and statistics.dropped_row_count:
        [(name, count)] = statistics.dropped_missing_counts.most_common(1)
        raise InputValueError(
            f"X has no rows without a missing value; {name} lacks {count:,}", argument="X"
        )
    if statistics.row_count == 0:
        raise InputValueError("X has no rows", argument="X")
    if not 0 < statistics.total_weight < np.inf:
        cause = "all zero" if statistics.total_weight == 0 else "too large to add up"
        raise InputValueError(f"weights are {cause}", argument="weights")
