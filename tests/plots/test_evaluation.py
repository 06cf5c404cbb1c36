import numpy as np
import pytest

from lr_jax import metrics, plots

Y, P = [1, 1, 0, 1, 0, 0], [0.9, 0.6, 0.6, 0.6, 0.2, 0.1]


@pytest.mark.parametrize(
    ("cutoff", "point"),
    [(metrics.choose_cutoff(Y, P), (1 / 3, 1)), (0.9, (0, 1 / 3)), (1, (0, 0)), (0, (1, 1))],
)
def test_roc_marks_operating_point(ax, cutoff, point):
    result = metrics.roc(Y, P)
    assert plots.roc(result, cutoff, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[-1].get_data(), [result.fpr, result.tpr])
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [point])


def test_roc_rejects_cutoff_on_other_scale(ax):
    with pytest.raises(ValueError, match="cutoff is a probability"):
        plots.roc(metrics.roc(Y, np.log(P)), metrics.choose_cutoff(Y, P), ax=ax)


def test_second_roc_call_uses_distinct_color(ax):
    plots.roc({"model": metrics.roc(Y, P)}, ax=ax)
    plots.roc(metrics.roc(Y, [0] * 6), ax=ax)
    first, second = ax.get_legend().get_lines()
    assert (first.get_label(), second.get_label()) == ("model: AUC 0.889", "AUC 0.500")
    assert first.get_color() != second.get_color()


def test_precision_recall_area_equals_average_precision(ax):
    plots.precision_recall(metrics.precision_recall(Y, P), ax=ax)
    recall, precision = ax.lines[-1].get_path().vertices.T
    assert np.trapezoid(precision, recall) == pytest.approx(1 / 3 + 2 / 3 * 3 / 4)


def test_calibration_plots_predicted_on_x_axis(ax):
    plots.calibration(metrics.calibration(Y, P, 2, strategy="uniform"), ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.15, 0], [0.675, 0.75]])


def test_confusion_plots_actual_classes_in_rows(ax):
    plots.confusion(metrics.confusion(Y, P), ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "2\ntrue negative",
        (1, 0): "1\nfalse positive",
        (0, 1): "0\nfalse negative",
        (1, 1): "3\ntrue positive",
    }


def test_confusion_plots_class_without_rows(ax):
    plots.confusion(metrics.multiclass_confusion(["a", "b"], ["a", r"$\c{$"]), ax=ax)
    assert ax.images[0].get_array().tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("name", ["roc", "precision_recall", "calibration", "confusion"])
def test_metric_plots_reject_raw_labels(ax, name):
    with pytest.raises(TypeError, match=f"result of metrics.{name}"):
        getattr(plots, name)(Y, ax=ax)


def test_roc_rejects_linear_predictor_cutoff_on_probabilities(ax):
    with pytest.raises(ValueError, match="cutoff is on the linear predictor"):
        plots.roc(metrics.roc(Y, P), metrics.choose_cutoff(Y, np.log(P)), ax=ax)


def test_calibration_zooms_in_on_rare_event(ax):
    result = metrics.calibration([0, 1, 0, 1], [1e-3, 1e-3, 4e-3, 4e-3], weights=[999, 1, 995, 5])
    plots.calibration(result, ax=ax)
    assert ax.get_xlim()[1] == ax.get_ylim()[1] == pytest.approx(1.1 * 5e-3)


def test_confusion_of_many_classes_has_bounded_artist_count(ax):
    plots.confusion(metrics.multiclass_confusion(range(100), range(100)), ax=ax)
    assert (len(ax.texts), len(ax.get_xticks())) == (0, 20)
    np.testing.assert_array_equal(ax.images[0].get_array(), np.eye(100))
