"""`lr-jax evaluate`: a saved model against labelled rows."""

from argparse import Namespace

import lr_jax as lr
from lr_jax.cli import figures, inputs
from lr_jax.cli.evaluation import evaluate_sample, join_with_target
from lr_jax.cli.messages import print_diagnostic
from lr_jax.cli.outputs import check_outputs, print_json
from lr_jax.errors import InputValueError
from lr_jax.io.read_options import filter_present_columns
from lr_jax.io.scanning import Scan


def run_command(args: Namespace) -> int:
    fit = inputs.load_model(args)
    if (target := args.target or fit.target) is None:
        raise InputValueError("the model has no target name", remedy="Pass --target")
    if args.plots is not None and not fit.classes:
        raise InputValueError("--plots draws classifiers, and this model has no classes")
    files = inputs.scan_for_model(fit, args, target)
    check_outputs([args.model, *files.files], figures.get_figure_paths(args.plots).values())
    figures.check_figure_paths(args.plots)
    weights = _select_weights_column(fit, files, args)
    names = inputs.get_target_columns(target, files.columns)
    table = inputs.read_columns(files, names if weights is None else [*names, weights])
    blocks = inputs.iterate_linear_predictors(fit, files, args)
    evaluation = evaluate_sample(fit, join_with_target(fit, blocks, table, target, weights))
    if args.plots is not None:
        figures.save_figures(evaluation.results, args.plots)
    if args.json:
        print_json(evaluation.to_dict() | {"weights": weights})
    else:
        description = "rows" if weights is None else f"rows weighted by {weights!r}"
        print(f"Model: {fit.format_headline()}\n\n{evaluation.format_text(description)}")
    return 0


def _select_weights_column(fit: lr.Fit, files: Scan, args: Namespace) -> str | None:
    if args.no_weights or args.weights is not None or fit.weights_column is None:
        return None if args.no_weights else args.weights
    if filter_present_columns([fit.weights_column], files.columns):
        return fit.weights_column
    print_diagnostic(f"the fit's weights, {fit.weights_column!r}, are absent: each row counts once")
    return None
