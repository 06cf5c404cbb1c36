"""The input files, opened as the flags and a saved model specify."""

from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

import lr_jax as lr
from lr_jax._utils.formatting import format_list
from lr_jax._utils.messages import Message
from lr_jax._utils.typing import FloatArray
from lr_jax.cli.messages import print_diagnostic
from lr_jax.errors import InputError, InputValueError
from lr_jax.io.partitions import Partition
from lr_jax.io.read_options import filter_present_columns
from lr_jax.io.scanning import Scan
from lr_jax.preprocessing.expressions import parse_expression
from lr_jax.preprocessing.prediction import iterate_predictions

HEAD_ROW_COUNT = 10_000
_READ_FLAGS = (
    *("separator", "decimal", "header", "skip", "na", "encoding"),
    *("date_format", "sheet", "ignore", "text"),
)


def scan_files(args: Namespace, **options: Any) -> Scan:
    return lr.scan(args.files, **{name: getattr(args, name) for name in _READ_FLAGS}, **options)


def load_model(args: Namespace) -> lr.Fit:
    fit = lr.load(args.model)
    if not fit.schema.named:
        raise InputValueError(
            "this model was fitted to an array, so it has no column names to look for in a file"
        )
    if not fit.converged:
        print_diagnostic(f"the fit of this model ended as {fit.status}. ", fit.message)
    return fit if args.cutoff is None else fit.with_cutoff(args.cutoff)


def scan_for_model(fit: lr.Fit, args: Namespace, target: str | None = None) -> Scan:
    """Open the files with the column kinds, missing values and text format of `fit`."""
    return scan_files(args, model=replace(fit, target=target))


@dataclass(frozen=True, repr=False, eq=False)
class _NullCountingScan(Scan):
    """Counts each column's missing cells while they are read, which avoids a second pass."""

    null_counts: list[dict[str, int]]  # by partition

    def iter_partitions(
        self, columns: Sequence[str] | None = None, keep_nan: bool = False
    ) -> Generator[Partition]:
        def read_and_count(partition: Partition) -> pa.Table:
            table = partition.read()
            self.null_counts.append({name: table[name].null_count for name in table.column_names})
            return table

        partitions = super().iter_partitions(columns)
        return (p._replace(read=partial(read_and_count, p)) for p in partitions)


def iterate_linear_predictors(fit: lr.Fit, files: Scan, args: Namespace) -> Iterator[FloatArray]:
    """Yield the linear predictors of the files' rows, in blocks of bounded size."""
    schema = fit.schema.without_unused_columns()
    null_counts: list[dict[str, int]] = []
    if schema.missing == "impute":
        files = _NullCountingScan(files.source, files.slices, files.signatures, null_counts)
    row_count = 0
    blocks = iterate_predictions(
        schema,
        fit.coef,
        files,
        args.offset,
        args.unseen,
        exposure=args.exposure,
        intercept=fit.intercept,
    )
    with explain_units_row(files, schema.column_names):
        for z in blocks:
            row_count += len(z)
            yield z
    if not row_count:
        raise InputValueError("there are no rows to score")
    totals = sum(map(Counter, null_counts), Counter[str]())
    if filled := [name for name in schema.column_names if totals[name]]:
        count = sum(totals[name] for name in filled)
        print_diagnostic(
            f"{count:,} missing cells in {format_list(filled)} are filled as in the fit"
        )


@contextmanager
def explain_units_row(data: pa.Table | Scan, names: Sequence[str] | None = None) -> Iterator[None]:
    """Name the cause of missing values in a first row such as `-,-,-`."""
    try:
        yield
    except InputError as error:
        if error.row != 0 or not any(
            getattr(p, "name", "") == "missing" for p in error.remedy.parts
        ):
            raise
        first_row = read_head(data, names).slice(0, 1)
        if first_row.num_columns < 2 or not all(cell.null_count for cell in first_row.columns):
            raise
        remedy = Message("If it is a row of units, remove it. ", error.remedy)
        raise InputValueError("row 1 has no values", row=0, remedy=remedy) from None


def get_target_columns(target: str, column_names: Sequence[str]) -> list[str]:
    """Return the columns behind `target`, which is a name or an expression such as `log(y)`."""
    if not filter_present_columns([target], column_names):
        with suppress(InputError):
            return list(parse_expression(target).column_names)
    return [target]


def read_columns(files: Scan, names: Sequence[str]) -> pa.Table:
    if not (batches := list(files.batches(list(dict.fromkeys(names))))):
        raise InputValueError("there are no rows to score")
    return pa.concat_tables(batches)


def read_head(data: pa.Table | Scan, names: Sequence[str] | None = None) -> pa.Table:
    """Return the first rows, so that checks on them cost the same for any file size."""
    if isinstance(data, Scan):
        with closing(data.iter_partitions(names)) as partitions:
            if (partition := next(partitions, None)) is None:
                raise InputValueError("there are no rows to fit")
            data = partition.read()
    return data.slice(0, HEAD_ROW_COUNT)
