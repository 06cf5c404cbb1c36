"""The result of `minimize_groups`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

from lr_jax._utils.formatting import format_table
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.typing import BoolArray, FloatArray, IntArray
from lr_jax.config import BLOCK_ELEMENT_COUNT
from lr_jax.errors import InputValueError
from lr_jax.fit import Fit
from lr_jax.groups.labels import read_groups
from lr_jax.preprocessing.columns import Label, check_complete
from lr_jax.preprocessing.labels import format_label
from lr_jax.preprocessing.prediction import iterate_batches
from lr_jax.solvers.diagnosis import Solution, describe_solution
from lr_jax.solvers.groups import GroupSolutions
from lr_jax.solvers.separation import Separation
from lr_jax.status import Status, format_status_counts

MAX_PRINTED_GROUP_COUNT, MAX_PRINTED_TERM_COUNT = 10, 6


@dataclass(frozen=True, repr=False, eq=False)
class GroupFits(Mapping[Label, Fit]):
    """A mapping from each label to its `Fit`. Each array has one row for each of `group_labels`.

    A standard error is NaN wherever `infer` would refuse that group's fit, or the term is aliased.
    """

    group_labels: NDArray[Any]
    coef: FloatArray  # (groups, terms), or (groups, classes, terms) for softmax
    intercept: FloatArray
    stderr: FloatArray  # of `coef`
    intercept_stderr: FloatArray
    status: NDArray[Any]
    aliased: BoolArray  # (groups, terms)
    objective: FloatArray
    n: IntArray  # rows used
    auxiliary_params: dict[str, FloatArray]
    _template: Fit  # the fields that all groups share, with coefficients of 0
    _batched: GroupSolutions
    _single_fits: dict[int, Fit]  # of the groups that were fitted alone, by index
    _group_column: str | None = field(default=None)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def terms(self) -> tuple[str, ...]:
        return self._template.terms

    @property
    def converged(self) -> BoolArray:
        return self.status == Status.CONVERGED

    def decision_function(self, X: Any, groups: Any = None, **options: Any) -> FloatArray:
        """Return each row's linear predictor under its own group's fit.

        Args:
            groups: A label for each row, or a column's name: by default, the one that was fitted.
            options: `offset`, `exposure` and `unseen`, as for `Fit.decision_function`.
        """
        return self._compute_predictor(X, groups, **options)[0]

    def predict(self, X: Any, groups: Any = None, **options: Any) -> FloatArray:
        """Return each row's mean response. The arguments are those of `decision_function`."""
        return self._transform_predictor(Fit.apply_inverse_link, X, groups, options)

    def classify(self, X: Any, groups: Any = None, **options: Any) -> NDArray[Any]:
        """Return each row's class label. The arguments are those of `decision_function`."""
        return self._transform_predictor(Fit.assign_labels, X, groups, options)

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return a "pandas", "polars" or "pyarrow" frame with a row for each group and term."""
        coef = np.concatenate([self.intercept[..., None], self.coef], axis=-1)
        stderr = np.concatenate([self.intercept_stderr[..., None], self.stderr], axis=-1)
        groups, *classes, terms = np.indices(coef.shape).reshape(coef.ndim, -1)
        columns = {"group": self.group_labels[groups]}
        if classes:
            columns["class"] = np.array(self._template.classes or range(coef.shape[1]))[classes[0]]
        columns |= {
            "term": np.array(["Intercept", *self.terms])[terms],
            "coef": coef.ravel(),
            "stderr": stderr.ravel(),
            "aliased": np.insert(self.aliased, 0, False, axis=1)[groups, terms],
            "status": self.status.astype(str)[groups],
            "n": self.n[groups],
        }
        lists = {k: v.tolist() if v.dtype.kind in "OU" else v for k, v in columns.items()}
        return nw.from_dict(lists, backend=backend).to_native()

    def __getitem__(self, label: Label) -> Fit:
        if (index := self._label_indices.get(_create_key(label))) is None:
            raise KeyError(label)
        return self.get_fit(index)

    def __iter__(self) -> Iterator[Label]:
        return iter(self.group_labels.tolist())

    def __len__(self) -> int:
        return len(self.group_labels)

    def get_fit(self, index: int) -> Fit:
        """Return the fit of `group_labels[index]`."""
        index = range(len(self))[index]
        if index in self._single_fits:
            return self._single_fits[index]
        row: Any = GroupSolutions(*(values[index] for values in self._batched))
        aliased, separating = (
            tuple(np.flatnonzero(mask[1:]).tolist()) for mask in (row.is_aliased, row.is_separating)
        )
        separation = Separation(separating, bool(row.is_completely_separated))
        solution = Solution(
            row.params,
            row.value,
            row.gradient_norm,
            self.status[index],
            aliased=aliased,
            separation=separation if row.is_separated else None,
        )
        return replace(
            self._template,
            coef=self.coef[index].copy(),
            intercept=self.intercept[index].copy(),
            auxiliary_params={name: v[index].copy() for name, v in self.auxiliary_params.items()},
            status=solution.status,
            message=describe_solution(solution, int(row.step_count), self.terms.__getitem__),
            objective=float(row.value),
            grad_norm=float(row.gradient_norm),
            n_iter=int(row.step_count),
            passes=float(row.passes),
            n=int(self.n[index]),
            aliased=tuple(self.terms[column] for column in aliased),
        )

    def __repr__(self) -> str:
        terms = self.terms[:MAX_PRINTED_TERM_COUNT] if self.coef.ndim == 2 else ()
        table_rows = [
            [format_label(label), f"{n:,}", status, *(f"{v:.6g}" for v in coef[: len(terms)])]
            for label, n, status, coef in zip(
                self, self.n[:MAX_PRINTED_GROUP_COUNT], self.status, self.coef, strict=False
            )
        ]
        failures, omitted_count = format_status_counts(self.status), len(self) - len(table_rows)
        lines = [
            self._template.format_headline(),
            f"{self.converged.sum():,} of {len(self):,} groups converged"
            + f"; {failures}" * bool(failures),
            format_table(["group", "n", "status", *terms], table_rows),
        ]
        return "\n".join(lines + [f"... and {omitted_count:,} more groups"] * bool(omitted_count))

    @cached_property
    def _label_indices(self) -> dict[str, int]:
        return {_create_key(label): index for index, label in enumerate(self)}

    def _transform_predictor(
        self, transform: Callable[[Fit, FloatArray], Any], X: Any, groups: Any, options: Any
    ) -> NDArray[Any]:
        z, indices = self._compute_predictor(X, groups, **options)
        if not (self.auxiliary_params and len(z)):
            return transform(self._template, z)
        order = np.argsort(indices, kind="stable")  # the response may depend on those parameters
        row_groups = np.split(order, np.flatnonzero(np.diff(indices[order])) + 1)
        parts = [transform(self.get_fit(int(indices[rows[0]])), z[rows]) for rows in row_groups]
        return np.concatenate(parts)[np.argsort(order)]

    def _compute_predictor(
        self, X: Any, groups: Any, offset: Any = None, exposure: Any = None, unseen: Any = None
    ) -> tuple[FloatArray, IntArray]:
        # The template validates X. It returns the offset, or NaN for a row that is dropped.
        template, start = self._template, 0
        z = template.decision_function(X, offset=offset, exposure=exposure, unseen=unseen)
        indices = self._match_groups(X, self._group_column if groups is None else groups, len(z))
        z = np.where(indices >= 0, (z + self.intercept[indices]).T, np.nan).T
        length = max(BLOCK_ELEMENT_COUNT // max(self.coef[0].size, 1), 1)
        for batch in iterate_batches(template.schema, X, offset, exposure=exposure, na=template.na):
            matrix = template.schema.encode(batch, unseen)
            for first in range(0, batch.row_count, length):
                values = matrix.take(slice(first, first + length)).to_dense()
                rows = slice(start, start := start + len(values))
                z[rows] += np.einsum("ij,i...j->i...", values, self.coef[indices[rows]])
        return z, indices

    def _match_groups(self, X: Any, groups: Any, row_count: int) -> IntArray:
        """Return each row's index into `group_labels`: −1 if its label is missing."""
        if groups is None:
            raise InputValueError("groups must give a label for each row of X", argument="groups")
        column = read_groups(groups, X)
        if column.row_count != row_count:
            cause = f"groups has {column.row_count:,} labels for the {row_count:,} rows of X"
            raise InputValueError(cause, argument="groups")
        if self._template.schema.missing != "drop":
            check_complete(column, "groups")
        lookup = [self._label_indices.get(_create_key(label), -2) for label in column.labels]
        indices = np.array([*lookup, -1])[column.codes]
        if (indices == -2).any():
            row = int((indices == -2).argmax())
            label = column.labels[column.codes[row]]
            raise InputValueError(
                t"groups has the label {label!r} at row {RowIndex(row)}, which has no fit",
                argument="groups",
            )
        return indices


def _create_key(label: Label) -> str:
    """2 and 2.0 are one label, as are a date and its midnight."""
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]")
    return format_label(label.item() if isinstance(label, np.generic) else label)
