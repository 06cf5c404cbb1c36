"""From the flags of `fit` to its data and its Problem."""

from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa

import lr_jax as lr
from lr_jax._utils.messages import Option
from lr_jax.cli import hints, inputs
from lr_jax.errors import InputError, InputValueError
from lr_jax.io.read_options import match_columns
from lr_jax.io.reading import read_scan
from lr_jax.io.scanning import Scan
from lr_jax.io.spilling import spill_scan
from lr_jax.io.text_source import TextSource
from lr_jax.preprocessing.batch import read_target
from lr_jax.preprocessing.columns import LabelColumn, to_label_column
from lr_jax.preprocessing.formula import parse_formula
from lr_jax.preprocessing.labels import (
    format_label,
    normalize_label,
)

STREAMING_THRESHOLD_BYTES = 10**9
_COLUMN_FLAGS = ("target", "weights", "offset", "exposure", "cluster")
_LOSS_FLAGS = {"power": "tweedie", "quantile": "quantile", "delta": "huber", "classes": "ordinal"}
_PROBLEM_FLAGS = (
    *("formula", "weights", "weight_type", "offset", "exposure", "intercept", "positive"),
    "missing",
    *("categorical", "reference_levels", "class_weight", "standardize", "exact_labels", "firth"),
)


def resolve_columns(files: Scan, args: Namespace) -> tuple[Scan, Namespace]:
    """Return the scan of the columns in use, and `args` with names spelled as in `files`."""

    def resolve_names(*names: str) -> list[str]:
        return list(match_columns(names, files.columns).values())

    flags = vars(args)
    roles = {f: resolve_names(flags[f])[0] for f in _COLUMN_FLAGS if flags[f] is not None}
    if len(set(roles.values())) < len(roles):
        raise InputValueError(
            "--target, --weights, --offset, --exposure and --cluster must name different columns"
        )
    named_columns = resolve_names(*args.columns)
    columns = [*named_columns, *roles.values()]
    if args.formula is not None:
        if args.columns:
            raise InputValueError("--formula names the predictors, so --columns must be omitted")
        formula = parse_formula(args.formula, files.columns, roles.values())
        if (formula.response is None) == (args.target is None):
            raise InputValueError("name the target once: before the ~ of --formula, or in --target")
        named_columns = list(formula.column_names)
        columns += [*named_columns, *(formula.response.column_names if formula.response else ())]
        roles |= {"target": formula.response.text} if formula.response else {}
    categorical = resolve_names(*args.categorical, *args.text)
    if args.columns and (unused := [name for name in categorical if name not in columns]):
        raise InputValueError(f"{unused[0]!r} is given as a category, but is not among --columns")
    if args.columns or args.formula:
        files = files.with_options(columns=list(dict.fromkeys(columns)))
    resolved = {
        "named_columns": named_columns,
        "categorical": [name for name in categorical if name in files.columns],
        "reference_levels": {
            resolve_names(name)[0]: level for name, level in args.reference_levels
        },
        "has_formula_target": args.target is None,
    }
    return files, Namespace(**(flags | roles | resolved))


def load_data(files: Scan, args: Namespace) -> pa.Table | Scan:
    """Return a table in memory, or a scan of files that are too large for that."""
    if not (files.nbytes > STREAMING_THRESHOLD_BYTES if args.stream is None else args.stream):
        return read_scan(files)
    in_memory_options = {
        "--holdout": args.holdout is not None,
        "a --cutoff rule": isinstance(args.cutoff, dict),
        "cross-validation": "auto" in (args.l1, args.l2),
        "--firth": args.firth,
    }
    for option in filter(in_memory_options.get, in_memory_options):
        raise InputValueError(
            f"{option} needs the rows in memory", remedy="If they fit there, pass --no-stream"
        )
    return spill_scan(files) if isinstance(files.source, TextSource) else files


def select_loss(data: pa.Table | Scan, head: pa.Table, args: Namespace) -> tuple[str, list[str]]:
    """Return the loss that suits the target, and notes that explain the choice."""
    key = format_label if args.exact_labels else normalize_label
    distinct: set[Any] = set()
    loss, reason, suggestions = "logistic", "has two values", []
    names = inputs.get_target_columns(args.target, head.column_names)
    for batch in data.batches(names) if isinstance(data, Scan) else [data]:
        y = read_target(batch, args.target)
        if isinstance(y, LabelColumn):
            distinct.update(map(key, y.count_labels()))
        else:
            distinct.update(np.unique(y.values[~np.isnan(y.values)])[:3].tolist())
        if len(distinct) > 2:
            if isinstance(y, LabelColumn) or args.target in args.categorical:
                loss, reason = "softmax", "has more than two labels"
            else:
                loss, reason = "quadratic", "is a quantity"
                suggestions = hints.suggest_other_losses(head, args.target)
            break
    note = f"The loss is {loss} because {args.target!r} {reason}; --loss sets another."
    return loss, [note, *suggestions]


def create_loss(name: str, args: Namespace) -> str | lr.Loss:
    """Apply the flag that sets the loss's constant, and reject those of other losses."""
    loss: str | lr.Loss = name
    for flag, owner in _LOSS_FLAGS.items():
        if (value := getattr(args, flag)) is None:
            continue
        if name != owner:
            raise InputValueError(f"--{flag} is for --loss {owner}, not {name}")
        loss = type(lr.losses.BUILT_IN[name])(value)
    return loss


def build_problem(data: pa.Table | Scan, loss: str, args: Namespace) -> lr.Problem:
    settings = {name: getattr(args, name) for name in _PROBLEM_FLAGS}
    settings |= {name: x for name in ("l1", "l2") if (x := getattr(args, name)) != "auto"}
    y = settings.pop("formula") if args.has_formula_target else args.target
    if args.cluster is not None and args.cluster not in args.named_columns:  # it is no predictor
        names = data.columns if isinstance(data, Scan) else data.column_names
        names = [name for name in names if name != args.cluster]
        data = data.with_options(columns=names) if isinstance(data, Scan) else data.select(names)
        settings["categorical"] = [name for name in args.categorical if name in names]
    try:
        return lr.Problem(data, y, create_loss(loss, args), **settings)
    except InputError as error:
        roles = (getattr(args, flag) for flag in _COLUMN_FLAGS)
        if error.row is not None or error.column in (None, *roles, *args.named_columns):
            raise
        separator, option = ". " if error.remedy else "", Option("ignore", [error.column])
        remedy = t"{error.remedy}{separator}To omit the column, pass {option}"
        raise InputValueError(error.cause, column=error.column, remedy=remedy) from None


def sample_rows(files: Scan, fraction: float, seed: int) -> pa.Table:
    """Keep each row with probability `fraction`."""
    rng = np.random.default_rng(seed)
    return pa.concat_tables(b.filter(rng.random(len(b)) < fraction) for b in files.batches())


def split_holdout(data: pa.Table, stratify: bool, args: Namespace) -> tuple[pa.Table, pa.Table]:
    """Return the training rows and the held-out rows."""
    order = np.random.default_rng(args.seed).permutation(len(data))
    if stratify:
        codes = to_label_column(read_target(data, args.target), args.target).codes
        order = order[np.argsort(codes[order], kind="stable")]
    is_held_out = np.empty(len(data), bool)
    is_held_out[order] = np.diff(np.round(np.arange(len(data) + 1) * args.holdout)) > 0
    if is_held_out.all() or not is_held_out.any():
        raise InputValueError(
            f"--holdout {args.holdout} of {len(data):,} rows leaves one side empty"
        )
    return data.filter(~is_held_out), data.filter(is_held_out)
