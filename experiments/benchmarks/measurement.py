"""Time the first and warm calls of lr_jax, and of each baseline at its loosest valid tolerance."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.accuracy import AccuracyChecker, AccuracyCriterion
from experiments.benchmarks.data import DataGenerator
from experiments.benchmarks.solver_process import (
    Solver,
    SolverError,
    SolverProcess,
    UnavailableError,
)
from experiments.benchmarks.worker import load_inputs, save_inputs

MIN_TOLERANCE, MAX_TOLERANCE = 1e-14, 1e3
REFERENCE_TOLERANCE_FACTOR = 1e-3  # gives the reference answer, where no Newton step can
CHALLENGER_TOLERANCE_FACTOR = 100  # a baseline that times out this loosely is abandoned
CONTENDER_TIME_RATIO = 1.3  # baselines this close to the fastest are retried at other scales
TIMEOUT_MARGIN_SECONDS = 0.15  # covers a small case's first-call overhead and scheduling noise
WARM_SECONDS = 0.4  # a warm time is the median of the calls that fill this duration

type Result = dict[str, Any]  # JSON-serializable


@dataclass(frozen=True)
class BenchmarkCase:
    title: str
    make_inputs: Callable[[DataGenerator], dict[str, Any]]
    solver: Solver
    baselines: Sequence[Solver] = ()  # the likely winner first, since it sets the others' timeout
    criterion: AccuracyCriterion | None = None
    first_target: float | None = None  # the minimum of the baseline's time over lr_jax's
    warm_target: float | None = None
    memory_limit: Callable[[Any], dict[str, float]] | None = None  # "extra_mb" or "peak_mb"
    timeout_seconds: float = 60  # per call, at scale 1
    max_ratio: float = math.inf  # a baseline is stopped at this multiple of the time of lr_jax
    is_default: bool = True
    has_warm_call: bool = True


class Trial(NamedTuple):
    tolerance: float | None
    seconds: float
    score: np.ndarray | None


@dataclass
class Measurement:
    """One solver's times at one tolerance, with an entry for each process that was timed."""

    solver: Solver
    version: str | None
    tolerance: float | None
    score: np.ndarray | None
    times: dict[str, list[float]] = field(default_factory=lambda: {"first": [], "warm": []})

    def get_time(self, call: str) -> float:
        return median(self.times[call] or [math.inf])


def sweep_tolerances(
    initial: Trial,
    run_trial: Callable[[float], Trial],
    is_sufficient: Callable[[Trial], bool],
    loosen: bool = True,
) -> Trial:
    """Return the loosest sufficient trial, to half a decade, or else the tightest that finished."""
    if initial.tolerance is None or (is_sufficient(initial) and not loosen):
        return initial
    is_loosening, previous, best = is_sufficient(initial), initial, initial
    step = 1  # in half decades: the first step is short, since a stored tolerance is usually close
    with suppress(TimeoutError):
        while True:
            tolerance = shift_tolerance(previous.tolerance, step if is_loosening else -step)
            if not MIN_TOLERANCE <= tolerance <= MAX_TOLERANCE:
                break
            trial = run_trial(tolerance)
            if is_sufficient(trial) or not is_loosening:
                best = trial
            if is_sufficient(trial) != is_loosening:
                if step > 1 and is_sufficient(
                    trial := run_trial(shift_tolerance(best.tolerance, 1))
                ):
                    best = trial
                break
            previous, step = trial, 2
    return best


def shift_tolerance(tolerance: float, step: int) -> float:
    """Move along the grid ..., 1e-4, 3e-4, 1e-3, ... by `step` places."""
    return float(f"{10 ** (round(2 * math.log10(tolerance) + step) / 2):.0e}")


def find_reference(trial: Trial, run_trial: Callable[[float], Trial], checker: AccuracyChecker):
    """Tighten the tolerance until two successive trials agree, and make the last the reference."""
    checker.set_reference(trial.score)
    with suppress(TimeoutError):
        while trial.tolerance and trial.tolerance > MIN_TOLERANCE:
            previous = trial
            trial = run_trial(max(trial.tolerance * REFERENCE_TOLERANCE_FACTOR, MIN_TOLERANCE))
            checker.set_reference(trial.score)
            if np.allclose(previous.score, trial.score, checker.criterion.max_error, atol=0):
                break


def select_fastest(measurements: Sequence[Measurement], call: str) -> Measurement | None:
    return min(measurements, key=lambda measurement: measurement.get_time(call), default=None)


class CaseRunner:
    """Runs one case. Each solver has its own process, and only one of them runs at a time."""

    def __init__(self, case, scale, start_process):
        self.case, self.start_process = case, start_process
        self.timeout_seconds = case.timeout_seconds * max(scale, 1)
        self.checker: AccuracyChecker
        self.problems: dict[str, str] = {}  # why a baseline could not run, by name
        self.timed_out: dict[str, float | None] = {}  # the tolerance of each that was stopped
        self._idle_processes: dict[str, SolverProcess] = {}

    def start_processes(self, solvers: Sequence[Solver]) -> None:
        """Start the imports concurrently, to overlap them with each other and data generation."""
        for solver in solvers:
            try:
                self._idle_processes[solver.name] = self.start_process(solver)
            except OSError as error:
                self.problems[solver.name] = f"cannot start its interpreter: {error}"

    def wait_for_imports(self) -> None:
        for name, process in list(self._idle_processes.items()):
            try:
                process.wait_until_imported()
            except (UnavailableError, SolverError) as error:
                self.problems[name] = str(error)
                self._idle_processes.pop(name).close()

    def _acquire_process(self, solver: Solver) -> closing[SolverProcess]:
        if solver.name in self.problems:
            raise SolverError(self.problems[solver.name])
        return closing(self._idle_processes.pop(solver.name, None) or self.start_process(solver))

    def time_new_process(self, measurement: Measurement, calls=("first", "warm")):
        """Add a first and a warm time to `measurement`. Return the first call's `Timing`."""
        with self._acquire_process(measurement.solver) as process:
            first = process.time_call(measurement.tolerance, self.timeout_seconds)
            measurement.times["first"].append(first.seconds)
            if "warm" in calls and self.case.has_warm_call:
                warm = process.time_call(measurement.tolerance, self.timeout_seconds, WARM_SECONDS)
                measurement.times["warm"].append(warm.seconds)
        return first

    def search_baselines(
        self, tolerances: Mapping[str, float | None], loosen: bool
    ) -> Iterator[Measurement]:
        """Measure the named baselines, each starting from its entry in `tolerances`."""
        baselines = {baseline.name: baseline for baseline in self.case.baselines}
        best_first = best_warm = math.inf
        for name, tolerance in tolerances.items():
            time_to_beat = max(CONTENDER_TIME_RATIO * min(best_warm, best_first), best_first)
            timeout_seconds = min(time_to_beat + TIMEOUT_MARGIN_SECONDS, self.timeout_seconds)
            try:
                measurement = self._measure_baseline(
                    baselines[name], tolerance, timeout_seconds, loosen
                )
                if self.checker.is_sufficient(measurement.score):
                    # A first call is no faster than a warm one, so a slower baseline cannot win.
                    may_win = measurement.get_time("warm") < best_first or best_first == math.inf
                    if may_win and not measurement.times["first"]:
                        self.time_new_process(measurement, calls=("first",))
                    best_first = min(best_first, measurement.get_time("first"))
                    best_warm = min(best_warm, measurement.get_time("warm"))
                yield measurement
            except TimeoutError:
                continue
            except (UnavailableError, SolverError) as error:
                self.problems[name] = str(error)

    def _measure_baseline(self, baseline, tolerance, timeout_seconds, loosen) -> Measurement:
        checker = self.checker
        with self._acquire_process(baseline) as process:

            def run_trial(tolerance, timeout_seconds=timeout_seconds):
                try:
                    timing = process.time_call(tolerance, timeout_seconds)
                except TimeoutError:
                    self.timed_out[baseline.name] = tolerance
                    raise
                return Trial(tolerance, timing.seconds, checker.compute_score(timing.answer))

            def is_sufficient(trial):
                return checker.is_sufficient(trial.score)

            first = run_trial(
                tolerance, self.timeout_seconds if baseline.compiles else timeout_seconds
            )
            if checker.needs_reference:
                find_reference(first, run_trial, checker)
            best = sweep_tolerances(first, run_trial, is_sufficient, loosen)
            measurement = Measurement(baseline, process.version, best.tolerance, best.score)
            # Equal scores mean the same iterations, so the first call is valid for both tolerances.
            if np.array_equal(first.score, best.score):
                measurement.times["first"].append(first.seconds)
            if is_sufficient(best) and self.case.has_warm_call:
                seconds = best.seconds
                if best is first or seconds < WARM_SECONDS:
                    seconds = process.time_call(
                        best.tolerance, self.timeout_seconds, WARM_SECONDS
                    ).seconds
                measurement.times["warm"].append(seconds)
        return measurement


def get_initial_tolerances(case: BenchmarkCase) -> dict[str, float | None]:
    return {
        baseline.name: baseline.tolerance
        and baseline.tolerance * (CHALLENGER_TOLERANCE_FACTOR if index else 1)
        for index, baseline in enumerate(case.baselines)
    }


def select_stored_tolerances(case: BenchmarkCase, stored: Result, is_same_data: bool):
    """Return the stored contenders' tolerances; on the same data, only those of the winners.

    Baselines that could not run then are added, since they may have been installed since.
    """
    initial_tolerances = get_initial_tolerances(case)
    winners = {baseline["name"] for baseline in stored.get("baselines", {}).values()}
    tolerances = {
        name: tolerance
        for name, tolerance in stored["contenders"].items()
        if name in initial_tolerances and (name in winners or not is_same_data)
    }
    untried = [name for name in initial_tolerances if name in stored["baseline_problems"]]
    return tolerances | {name: initial_tolerances[name] for name in untried}


def measure_case(
    case: BenchmarkCase,
    scale: float = 1.0,
    seed: int = 0,
    stored: Result | None = None,
    *,
    ours_only: bool = False,
    round_count: int = 1,
    process_type: type[SolverProcess] = SolverProcess,
) -> Result:
    """Measure one case. `stored` is an earlier result, whose search is reused and verified."""
    is_same_data = bool(stored) and (stored["scale"], stored.get("seed")) == (scale, seed)
    tolerances = get_initial_tolerances(case)
    if stored:
        tolerances = select_stored_tolerances(case, stored, is_same_data)
    if ours_only:
        tolerances = {}
    result = {
        "title": case.title,
        "scale": scale,
        "seed": seed,
        "targets": {"first": case.first_target, "warm": case.warm_target},
    }
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="lr-jax-benchmark-")))
        runner = CaseRunner(
            case,
            scale,
            lambda solver: stack.enter_context(closing(process_type(solver, directory))),
        )
        runner.start_processes(
            [case.solver, *(solver for solver in case.baselines if solver.name in tolerances)]
        )
        try:
            generator = DataGenerator(scale, np.random.default_rng(seed), directory)
            save_inputs(case.make_inputs(generator), directory)
        except UnavailableError as error:
            return result | {"skipped": str(error)}
        data = load_inputs(directory, mmap_mode="r")
        reference = stored.get("reference") if is_same_data else None
        checker = runner.checker = AccuracyChecker(case.criterion, data, reference)
        runner.wait_for_imports()

        own = Measurement(case.solver, None, None, None)
        try:
            first = runner.time_new_process(own)
        except (UnavailableError, SolverError, TimeoutError) as error:
            result["failed"] = str(error)
        else:
            checker.refine_reference(first.answer)
            own.score = checker.compute_score(first.answer)
            slowest = max(own.times["first"] + own.times["warm"])
            # A first call that compiles gives no lower bound on the warm one.
            if not any(baseline.compiles for baseline in case.baselines):
                runner.timeout_seconds = min(runner.timeout_seconds, case.max_ratio * slowest)
            result["memory"] = first.memory
            result["memory_limits"] = case.memory_limit(data) if case.memory_limit else {}

        measurements = list(runner.search_baselines(tolerances, loosen=not is_same_data))
        if (
            stored
            and not ours_only
            and case.max_ratio == math.inf
            and not any(checker.is_sufficient(m.score) for m in measurements)
        ):
            measurements = list(runner.search_baselines(get_initial_tolerances(case), loosen=True))
            is_same_data = False
        sufficient = [m for m in measurements if checker.is_sufficient(m.score)]
        winners = {call: select_fastest(sufficient, call) for call in own.times}
        timed = {m.solver.name: m for m in (own, *winners.values()) if m and m.times["first"]}
        for _ in range(round_count - 1):
            for measurement in timed.values():
                runner.time_new_process(measurement)

        result |= {call: own.get_time(call) for call in own.times if own.times[call]}
        result |= checker.summarize(own.score)
        result |= _summarize_baselines(measurements, winners, checker)
        if runner.timed_out and not sufficient:
            bound = _summarize_timeouts(runner.timed_out, runner.timeout_seconds)
            result["baselines"] = dict.fromkeys(own.times, bound)
    result["baseline_problems"] = {
        name: problem
        for name, problem in runner.problems.items()
        if name != case.solver.name and name not in runner.timed_out
    }
    if is_same_data:
        result["contenders"] = stored["contenders"] | result["contenders"]
        if ours_only:
            result["baselines"] = stored["baselines"]
    return result


def _summarize_timeouts(tolerances: Mapping[str, float | None], timeout_seconds: float) -> Result:
    """No baseline reached the required accuracy, so the timeout is a lower bound on their times."""
    names = (name + (f" at tol={tol:g}" if tol else "") for name, tol in tolerances.items())
    return {"name": ", ".join(names), "seconds": timeout_seconds, "is_lower_bound": True}


def _summarize_baselines(measurements, winners, checker) -> Result:
    winners = {call: winner for call, winner in winners.items() if winner and winner.times[call]}
    return {
        "baselines": {
            call: {
                "name": winner.solver.name,
                "version": winner.version,
                "tolerance": winner.tolerance,
                "seconds": winner.get_time(call),
                "error": checker.compute_error(winner.score),
            }
            for call, winner in winners.items()
        },
        "contenders": {
            measurement.solver.name: measurement.tolerance
            for measurement in sorted(measurements, key=lambda m: m.get_time("warm"))
            if checker.is_sufficient(measurement.score)
            and any(
                measurement.get_time(call) <= CONTENDER_TIME_RATIO * winner.get_time(call)
                for call, winner in winners.items()
            )
        },
        "inaccurate_baselines": {
            measurement.solver.name: checker.compute_error(measurement.score)
            for measurement in measurements
            if not checker.is_sufficient(measurement.score)
        },
    }
