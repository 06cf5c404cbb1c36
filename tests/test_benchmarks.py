"""The benchmark harness. Fake solvers report their own times, so no test depends on a clock."""

import ast
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lr_jax as lr
from experiments import standard_problems
from experiments.benchmarks import accuracy, report
from experiments.benchmarks.__main__ import find_reusable_result, main, save_searches
from experiments.benchmarks.adapters import sklearn as sklearn_adapter
from experiments.benchmarks.cases import CASES, LARGE_DENSE_CASES, select_cases
from experiments.benchmarks.data import DataGenerator
from experiments.benchmarks.measurement import BenchmarkCase, measure_case
from experiments.benchmarks.solver_process import (
    Solver,
    SolverError,
    SolverProcess,
    Timing,
    UnavailableError,
)
from experiments.benchmarks.worker import save_inputs


def create_generator():
    return DataGenerator(1e-6, np.random.default_rng(0), None)


def create_solver(name, seconds, error=lambda tol: tol, first_seconds=0.0, **options):
    """The answer is an objective with minimum 1. Each decade of tolerance takes `seconds`."""
    options |= {"seconds": seconds, "error": error, "first_seconds": first_seconds}
    return Solver(name, "fake", "", options, 1e-4, compiles=bool(first_seconds))


def measure_fake_case(baselines, error=0.0, calls=None, max_ratio=np.inf, **options):
    """Measure a solver that takes 2 s on its first call and 1 s when warm."""
    calls = [] if calls is None else calls

    class FakeProcess:
        version = "1.0"

        def __init__(self, solver, _):
            self.name, self.options = solver.name, solver.options
            self.startup_seconds = solver.options["first_seconds"]

        def wait_until_imported(self):
            if self.options.get("is_missing"):
                raise UnavailableError("not installed")

        def time_call(self, tolerance, timeout_seconds, min_seconds=0):
            calls.append((self.name, tolerance))
            decades = max(-np.log10(tolerance or 0.1), 0.1)
            seconds, self.startup_seconds = (
                self.options["seconds"] * decades + self.startup_seconds,
                0,
            )
            if seconds > timeout_seconds:
                raise TimeoutError
            return Timing(1 + self.options["error"](tolerance), seconds, {"extra_mb": 100})

        def close(self):
            pass

    solver = replace(create_solver("lr_jax", 1, lambda _: error, 1), tolerance=None)
    criterion = accuracy.AccuracyCriterion(lambda _, answer: answer)
    case = BenchmarkCase("A case", lambda _: {}, solver, baselines, criterion, 1.5, 2)
    case = replace(case, max_ratio=max_ratio)
    return measure_case(case, process_type=FakeProcess, **options) | {"machine": "A machine"}


def get_winner(result, call="warm"):
    return result["baselines"][call]["name"], result["baselines"][call]["tolerance"]


def test_fastest_sufficient_baseline_wins_at_loosest_tolerance():
    fast = create_solver("fast", 1, lambda tol: tol**2 / 16)
    inaccurate = create_solver("inaccurate", 0.1, lambda _: 1e-6)
    result = measure_fake_case([create_solver("slow", 2), inaccurate, fast])
    assert get_winner(result) == get_winner(result, "first") == ("fast", 3e-4)
    assert report.compute_ratio(result, "warm") == pytest.approx(-np.log10(3e-4))
    assert report.compute_ratio(result, "first") == pytest.approx(-np.log10(3e-4) / 2)
    assert report.format_status(result) == "met"


def test_first_and_warm_calls_can_have_different_winners():
    result = measure_fake_case(
        [create_solver("jit", 0.5, first_seconds=20), create_solver("eager", 2)]
    )
    assert (get_winner(result, "first")[0], get_winner(result, "warm")[0]) == ("eager", "jit")


def test_sufficient_initial_tolerance_is_loosened():
    result = measure_fake_case([create_solver("peer", 1, lambda tol: 1e-6 * (tol > 50))])
    assert get_winner(result) == ("peer", 30)


def test_baseline_is_abandoned_at_first_timeout():
    calls = []
    result = measure_fake_case([create_solver("fast", 1), create_solver("slow", 50)], calls=calls)
    assert get_winner(result)[0] == "fast"
    assert [call for call in calls if call[0] == "slow"] == [("slow", 1e-2)]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(50, "slow at tol=0.0001 (> 6 s; > 6 s)"), (1, "slow at tol=3e-07 (> 6 s; > 6 s)")],
    ids=["first trial", "before it is accurate"],
)
def test_timeout_is_lower_bound_on_ratio(seconds, expected):
    result = measure_fake_case([create_solver("slow", seconds, lambda tol: tol)], max_ratio=3)
    assert report.format_row(result)[2:6] == ("> 3.00×", "1 s", "> 6.00×", expected)
    assert "| met " in report.format_markdown({"case": result})


def test_baseline_that_compiles_is_not_stopped_early():
    result = measure_fake_case([create_solver("peer", 0.1, first_seconds=20)], max_ratio=3)
    assert report.compute_ratio(result, "warm") == pytest.approx(0.8)


def test_table_has_a_column_for_each_other_scale():
    fast, slow = (measure_fake_case([create_solver("peer", seconds)]) for seconds in (1, 4))
    others = {"10": {"case": slow}, "0.1": {"case": fast}, "2": {}}
    header, _, row = report.format_markdown({"case": fast}, others).splitlines()[:3]
    names, cells = ([cell.strip() for cell in line.split("|")[6:9]] for line in (header, row))
    assert names == ["Scale 0.1", "Scale 2", "Scale 10"]
    assert cells == ["4.00×; 8.00×", "", "16.0×; 32.0×"]  # the peer needs eight decades


def test_missing_baseline_is_skipped_and_named():
    result = measure_fake_case(
        [create_solver("absent", 1, is_missing=True), create_solver("peer", 1)]
    )
    assert report.format_status(result) == "met"
    assert "Skipped absent in case: not installed" in report.format_markdown({"case": result})


@pytest.mark.parametrize(
    ("seconds", "error", "changes", "expected"),
    [
        (1, 1e-7, {}, "MISS (accuracy)"),
        (1, np.nan, {}, "MISS (accuracy)"),
        (0.3, 0, {}, "MISS (first)"),
        (0.1, 0, {}, "MISS (first, warm)"),
        (1, 0, {"memory_limits": {"extra_mb": 99}}, "MISS (memory)"),
    ],
)
def test_status_names_each_miss(seconds, error, changes, expected):
    result = measure_fake_case([create_solver("peer", seconds)], error) | changes
    assert report.format_status(result) == expected


def test_inaccurate_baseline_gives_no_ratio():
    result = measure_fake_case([create_solver("inaccurate", 1, lambda _: 1e-6)])
    assert (report.compute_ratio(result, "warm"), report.format_status(result)) == (None, "no peer")


def test_stored_search_is_verified_and_reused():
    baselines = [create_solver("slow", 2), create_solver("fast", 1)]
    stored, calls = measure_fake_case(baselines), []
    measure_fake_case(baselines, stored=stored, calls=calls)
    assert set(calls) == {("lr_jax", None), get_winner(stored)}

    easier = [baselines[0], create_solver("fast", 1, lambda tol: tol / 200)]
    assert get_winner(measure_fake_case(easier, stored=stored, seed=1)) == ("fast", 1e-6)
    broken = [baselines[0], create_solver("fast", 1, lambda _: 1e-6)]
    assert get_winner(measure_fake_case(broken, stored=stored))[0] == "slow"


def test_ours_only_uses_stored_times_and_reference():
    baselines, calls = [create_solver("peer", 1)], []
    stored = measure_fake_case(baselines)
    result = measure_fake_case(baselines, 1e-7, calls, stored=stored, ours_only=True)
    assert {name for name, _ in calls} == {"lr_jax"}
    assert result["baselines"] == stored["baselines"]
    assert report.format_status(result) == "MISS (accuracy)"
    assert not measure_fake_case(baselines, stored=stored, ours_only=True, scale=2)["baselines"]


def test_reuse_takes_nearest_scale_within_limit():
    stored = [{"a": {"scale": scale, "contenders": {"p": 1}}} for scale in (0.02, 0.1)]
    assert find_reusable_result(stored, "a", 1)["scale"] == 0.1
    assert find_reusable_result(stored, "a", 10) is None


def test_saved_search_is_reused_without_its_times(tmp_path, monkeypatch):
    path = tmp_path / "saved_searches.json"
    monkeypatch.setattr("experiments.benchmarks.__main__.SAVED_SEARCHES_PATH", path)
    baselines, calls = [create_solver("slow", 2), create_solver("fast", 1)], []
    result = measure_fake_case(baselines)
    save_searches({"1": {"a": result}})
    saved = json.loads(path.read_text())["1"]["a"]
    assert get_winner(measure_fake_case(baselines, stored=saved, calls=calls)) == get_winner(result)
    assert {name for name, _ in calls} == {"lr_jax", "fast"}
    assert not measure_fake_case(baselines, stored=saved, ours_only=True)["baselines"]


@pytest.mark.parametrize(
    "module", ["worker", *(f"adapters/{name}" for name in ("__init__", "adelie", "glum", "skglm"))]
)
def test_modules_for_older_interpreters_parse_as_python_312(module):
    source = (Path(accuracy.__file__).parent / f"{module}.py").read_text(encoding="utf-8")
    assert ast.parse(source, feature_version=(3, 12)).body


def test_worker_returns_answer_and_reports_errors(tmp_path):
    save_inputs({"X": np.ones((1, 1)), "y": np.ones(1), "step": 2.0, "step_count": 1}, tmp_path)
    with closing(SolverProcess(Solver("loop", "numpy", "run_fixed_steps"), tmp_path)) as process:
        coef, intercept = process.time_call(None, 60).answer
        assert (coef.tolist(), intercept) == ([1], 1)
        with pytest.raises(SolverError, match="unexpected keyword argument 'tol'"):
            process.time_call(1e-3, 60)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_objective_is_log_loss_plus_penalties(loss, monkeypatch):
    monkeypatch.setattr(accuracy, "BLOCK_ROW_COUNT", 70)
    data = SimpleNamespace(**create_generator().make_dense(300, 3, "independent", loss, l2=0.2))
    model = LogisticRegression().fit(data.X, data.y)
    penalty = np.sum(0.1 * model.coef_**2 + 0.3 * abs(model.coef_))
    actual = accuracy.compute_objective(data, (model.coef_, model.intercept_), l1=0.3)
    assert actual == pytest.approx(
        log_loss(data.y, model.predict_proba(data.X)) + penalty, rel=1e-12
    )


def test_negative_binomial_loss_matches_scipy():
    z, y = np.array([-1.0, 0.5, 2.0]), np.array([0, 3, 11])
    expected = -stats.nbinom.logpmf(y, 1.7, 1.7 / (1.7 + np.exp(z)))
    np.testing.assert_allclose(accuracy.compute_negative_binomial_loss(z, y, 1.7), expected)


@pytest.mark.parametrize("variant", ["sorted", "rare", "heavy", "fortran"])
def test_newton_step_refines_approximate_fit_to_minimum(variant):
    data = SimpleNamespace(**create_generator().make_difficult_dataset(variant))
    exact = sklearn_adapter.fit_logistic(data, 1e-10, "newton-cholesky")
    approximate = (exact[0] * 1.001, exact[1] * 1.001)
    answers = exact, approximate, accuracy.take_newton_step(data, approximate)
    minimum, before, after = (accuracy.compute_objective(data, answer) for answer in answers)
    assert before > minimum * (1 + 1e-8)
    assert after == pytest.approx(minimum, rel=1e-11)


def test_newton_step_refines_approximate_lasso_path():
    data = SimpleNamespace(**create_generator().make_lasso_path(300, 30))
    data.strengths = data.strengths[[10, 30]]
    exact = lr.path(lr.Problem(data.X, data.y), l1=data.strengths)
    approximate = exact.coef * 1.001, exact.intercept
    assert min(accuracy.compute_path_objectives(data, approximate) / exact.objective) > 1 + 1e-8
    actual = accuracy.compute_path_objectives(data, accuracy.refine_lasso_path(data, approximate))
    np.testing.assert_allclose(actual, exact.objective, rtol=1e-10)


def test_sparse_and_dense_dummies_agree():
    frame = create_generator().make_categorical_frame()["X"]
    actual = sklearn_adapter.encode_sparse_dummies(frame).toarray()
    np.testing.assert_array_equal(actual, sklearn_adapter.encode_dense_dummies(frame))


def test_peers_encode_a_frame_into_the_penalized_terms():
    frame = create_generator().make_categorical_frame()["X"]
    frame["sign"] = np.where(frame["x0"] > frame["x1"], "positive", "negative")
    y = np.arange(len(frame)) % 2
    expected = lr.minimize(lr.Problem(frame, y, l2=0.01)).coef
    for encode in (sklearn_adapter.encode_dense_dummies, sklearn_adapter.encode_sparse_dummies):
        actual = lr.minimize(lr.Problem(encode(frame), y, l2=0.01)).coef
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_nist_models_reproduce_certified_rss(reference_data):
    problems = standard_problems.load_nist_problems(reference_data)
    with jax.enable_x64(True):
        actual = jax.jit(
            lambda: [
                (p.compute_residuals(p.certified_params) ** 2).sum() for p in problems.values()
            ]
        )()
    expected = [problem.certified_rss for problem in problems.values()]
    np.testing.assert_allclose(np.array(actual), expected, rtol=1e-6, atol=1e-19)


def test_select_cases_expands_groups_and_skips_optional_cases():
    assert len(select_cases(["dense", "dense/raw", "sparse"])) == 7
    assert select_cases(["all"]) == list(CASES)
    assert "stream/csv" in set(select_cases(["stream"])) - set(select_cases([]))
    with pytest.raises(ValueError, match="'dens'"):
        select_cases(["dens"])


def test_results_are_merged_and_rendered(tmp_path, monkeypatch, capsys):
    json_path, table_path, chart_path = (tmp_path / name for name in ("r.json", "r.md", "r.png"))
    result = measure_fake_case([create_solver("peer", 1)])
    results = {
        name: result | {"baselines": {"first": {"name": "peer", "seconds": seconds}}}
        for name, seconds in zip(LARGE_DENSE_CASES, [4, 4, 64, 64], strict=True)
    }
    json_path.write_text(json.dumps({"1": results}))
    monkeypatch.setenv("LR_JAX_REFERENCE_DATA", str(tmp_path))

    assert main(["nonlinear/mgh", "--json", str(json_path)]) == 0
    assert "nonlinear/mgh: no reference data" in capsys.readouterr().out
    assert len(json.loads(json_path.read_text())["1"]) == 5

    outputs = ["--markdown", str(table_path), "--chart", str(chart_path)]
    main(["--render", "--json", str(json_path), *outputs])
    assert "first call: 8.00× (target 4×, met)" in table_path.read_text(encoding="utf-8")
    assert chart_path.read_bytes().startswith(b"\x89PNG")
