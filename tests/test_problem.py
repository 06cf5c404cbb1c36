"""Arguments of a problem, on a two-by-two table whose optimum is known exactly."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import lr_jax as lr

CELL_X, CELL_Y, COUNTS = np.array([0.0, 0, 1, 1]), np.array([1, 0, 1, 0]), np.array([2, 6, 4, 2])
X, Y = np.repeat(CELL_X, COUNTS), np.repeat(CELL_Y, COUNTS)
EXPECTED_PARAMS = [-np.log(3), np.log(6)]


def fit_params(*args, **options):
    fit = lr.minimize(lr.Problem(*args, **options))
    return np.append(fit.intercept, fit.coef)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        list,
        jnp.asarray,
        lambda x: x.astype(bool),
        lambda x: x.astype(np.uint8)[:, None],
        lambda x: x.astype(np.float16),
        lambda x: sparse.coo_matrix(x[:, None]),
    ],
)
def test_array_types_give_the_same_optimum(convert):
    assert_allclose(fit_params(convert(X), Y), EXPECTED_PARAMS, rtol=1e-12)


def test_a_column_y_does_not_broadcast():
    assert_allclose(fit_params(X, Y[:, None]), EXPECTED_PARAMS, rtol=1e-12)


def test_value_and_gradient_follow_the_stated_objective():
    offset = np.array([0.1, -0.2, 0.3, 0.5])
    problem = lr.Problem(CELL_X, CELL_Y, weights=COUNTS, offset=offset, l2=0.3, l1=0.2)
    z, normalized_weights = -0.7 * CELL_X + 0.4 + offset, COUNTS / 14
    value = normalized_weights @ (np.logaddexp(0, z) - CELL_Y * z) + 0.3 / 2 * 0.49 + 0.2 * 0.7
    pointwise_gradient = normalized_weights * (expit(z) - CELL_Y)
    assert problem.value([-0.7], 0.4) == pytest.approx(value, rel=1e-14)
    expected = [pointwise_gradient @ CELL_X - 0.3 * 0.7 - 0.2, pointwise_gradient.sum()]
    assert_allclose(np.append(*problem.gradient([-0.7], 0.4)), expected, rtol=1e-13)


def test_weights_are_frequencies():
    assert_allclose(fit_params(CELL_X, CELL_Y, weights=COUNTS), EXPECTED_PARAMS, rtol=1e-12)


def test_proportions_with_their_trials_as_weights():
    assert_allclose(fit_params([0, 1], [2 / 8, 4 / 6], weights=[8, 6]), EXPECTED_PARAMS, rtol=1e-12)


@pytest.mark.parametrize("l2", [0, 0.1])
def test_optimum_is_invariant_to_weight_scale(l2):
    assert_allclose(
        fit_params(CELL_X, CELL_Y, weights=COUNTS * 1e-10, l2=l2), fit_params(X, Y, l2=l2)
    )


def test_outlier_with_zero_weight_has_no_effect():
    actual = fit_params(np.append(X, 1e12), np.append(Y, 0), weights=[1] * 14 + [0])
    assert_allclose(actual, EXPECTED_PARAMS, rtol=1e-12)


def test_offset_and_no_intercept():
    assert_allclose(fit_params(X, Y, offset=0.5 * X + 1), np.subtract(EXPECTED_PARAMS, [1, 0.5]))
    assert_allclose(fit_params(X, Y, intercept=False), [0, np.log(2)])


def test_the_intercept_is_never_penalised():
    assert_allclose(fit_params(X, Y, l1=10.0, l2=10.0), [np.log(6 / 8), 0])


def test_each_coefficient_may_have_its_own_penalty():
    other = np.arange(14.0) % 3
    assert_allclose(fit_params(np.column_stack([X, other]), Y, l1=[0, 5]), [*EXPECTED_PARAMS, 0])


def test_replace_does_not_mutate_the_original():
    problem = lr.Problem(X, Y)
    before = problem.value([2.0])
    assert problem.replace(l2=1.0).value([2.0]) == pytest.approx(before + 2)
    assert problem.value([2.0]) == before


@pytest.mark.parametrize(
    "labels", [(False, True), (-1, 1), ("no", "yes"), ("false", "true"), ("No", "YES")]
)
def test_known_binary_labels_determine_the_positive_class(labels):
    fit = lr.minimize(lr.Problem(X, np.array(labels)[Y]))
    assert fit.coef[0] == pytest.approx(np.log(6))
    assert fit.classify([0, 1]).tolist() == list(labels)
    assert_allclose(fit.predict([0, 1]), [1 / 4, 2 / 3])


@pytest.mark.parametrize("labels", [("ok", "fraud"), (1, 2), (2, 1)])
def test_other_labels_need_positive(labels):
    y = np.array(labels)[Y]
    with pytest.raises(ValueError, match="positive=") as caught:
        lr.Problem(X, y)
    assert all(repr(label) in str(caught.value) for label in labels)
    assert_allclose(fit_params(X, y, positive=labels[1]), EXPECTED_PARAMS)


def test_cutoff_changes_predicted_labels():
    fit = lr.minimize(lr.Problem(X, Y))
    assert fit.with_cutoff(0.2).classify([0, 1]).tolist() == [1, 1]
    assert fit.with_cutoff(0.7).classify([0, 1]).tolist() == [0, 0]


def test_softmax_of_text_labels_predicts_group_frequencies():
    fit = lr.minimize(lr.Problem([0] * 4 + [1] * 5, list("aabcabccc"), "softmax"))
    assert fit.coef.shape == (3, 1)
    assert_allclose(fit.predict([0, 1]), [[0.5, 0.25, 0.25], [0.2, 0.2, 0.6]])
    assert fit.classify([0, 1]).tolist() == ["a", "c"]


def create_vector_with_row_3(value):
    return np.where(np.arange(14) == 3, value, 1.0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"weights": create_vector_with_row_3(-1)}, "weights.*negative.*row 3"),
        ({"weights": np.zeros(14)}, "weight"),
        ({"X": create_vector_with_row_3(np.nan)}, "NaN.*x0.*row 3"),
        ({"X": create_vector_with_row_3(np.inf)}, "x0.*infinite at row 3"),
        ({"X": np.ma.masked_less(create_vector_with_row_3(-1), 0)}, "missing.*row 3"),
        ({"y": Y * create_vector_with_row_3(np.nan)}, "in y .*row 3"),
        ({"offset": create_vector_with_row_3(np.inf)}, "offset is infinite at row 3"),
        ({"X": np.empty((0, 1)), "y": []}, "no rows"),
        ({"y": np.ones(14)}, "one class"),
        ({"y": Y[1:]}, "14 rows.*y is 13"),
        ({"y": np.arange(14)}, "two classes"),
        ({"y": -Y, "loss": "poisson"}, "negative"),
        ({"X": np.ones((14, 2, 2))}, "shape"),
        ({"loss": "hinges"}, "logistic.*hinge"),
        ({"l2": -1}, "l2"),
        ({"l1": [1, 2]}, "l1"),
        ({"positive": "yes"}, "positive"),
        ({"missing": "skip"}, "missing"),
    ],
)
def test_invalid_input_error_names_the_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        lr.Problem(**({"X": X, "y": Y} | changes))


@pytest.mark.parametrize(
    ("class_weight", "row_weights"),
    [("balanced", np.where(Y, 14 / 12, 14 / 16)), ({"YES": 3}, np.where(Y, 3, 1))],
)
def test_class_weight_multiplies_the_row_weights(class_weight, row_weights):
    labels = np.array(["no", "yes"])[CELL_Y]
    actual = fit_params(CELL_X, labels, weights=COUNTS, class_weight=class_weight, l2=0.1)
    assert_allclose(actual, fit_params(X, Y, weights=row_weights, l2=0.1))


@pytest.mark.parametrize("class_weight", ["even", {2: 1.0}, {1: -1.0}])
def test_invalid_class_weight_is_rejected(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        lr.Problem(X, Y, class_weight=class_weight)


def test_class_probabilities_are_a_softmax_target():
    shares = np.array([[0.5, 0.25, 0.25], [0.2, 0.2, 0.6]])
    fit = lr.minimize(lr.Problem([0, 1], shares, "softmax", weights=[4, 5]))
    assert fit.classes == (0, 1, 2)
    assert_allclose(fit.predict([0, 1]), shares)
    with pytest.raises(ValueError, match="add up to 1, but row 1"):
        lr.Problem([0, 1], shares * [[1], [5]], "softmax")


def test_unpenalized_problem_evaluates_the_coefficients_of_a_penalized_fit():
    table = {"zone": list("abc") * 3, "y": np.arange(9.0)}
    problem = lr.Problem(table, "y", "quadratic")
    fit = lr.minimize(problem.replace(l2=0.5))
    expected = np.mean((fit.predict(table) - table["y"]) ** 2)
    assert problem.value(fit.coef, fit.intercept) == pytest.approx(expected)
