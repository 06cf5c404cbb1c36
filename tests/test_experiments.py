"""The exact figures are those printed in Hugues Talbot's lecture on the perceptron."""

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import least_squares

import lr_jax as lr
from experiments import (
    breast_cancer,
    conditioning,
    curve_fit,
    line_fit,
    logistic_1d,
    minibatch_noise,
    perceptron,
    squared_sigmoid,
    xor,
)
from experiments.__main__ import discover_experiments, main

# fmt: off
SHORT_COEF = [
    3.06567553e-02, -1.52891420e-02, 1.22433171e-01, 1.58078414e-02, -8.86997130e-05,
    -1.77312927e-03, -2.73969369e-03, -1.14441339e-03, -2.44585392e-04, 7.57721717e-05,
    3.58658290e-04, 1.07009528e-03, -6.44874693e-03, -4.64621239e-02, -1.02928744e-05,
    -3.66632760e-04, -4.88267219e-04, -1.36133014e-04, -6.61222314e-05, -1.85556003e-05,
    3.19579088e-02, -4.67171997e-02, 6.25284633e-02, -3.17632588e-02, -3.71902458e-04,
    -6.26194848e-03, -8.02338367e-03, -2.32126183e-03, -1.26220914e-03, -3.78065951e-04,
]
LONG_COEF = [
    1.15403853, 0.08805253, 0.29958839, -0.0126695, -0.05332953,
    -0.20547086, -0.2933679, -0.13206, -0.10751195, -0.01258522,
    0.04868811, 0.5181866, 0.17881257, -0.10679954, -0.00332276,
    -0.02742737, -0.04938617, -0.01600683, -0.01762243, -0.00119852,
    1.17566286, -0.25581802, -0.32501, -0.01552529, -0.09297941,
    -0.63638425, -0.8475159, -0.2645346, -0.26864782, -0.06395347,
]
# fmt: on
FIGURES = {
    "sigmoid": ["sigmoid"],
    "line_fit": ["line_fit"],
    "tobit": ["tobit"],
    "logistic_1d": ["logistic_1d"],
    "logistic_2d": ["boundary", "logistic_2d"],
    "least_squares_classifier": ["least_squares_classifier"],
    "squared_sigmoid": ["squared_sigmoid"],
    "optimizers": ["optimizers"],
    "wrong_gradient": [],
    "perceptron": ["perceptron"],
    "conditioning": ["conditioning"],
    "minibatch_noise": ["minibatch_noise"],
    "rosenbrock": ["rosenbrock"],
    "xor": ["xor"],
    "curve_fit": ["curve_fit"],
}


def get_confusion_counts(fit, X, y):
    actual = lr.metrics.confusion(y, fit.predict(X))
    return actual.tp, actual.fp, actual.fn, actual.tn


def test_discovery_excludes_helper_modules():
    assert {*FIGURES, "breast_cancer"} <= discover_experiments().keys()
    assert not {"figures", "benchmarks"} & discover_experiments().keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_experiment_writes_figures_and_prints_directory(name, tmp_path, capsys):
    main([name, "--figures", str(tmp_path)])
    assert str(tmp_path) in capsys.readouterr().out.splitlines()[-1]
    assert sorted(path.stem for path in tmp_path.iterdir()) == FIGURES[name]
    assert all(imread(path).std() > 0 for path in tmp_path.iterdir())


def test_unknown_experiment_lists_available_names(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["nothing"])
    assert "no experiment 'nothing'; there are breast_cancer" in capsys.readouterr().err


def test_line_fit_matches_lecture():
    X, _ = lr.datasets.noisy_line()
    problem = lr.Problem(X, 3.02595 * X[:, 0] + 1.97275, "quadratic")
    assert 300 * problem.lipschitz == pytest.approx(4727.902862, abs=1e-6)
    assert line_fit.compute_best_factor(problem) == pytest.approx(1.976, abs=5e-4)
    fits = [line_fit.run_descent(problem, factor) for factor in (1, 1.6, 1.96, 1.99, 2)]
    updates = list(map(line_fit.count_updates_to_small_step, fits))
    np.testing.assert_array_equal(updates, [947, 614, 509, 1798, np.nan])


def test_logistic_1d_descent_reaches_optimum():
    descent, exact = logistic_1d.fit_descent_and_exact(
        lr.Problem(*lr.datasets.overlapping_intervals())
    ).values()
    assert descent.converged and exact.grad_norm < 1e-10
    assert descent.objective == pytest.approx(exact.objective, rel=2e-9)


def test_large_samples_match_population_values():
    X, y = lr.datasets.gaussian_clouds(200_000)
    fit = lr.minimize(lr.Problem(X, y))
    assert [*fit.coef, fit.intercept] == pytest.approx([0.98, 0.65, -6.85], rel=0.02)
    assert np.mean(fit.classify(X) == y) == pytest.approx(0.849, abs=0.003)
    fit = lr.minimize(lr.Problem(*lr.datasets.split_square(200_000), "quadratic"))
    assert [fit.intercept, *fit.coef] == pytest.approx([-0.367, 1.306, 0.571], abs=0.007)


def test_squared_sigmoid_weights_grow():
    stages = squared_sigmoid.train_stages(
        lr.Problem(*lr.datasets.split_square(), "squared_sigmoid")
    )
    assert list(map(squared_sigmoid.compute_norm, stages.values())) == pytest.approx(
        [15, 34, 70], rel=0.1
    )


def test_steps_per_digit_match_tutorial():
    X, y = lr.datasets.gaussian_clouds()
    problem, design = lr.Problem(X, y), np.column_stack([X, np.ones(len(y))])
    optimum = lr.minimize(problem)
    p = optimum.predict(X)
    ratio = problem.lipschitz / np.linalg.eigvalsh(design.T * (p * (1 - p)) @ design / len(y))[0]
    fit = lr.minimize(problem, lr.GradientDescent(), max_iter=12_000, tol=0, keep_params=True)
    errors = abs(fit.history.intercept - optimum.intercept)
    assert 4000 / np.log10(errors[8000] / errors[12_000]) == pytest.approx(2.3 * ratio, rel=0.01)
    assert ratio > problem.condition_number


@pytest.mark.parametrize("name", perceptron.create_datasets())
def test_perceptron_matches_textbook_rule(name):
    X, y = perceptron.create_datasets()[name]
    expected = np.zeros(3)
    for _ in range(perceptron.EPOCH_COUNT):
        for row, label in zip(np.column_stack([X, np.ones(len(y))]), y, strict=True):
            expected += label * row * (label * row @ expected <= 0)
    fit = perceptron.train_perceptron(X, y)
    np.testing.assert_allclose([*fit.coef, fit.intercept], expected, atol=1e-12)
    assert (perceptron.count_errors(fit, X, y) == 0) == (name == "separable")


def test_update_counts_scale_with_condition_number():
    problems = [conditioning.create_problem(ratio) for ratio in (6, 24)]
    assert [problem.condition_number for problem in problems] == pytest.approx([36, 576])
    first, second = map(conditioning.compare_optimizers, problems)
    assert all(fit.converged for fit in (*first.values(), *second.values()))
    ratios = [second[name].n_iter / first[name].n_iter for name in first]
    assert ratios == pytest.approx([16, 4, 1, 1], rel=0.25)


def test_decaying_steps_go_below_noise_floor():
    problem = minibatch_noise.create_problem()
    fits, optimum = minibatch_noise.run_schedules(problem), lr.minimize(problem)
    constant, _, *decaying = (
        minibatch_noise.compute_mean_gaps(f, optimum)[-1] for f in fits.values()
    )
    assert 0 < max(decaying) < constant / 30


def test_xor_needs_two_layers():
    X, y = xor.create_dataset()
    neuron, network = xor.fit_models(X, y).values()
    assert neuron.objective == pytest.approx(np.log(2), abs=0.005)
    assert (network.classify(X) == y).all()


def test_curve_fit_matches_scipy():
    X, y = curve_fit.create_dataset()
    expected = least_squares(
        lambda p: p[0] * np.exp(-p[1] * X[:, 0]) * np.cos(p[2] * X[:, 0] + p[3]) - y,
        list(curve_fit.TRUE_PARAMS.values()),
        ftol=1e-14,
    ).x
    fit = lr.minimize(curve_fit.create_problem(X, y))
    np.testing.assert_allclose([fit.params[k] for k in curve_fit.TRUE_PARAMS], expected, rtol=1e-6)


def test_breast_cancer_short_descent_matches_lecture():
    X, _, y, _ = breast_cancer.load_split()
    fit = breast_cancer.run_short_descent(lr.Problem(X, y))
    assert fit.intercept == pytest.approx(0.0046488588074805, rel=1e-9)
    np.testing.assert_allclose(fit.coef, SHORT_COEF, rtol=1e-8)
    assert 426 / 30 * fit.history.grad_norm[-2] == pytest.approx(1.9193838173945, rel=1e-9)
    losses = 426 * fit.history.objective
    assert (round(losses[0]), round(losses.max())) == (295, 1119)
    optimizer = lr.GradientDescent(step=2 * breast_cancer.STEP)
    continued = lr.minimize(lr.Problem(X, y), optimizer, init=fit, max_iter=2, tol=0)
    expected = [77.26393036, 77.26370933, 77.26348831]
    np.testing.assert_allclose(426 * continued.history.objective, expected, atol=1e-8, rtol=0)


def test_breast_cancer_with_penalized_intercept_matches_lecture():
    X, X_test, y, y_test = breast_cancer.load_split()
    X, X_test = (np.column_stack([rows, np.ones(len(rows))]) for rows in (X, X_test))
    fit = lr.minimize(lr.Problem(X, y, intercept=False, l2=breast_cancer.L2))
    actual = [fit.coef[0], fit.coef[-1], 426 * fit.objective]
    assert actual == pytest.approx([1.73863321, 0.37345028, 45.79203562], abs=1e-8)
    assert get_confusion_counts(fit, X_test, y_test) == (85, 1, 5, 52)
    diagnoses = breast_cancer.compute_diagnosis_confusion(y_test, fit.predict(X_test))
    assert (diagnoses.sensitivity, diagnoses.specificity) == pytest.approx((52 / 53, 85 / 90))


@pytest.mark.slow
def test_breast_cancer_long_descent_matches_lecture(tmp_path, monkeypatch, capsys):
    fits, run_descent = [], breast_cancer.run_long_descent

    def record_descent(*arguments):
        fits.append(run_descent(*arguments))
        return fits[0]

    monkeypatch.setattr(breast_cancer, "run_long_descent", record_descent)
    breast_cancer.main(tmp_path)
    (fit,), (X, X_test, y, y_test) = fits, breast_cancer.load_split()
    assert fit.intercept == pytest.approx(0.220048549068234, rel=1e-9)
    np.testing.assert_allclose(fit.coef, LONG_COEF, atol=1e-8, rtol=0)
    assert get_confusion_counts(fit, X, y) == (260, 10, 7, 149)
    assert get_confusion_counts(fit, X_test, y_test) == (85, 1, 5, 52)
    # The lecture reports from before the last update. One step back is, to rounding, a step uphill.
    problem, step = lr.Problem(X, y), 2 * breast_cancer.STEP
    d_coef, d_intercept = problem.gradient(fit.coef, fit.intercept)
    before = fit.coef + step * d_coef, fit.intercept + step * d_intercept
    assert 426 * problem.value(*before) == pytest.approx(45.18650483, abs=1e-8)
    norm = np.linalg.norm(np.append(*problem.gradient(*before)))
    assert 426 / 30 * norm == pytest.approx(0.170120742187075, rel=1e-8)
    line = next(line for line in capsys.readouterr().out.splitlines() if "continued" in line)
    assert line.split()[-3:] == ["95.8%", "98.1%", "94.4%"]
    assert (tmp_path / "breast_cancer.png").exists()
