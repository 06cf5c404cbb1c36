import pickle

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from lr_jax import datasets

SYNTHETIC = [
    datasets.noisy_line,
    datasets.overlapping_intervals,
    datasets.gaussian_clouds,
    datasets.split_square,
]


def test_breast_cancer_has_raw_columns_and_malignant_as_one():
    source, data = load_breast_cancer(), datasets.breast_cancer()
    X, y = data
    np.testing.assert_array_equal(X, source.data)
    np.testing.assert_array_equal(y == 1, source.target_names[source.target] == "malignant")
    assert y.sum() == 212
    assert pickle.loads(pickle.dumps(data)).feature_names == tuple(source.feature_names)


@pytest.mark.parametrize("create_dataset", SYNTHETIC)
def test_synthetic_sets_have_n_rows_and_follow_the_seed(create_dataset):
    X, y = data = create_dataset(n=31, seed=1)
    assert X.shape == (31, len(data.feature_names))
    assert y.shape == (31,)
    np.testing.assert_array_equal(np.c_[X, y], np.column_stack(create_dataset(n=31, seed=1)))
    assert not np.array_equal(np.c_[X, y], np.column_stack(create_dataset(n=31, seed=2)))


@pytest.mark.parametrize("create_dataset", SYNTHETIC)
@pytest.mark.parametrize("n", [1, -3, 2.5])
def test_invalid_row_count_is_rejected(create_dataset, n):
    with pytest.raises(ValueError, match="number of rows"):
        create_dataset(n)


def test_noisy_line_has_documented_inputs_and_noise():
    np.testing.assert_allclose(datasets.noisy_line().X[:, 0], np.arange(100, 400) / 100)
    X, y = datasets.noisy_line(50_000)
    noise = y - 3 * X[:, 0] - 2
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.5), abs=0.01)


def test_overlapping_intervals_have_documented_ranges():
    X, y = datasets.overlapping_intervals(20_000)
    assert y.mean() == 0.5
    ranges = [(X[y == k].min(), X[y == k].max()) for k in (0, 1)]
    np.testing.assert_allclose(ranges, [(-2, 5), (1, 7)], atol=0.01)


def test_gaussian_clouds_give_the_large_sample_logistic_fit():
    X, y = datasets.gaussian_clouds(100_000)
    model = LogisticRegression(solver="newton-cholesky").fit(X, y)
    assert [*model.coef_[0], *model.intercept_] == pytest.approx([0.98, 0.65, -6.85], rel=0.03)
    assert model.score(X, y) == pytest.approx(0.849, abs=0.005)


def test_split_square_gives_the_large_sample_least_squares_fit():
    X, y = datasets.split_square(200_000)
    solution = np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0]
    assert solution == pytest.approx([-0.367, 1.306, 0.571], abs=0.01)
