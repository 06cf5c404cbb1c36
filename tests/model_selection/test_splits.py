"""Which rows, and how much of each counted row, a fold holds out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, PredefinedSplit, StratifiedKFold

import lr_jax as lr
from lr_jax.model_selection import splits as splits_module
from lr_jax.model_selection.splits import create_splits

# 1,200 observations in 12 cells: six combinations of two predictors, each with both outcomes.
CELLS = np.array([(a, b) for a in (0, 1, 2) for b in (0, 1)], float)
EVENT_COUNTS = np.array([54, 98, 90, 136, 128, 165])
X, Y = CELLS.repeat(2, axis=0), np.tile([0, 1], 6)
COUNTS = np.column_stack([200 - EVENT_COUNTS, EVENT_COUNTS]).ravel()
STRENGTHS = [1, 0.1, 0.01, 0.001]


@pytest.mark.parametrize("folds", [5, StratifiedKFold(3, shuffle=True, random_state=0)])
def test_counted_rows_are_split_as_the_observations_are(folds):
    def cross_validate(*data, **options):
        return lr.cross_validate(lr.Problem(*data, **options), l1=STRENGTHS, folds=folds)

    expected = cross_validate(X.repeat(COUNTS, axis=0), Y.repeat(COUNTS))
    assert expected.best.coef.min() > 0.7
    for actual in (
        cross_validate(X, Y, weights=COUNTS),
        cross_validate(CELLS, EVENT_COUNTS / 200, weights=np.full(6, 200)),
    ):
        assert_allclose(actual.loss, expected.loss, rtol=1e-6)
        assert_allclose(actual.best.coef, expected.best.coef, rtol=1e-6)


def test_very_large_counts_are_split_without_expanding_them(monkeypatch):
    monkeypatch.setattr(splits_module._Observations, "expand_indices", None)
    splits = create_splits(lr.Problem(X, Y, weights=COUNTS * 10**9).inputs, 4, None, 0)
    assert_allclose(sum(test.weights for _, test in splits), COUNTS * 10**9, rtol=0)
    assert_allclose(splits[0][0].weights, COUNTS * 0.75e9, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": COUNTS / 7},
        {"weights": COUNTS, "weight_type": "sampling"},
        {"class_weight": {1: 3}},
    ],
)
def test_rows_stay_whole_when_weights_are_not_counts(options):
    for train, test in create_splits(lr.Problem(X, Y, **options).inputs, 3, None, 0):
        assert sorted([*train.indices, *test.indices]) == list(range(12))
        assert train.weights is None


@pytest.mark.parametrize(
    ("folds", "groups"),
    [
        ([(range(8), range(8, 12))], None),
        (PredefinedSplit([-1] * 8 + [0] * 4), None),
        (GroupKFold(2), [0] * 8 + [1] * 4),
    ],
)
def test_positions_and_groups_refer_to_the_callers_rows(folds, groups):
    x = np.where(np.isin(np.arange(12), [0, 9]), np.nan, np.arange(12))
    problem = lr.Problem(x, Y, missing="drop")
    train, test = create_splits(problem.inputs, folds, groups, 0)[-1]
    assert problem.split(train, test)[1].X.to_dense()[:, 0].tolist() == [8, 10, 11]
