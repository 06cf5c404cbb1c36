"""`lr-jax fit`: from files to a report and a saved model."""

import os
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
lazy import optax

import lr_jax as lr
from lr_jax._utils.arrays import enable_float64
from lr_jax._utils.messages import Message, RowIndex
from lr_jax._utils.threads import limit_blas_threads
from lr_jax.cli import figures, hints, inputs, problem_setup
from lr_jax.cli.evaluation import (
    Evaluation,
    ScoredSample,
    evaluate_sample,
    get_metric_arguments,
    join_with_target,
)
from lr_jax.cli.messages import print_diagnostic
from lr_jax.cli.outputs import check_outputs, print_json
from lr_jax.cli.report import Report
from lr_jax.config import KERNEL_LENGTHS
from lr_jax.errors import InputValueError
from lr_jax.io.atomic_write import write_atomically
from lr_jax.io.file_kinds import FileKind, check_replaceable
from lr_jax.io.read_options import filter_present_columns
from lr_jax.io.regular_text import get_core_semaphore
from lr_jax.io.scanning import Scan
from lr_jax.preprocessing.prediction import MAX_BLOCK_ROW_COUNT
lazy from lr_jax.inference.clusters import read_named_column
lazy from lr_jax.losses.derivatives import compute_derivatives
lazy from lr_jax.losses.registry import resolve_loss

DEFAULT_ADAM_STEP = 0.01
MIN_PRECOMPILATION_BYTES = 2**25  # smaller files are read before JAX is imported
SCORED_SLICE_CELL_COUNT = 2**20
MAX_EVALUATED_CELL_COUNT = 2**23  # bounds the memory that evaluating a streamed fit takes


def run_command(args: Namespace) -> int:
    optimizer = _create_optimizer(args)
    if args.target is None and args.formula is None:
        raise InputValueError("--target or --formula is required")
    if ignored := filter_present_columns([args.target or ""], args.ignore):
        raise InputValueError(f"--ignore leaves out the target, {ignored[0]!r}")
    files = inputs.scan_files(args)
    check_outputs(files.files, [args.out, *figures.get_figure_paths(args.plots).values()])
    figures.check_figure_paths(args.plots)
    if args.out is not None:
        check_replaceable(args.out, FileKind.MODEL)
    files, args = problem_setup.resolve_columns(files, args)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(_prepare_solver, args, files.nbytes > MIN_PRECOMPILATION_BYTES)
        data = problem_setup.load_data(files, args)
    report = _fit_model(data, optimizer, args)
    if (fit := report.fit).converged:
        _save_outputs(report, args)
    if args.json:
        print_json(report.to_dict())
    else:
        print(report.format_text())
    if not fit.converged:
        # A note that points to a row, such as a label that occurs once, may name the cause.
        row_notes = [n for n in fit.notes if any(isinstance(p, RowIndex) for p in Message(n).parts)]
        status = f"error: the fit ended as {fit.status}; nothing is saved. "
        print_diagnostic(status, *(t"{note} " for note in row_notes), fit.message)
    return 0 if fit.converged else 1


def _prepare_solver(args: Namespace, should_compile: bool) -> None:
    """Import JAX and compile the likely loss, while other threads read the files."""
    with get_core_semaphore(os.getpid()):  # unlike parsing, this work cannot be split
        import_module("lr_jax.minimization")
        import_module("lr_jax.inference.estimates")
        if not should_compile:
            return
        loss = resolve_loss(problem_setup.create_loss(args.loss or "logistic", args))
        if not loss.predictor_shape:  # else the kernel depends on the classes
            with enable_float64():
                compute_derivatives(loss, *np.ones((2, max(KERNEL_LENGTHS))))


def _create_optimizer(args: Namespace) -> Any:
    if args.optimizer == "descent":
        return lr.GradientDescent(step=args.step)
    if args.optimizer == "adam":
        return optax.adam(args.step or DEFAULT_ADAM_STEP)
    if args.step is not None or args.precondition:
        raise InputValueError("--step and --precondition are for --optimizer descent and adam")
    return (
        None
        if args.optimizer == "auto"
        else {"newton": lr.Newton, "lbfgs": lr.LBFGS}[args.optimizer]()
    )


def _fit_model(data: pa.Table | Scan, optimizer: Any, args: Namespace) -> Report:
    head, holdout = inputs.read_head(data), None
    loss, notes = (args.loss, []) if args.loss else problem_setup.select_loss(data, head, args)
    # Validate before the split, so that errors give the file's row numbers.
    with inputs.explain_units_row(data):
        problem = problem_setup.build_problem(data, loss, args)
    notes += hints.check_identifiers(head, args)
    if args.holdout is not None:
        data, holdout = problem_setup.split_holdout(data, problem.classes is not None, args)
        problem = problem_setup.build_problem(data, loss, args)
        notes.append(f"{len(holdout):,} rows are held out of the fit.")
    problem, search = _tune_penalty(problem, args)
    fit = lr.minimize(
        problem, optimizer, max_iter=args.max_iter, precondition=args.precondition, warn=False
    )
    notes += hints.suggest_exposure(head, fit.link, args.offset)
    report = Report(problem, fit, [*notes, *fit.notes], search)
    if fit.converged:
        _apply_cutoff(report, data, args)
        evaluated_rows = _select_evaluated_rows(report, data if holdout is None else holdout, args)
        labels = None if args.cluster is None else read_named_column(data, args.cluster)
        with limit_blas_threads(), ThreadPoolExecutor(1) as executor:
            evaluation = executor.submit(_evaluate_table, report.fit, evaluated_rows, args)
            report.add_inference(
                args.covariance, cluster_labels=labels, interval_method=args.interval_method
            )
        report.evaluation = evaluation.result()
        report.uses_holdout = holdout is not None
    return report


def _tune_penalty(problem: lr.Problem, args: Namespace) -> tuple[lr.Problem, Any]:
    """Return the problem at the cross-validated strength, and the search, if one is `auto`."""
    searched: dict[str, Any] = {n: "auto" for n in ("l1", "l2") if getattr(args, n) == "auto"}
    if len(searched) > 1:
        raise InputValueError("only one of --l1 and --l2 can be auto")
    if not searched:
        return problem, None
    search = lr.cross_validate(problem, folds=args.folds, seed=args.seed, **searched)
    return problem.replace(
        standardize=search.standardize, **{search.penalty: search.best_strength}
    ), search


def _score_table(fit: lr.Fit, table: pa.Table, args: Namespace) -> ScoredSample:
    # Small slices stay in cache, and avoid a second copy of the whole table.
    # A slice of one block is scored in this thread, and does not queue behind inference.
    size = min(max(SCORED_SLICE_CELL_COUNT // table.num_columns, 2**12), MAX_BLOCK_ROW_COUNT)
    slices = (pa.Table.from_batches([batch]) for batch in table.to_batches(size))
    blocks = (fit.decision_function(rows, unseen="baseline") for rows in slices)
    return join_with_target(fit, blocks, table, args.target, args.weights)


def _apply_cutoff(report: Report, data: pa.Table, args: Namespace) -> None:
    fit, cutoff = report.fit, args.cutoff
    if isinstance(cutoff, dict):
        sample = _score_table(fit, data, args)
        arguments = get_metric_arguments(fit, sample) | cutoff
        cutoff = lr.metrics.choose_cutoff(p=fit.apply_inverse_link(sample.z), **arguments)
        report.notes.append(f"The cutoff is chosen on the fitted rows, for {cutoff.rule}.")
    if cutoff is not None:
        report.fit = fit.with_cutoff(cutoff)


def _select_evaluated_rows(report: Report, data: pa.Table | Scan, args: Namespace) -> pa.Table:
    if isinstance(data, Scan):
        fraction = MAX_EVALUATED_CELL_COUNT / (report.fit.n * len(data.columns))
        data = problem_setup.sample_rows(data, fraction, args.seed)
        if fraction < 1:
            report.notes.append("The metrics are of a random sample; evaluate uses every row.")
    return data


def _evaluate_table(fit: lr.Fit, table: pa.Table, args: Namespace) -> Evaluation:
    return evaluate_sample(fit, _score_table(fit, table, args))


def _save_outputs(report: Report, args: Namespace) -> None:
    with ExitStack() as outputs:  # the model replaces its file only once the figures are drawn
        if args.out is not None:
            report.fit.save(outputs.enter_context(write_atomically(args.out)))
        if args.plots is not None:
            figures.save_figures(report.get_plottable_results(), args.plots)
    report.notes.append(
        "Give --out to save the model." if args.out is None else f"Saved to {args.out!r}."
    )
