"""The argument `groups`: a label for each row, or the name of a column that holds them."""

from datetime import date, datetime, time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lr_jax._utils.typing import IntArray
from lr_jax.errors import InputValueError
from lr_jax.preprocessing.batch import Frame, is_frame
from lr_jax.preprocessing.column_parsing import read_column
from lr_jax.preprocessing.columns import (
    Label,
    LabelColumn,
    allow_identifiers,
    check_complete,
    check_index_alignment,
    to_label_column,
)
from lr_jax.preprocessing.labels import sort_labels
from lr_jax.problem import Problem
from lr_jax.solvers.groups import GroupedRows


def read_groups(groups: Any, X: Any) -> LabelColumn:
    if isinstance(groups, str):
        if not (is_frame(X) and groups in (frame := Frame(X)).column_names):
            cause = f"groups={groups!r} is not a column of X"
            raise InputValueError(cause, argument="groups", column=groups)
        groups = frame.get_values(groups)
    check_index_alignment(X, {"groups": groups})
    with allow_identifiers.set(True):
        column = read_column(
            [groups] if np.isscalar(groups) else groups, "groups", exact_integers=True
        )
        return to_label_column(column, "groups")


def group_rows(problem: Problem, groups: Any) -> tuple[list[Label], GroupedRows, list[Label]]:
    """Return the sorted labels, their rows of positive weight, and the labels that have none."""
    block, batch = problem.data.in_memory_block, problem.inputs.batch
    if block is None or batch is None:
        cause = "minimize_groups needs the data in this process's main memory"
        raise InputValueError(cause, argument="X")
    column = read_groups(groups, problem.source)
    if column.row_count != problem.inputs.source_row_count:
        raise InputValueError(
            f"groups has {column.row_count:,} labels for the "
            f"{problem.inputs.source_row_count:,} rows of X",
            argument="groups",
        )
    # Labels that a categorical dtype declares, but no row has, are not groups.
    codes = column.codes if batch.source_rows is None else column.codes[batch.source_rows]
    if codes.min() < 0 and problem.schema.missing != "drop":
        check_complete(column, "groups")
    if block.weights is not None:
        codes = np.where(block.weights > 0, codes, -1)
    counts = _count_codes(codes, len(column.labels))
    if not counts.any():
        raise InputValueError("groups has no label for any row in use", argument="groups")
    given_counts = counts if codes is column.codes else _count_codes(column.codes, len(counts))
    empty_labels = [column.labels[code] for code in np.flatnonzero(given_counts * (counts == 0))]
    label_codes = {column.labels[code]: code for code in np.flatnonzero(counts).tolist()}
    has_natural_order = any(all(isinstance(v, kind) for v in label_codes) for kind in (str, int))
    labels = sorted(label_codes) if has_natural_order else sort_labels(label_codes)
    order = np.array([label_codes[label] for label in labels])
    indices = _sort_rows(codes)
    starts = len(codes) - counts[::-1].cumsum()[::-1]  # rows with the code −1 come first
    return labels, GroupedRows(indices, starts[order], counts[order]), empty_labels


def to_label_array(labels: list[Label]) -> NDArray[Any]:
    """Give all labels one type: the reader returns 2.0 as an integer, and a midnight as a date."""
    types = set(map(type, labels))
    if types == {date, datetime}:
        zone = next(label.tzinfo for label in labels if type(label) is datetime)
        labels = [datetime.combine(v, time(), zone) if type(v) is date else v for v in labels]
    return np.array(labels, None if types <= {int, float, bool} else object)


def _sort_rows(codes: IntArray) -> IntArray:
    """Return a stable argsort. Sorting one key of code and index is ten times as fast."""
    indices, shift = np.arange(len(codes)), len(codes).bit_length()
    if (codes[1:] >= codes[:-1]).all():
        return indices
    return np.sort(codes.astype(np.int64) << shift | indices) & (2**shift - 1)


def _count_codes(codes: IntArray, label_count: int) -> IntArray:
    return np.bincount(codes if codes.min() >= 0 else codes[codes >= 0], minlength=label_count)
