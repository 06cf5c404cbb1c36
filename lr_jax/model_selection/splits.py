"""The training and held-out rows of each fold.

A row of integer weight w stands for w observations, which random folds separate as they would w
copies of the row. Holding out whole rows would remove entire cells of a contingency table.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lr_jax._utils.messages import Option
from lr_jax._utils.typing import FloatArray, IntArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.inputs import EncodedInputs, RowSubset

# Beyond this many observations, counts are split by multinomial draws instead of one by one.
MAX_EXPANDED_COUNT = 10_000_000

type Split = tuple[RowSubset, RowSubset]


def create_splits(inputs: EncodedInputs, folds: Any, groups: Any, seed: int) -> list[Split]:
    """Resolve the arguments `folds`, `groups` and `seed` of `cross_validate`."""
    block, batch = inputs.data.resident_block, inputs.batch
    if block is None or batch is None:
        raise InputValueError("cross_validate needs the data in this process's main memory")
    observations = _Observations(inputs, np.asarray(block.y), batch.get_vector("weights"))
    source_rows = np.arange(batch.row_count) if batch.source_rows is None else batch.source_rows
    if hasattr(folds, "test_fold"):  # PredefinedSplit holds indices of the caller's rows
        folds, groups = folds.split(), None
    if hasattr(folds, "get_n_splits"):
        splits = _apply_splitter(folds, observations, _select_groups(groups, inputs, source_rows))
    elif groups is not None:
        raise InputValueError(
            "groups needs a splitter, such as folds=GroupKFold(5)", argument="groups"
        )
    elif isinstance(folds, int | np.integer):
        splits = _create_random_splits(observations, int(folds), seed)
    elif isinstance(folds, Iterable) and not isinstance(folds, str):
        indices = np.full(inputs.source_row_count, -1)  # −1 marks a dropped row
        indices[source_rows] = np.arange(batch.row_count)
        splits = [_select_rows(indices, train, test) for train, test in folds]
    else:
        raise InputTypeError(
            f"folds must be an integer, a splitter or pairs of rows, not {folds!r}",
            argument="folds",
        )
    if not splits:
        raise InputValueError("folds gave no split", argument="folds")
    return splits


class _Observations:
    """How many observations each row has of each outcome: a table of shape (rows, outcomes).

    A proportion with its trials as the weight has two outcomes, and class probabilities have one
    for each class. Any other row has one outcome, its y.
    """

    def __init__(self, inputs: EncodedInputs, y: FloatArray, weights: FloatArray | None) -> None:
        self.y, self.classes = y, inputs.target_encoder.classes
        weights = np.ones(len(y)) if weights is None else weights
        are_counts = inputs.options.weights_may_be_counts and (weights == weights.round()).all()
        self.is_counted = bool(are_counts and weights.max() > 1 and weights.sum() < 2**53)
        self.counts = (weights if self.is_counted else weights > 0).astype(np.int64)[:, None]
        is_proportion = inputs.options.loss.target == "binary" and self.classes is None
        if self.is_counted and (is_proportion or y.ndim == 2):
            counts = weights[:, None] * (y if y.ndim == 2 else np.column_stack([1 - y, y]))
            if np.allclose(counts, counts.round(), rtol=0, atol=1e-2):  # y may have been rounded
                self.counts = counts.round().astype(np.int64)
        self.total = int(self.counts.sum())

    def get_strata(self) -> IntArray:
        """Return the class index of each entry of the flattened table, or zeros without classes."""
        row_count, outcome_count = self.counts.shape
        if outcome_count > 1:
            return np.tile(np.arange(outcome_count), row_count)
        if self.classes and self.y.ndim == 1:
            return np.unique(self.y, return_inverse=True)[1]
        return np.zeros(row_count, np.intp)

    def expand_indices(self) -> IntArray:
        """Return, for each observation, its index in the flattened table."""
        return np.arange(self.counts.size).repeat(self.counts.ravel())

    def count_indices(self, entries: IntArray) -> IntArray:
        """Count observations, given as indices in the flattened table."""
        return np.bincount(entries, minlength=self.counts.size).reshape(self.counts.shape)

    def to_subset(self, counts: IntArray) -> RowSubset:
        totals = counts.sum(axis=1)
        indices = np.flatnonzero(totals)
        if not self.is_counted:
            return RowSubset(indices)
        weights = totals[indices].astype(np.float64)
        if counts.shape[1] == 1:
            return RowSubset(indices, weights)
        proportions = counts[indices] / weights[:, None]
        return RowSubset(indices, weights, proportions if self.y.ndim == 2 else proportions[:, 1])


def _create_random_splits(observations: _Observations, fold_count: int, seed: int) -> list[Split]:
    """Shuffle the observations, sort them by class, and assign them to the folds in rotation."""
    counts, strata = observations.counts, observations.get_strata()
    if not 2 <= fold_count <= observations.total:
        raise InputValueError(
            f"folds must be from 2 to the {observations.total:,} rows in use, not {fold_count}",
            argument="folds",
        )
    class_sizes = np.bincount(strata, counts.ravel()).astype(np.int64)
    if observations.classes and fold_count > class_sizes.min():
        raise InputValueError(
            t"{Option('folds', fold_count)} is more than the {class_sizes.min():,} members of the "
            t"class {observations.classes[class_sizes.argmin()]!r}",
            argument="folds",
        )
    rng = np.random.default_rng(seed)
    if observations.is_counted and observations.total > MAX_EXPANDED_COUNT:
        draws = rng.multinomial(counts, np.full(fold_count, 1 / fold_count))
        held_out: Iterable[IntArray] = np.moveaxis(draws, -1, 0)
    else:
        order = rng.permutation(observations.expand_indices())
        order = order[np.argsort(strata[order], kind="stable")]
        held_out = (
            observations.count_indices(order[fold::fold_count]) for fold in range(fold_count)
        )
    return [(observations.to_subset(counts - t), observations.to_subset(t)) for t in held_out]


def _apply_splitter(splitter: Any, observations: _Observations, groups: Any) -> list[Split]:
    """A splitter that shuffles is given the observations; any other, the rows."""
    y = observations.y
    is_random = hasattr(splitter, "random_state") and getattr(splitter, "shuffle", True)
    if not (observations.is_counted and is_random and groups is None):
        pairs = splitter.split(
            np.empty((len(y), 0)), y if y.ndim == 1 else y.argmax(axis=1), groups
        )
        return [_select_rows(np.arange(len(y)), train, test) for train, test in pairs]
    if observations.total > MAX_EXPANDED_COUNT:
        raise InputValueError(
            f"the weights count {observations.total:,} observations, and a splitter can shuffle "
            f"at most {MAX_EXPANDED_COUNT:,}",
            argument="folds",
            remedy=t"Pass a number, such as {Option('folds', 5)}",
        )
    entries = observations.expand_indices()
    pairs = splitter.split(np.empty((len(entries), 0)), observations.get_strata()[entries])

    def to_subset(indices: IntArray) -> RowSubset:
        return observations.to_subset(observations.count_indices(entries[indices]))

    return [(to_subset(train), to_subset(test)) for train, test in pairs]


def _select_groups(groups: Any, inputs: EncodedInputs, source_rows: IntArray) -> Any:
    """`groups` labels the caller's rows. Its length shows if it labels only the retained ones."""
    if groups is None or len(groups) == len(source_rows):
        return groups
    if len(groups) != inputs.source_row_count:
        raise InputValueError(
            f"groups has {len(groups):,} labels for the {inputs.source_row_count:,} rows",
            argument="groups",
        )
    return np.asarray(groups)[source_rows]


def _select_rows(indices: IntArray, train: Any, test: Any) -> Split:
    """Map the caller's row indices through `indices`, leaving out the dropped rows."""
    try:
        train, test = (indices[np.asarray(part)] for part in (train, test))
    except IndexError as error:
        raise InputValueError(
            f"folds must give positions among the {len(indices):,} rows: {error}", argument="folds"
        ) from None
    train, test = train[train >= 0], test[test >= 0]
    if not (train.size and test.size) or np.isin(test, train).any():
        raise InputValueError(
            "each of the folds needs training and held-out rows, with none in both",
            argument="folds",
        )
    return RowSubset(train), RowSubset(test)
