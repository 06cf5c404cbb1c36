"""The commands and their flags. Nothing here imports JAX."""

import argparse
import csv
import math
import re
from typing import Any, NoReturn

from lr_jax import __version__
from lr_jax._utils.formatting import escape_control_characters

LOSSES = (
    *("logistic", "softmax", "quadratic", "poisson", "squared_sigmoid", "probit", "cloglog"),
    *("gamma", "tweedie", "negative_binomial", "ordinal", "huber", "quantile", "hinge"),
)
EXAMPLES = {
    "fit": [
        "loans.csv --target default --ignore id --out model.json",
        "claims.xlsx --formula 'count ~ zone * age' --loss poisson --exposure years",
        "loans.csv --target default --l2 auto --holdout 0.2 --cutoff youden",
    ],
    "predict": ["model.json new.csv --keep id --out scored.csv"],
    "evaluate": ["model.json labelled.csv --plots figures"],
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=layout, **options)

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^(argument \S+: invalid) parse_", r"\1 ", message)  # the type's name
        self.exit(
            2, f"lr-jax: error: {escape_control_characters(message)}; see {self.prog} --help\n"
        )


def build_parser() -> argparse.ArgumentParser:
    description = (
        "Fit a regression or a classifier to a CSV, Excel or Parquet file, and score other files."
    )
    root = _Parser(prog="lr-jax", description=description, epilog=_format_epilog(*EXAMPLES))
    root.add_argument("--version", action="version", version=f"lr-jax {__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    for name, summary, flag_groups in (
        (
            "fit",
            "Fit a model to a file.",
            (
                _add_data_flags,
                _add_model_flags,
                _add_optimizer_flags,
                _add_evaluation_flags,
                _add_report_flags,
            ),
        ),
        ("predict", "Score a file's rows, in order.", (_add_scoring_flags, _add_prediction_flags)),
        (
            "evaluate",
            "Evaluate a model on labelled rows.",
            (_add_scoring_flags, _add_target_flags, _add_report_flags),
        ),
    ):
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_format_epilog(name)
        )
        for add in (*flag_groups, _add_reading_flags):
            add(command)
    return root


def _format_epilog(*commands: str) -> str:
    lines = [f"  lr-jax {name} {example}" for name in commands for example in EXAMPLES[name]]
    status = "exit status: 0 done, 1 no trustworthy optimum, 2 bad input"
    return "\n".join(["examples:", *lines, "", status])


def parse_column_names(text: str) -> list[str]:
    """Column names as one line of CSV, so that a name with a comma can be quoted."""
    return next(csv.reader(text.splitlines() or [""]))


def parse_strength(text: str) -> float | str:
    return text if text == "auto" else float(text)


def parse_step(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be a positive number")
    return float(text)


def parse_seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("it must not be negative")
    return int(text)


def parse_fraction(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError("it must lie between 0 and 1, such as 0.2")
    return float(text)


def parse_cutoff(text: str) -> float | dict[str, Any]:
    """A number, or the keyword arguments of `choose_cutoff`."""
    if text in ("accuracy", "youden", "f1"):
        return {"rule": text}
    name, _, value = text.partition("=")
    if name in ("sensitivity", "specificity", "precision", "fn-cost", "fp-cost"):
        return {name.replace("-", "_"): float(value)}
    return float(text)


def parse_assignments(text: str) -> list[tuple[str, str]]:
    fields = [field.partition("=") for field in parse_column_names(text)]
    if not all(separator for _, separator, _ in fields):
        raise argparse.ArgumentTypeError("it must have the form COL=LEVEL")
    return [(name, level) for name, _, level in fields]


def parse_class_weight(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    pairs = (field.rpartition("=") for field in parse_column_names(text))
    return {label: float(weight) for label, _, weight in pairs}


def _add_column_list(add: Any, flag: str, help_text: str) -> None:
    add(flag, type=parse_column_names, action="extend", default=[], metavar="A,B", help=help_text)


def _add_data_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("columns and rows").add_argument
    add("--target", metavar="COL", help="the column to predict")
    add("--formula", metavar="TEXT", help="the target and terms, such as 'y ~ a * b + log(c)'")
    _add_column_list(add, "--columns", "the predictors (default: all other columns)")
    _add_column_list(add, "--ignore", "columns to leave out")
    _add_column_list(add, "--categorical", "numbered columns that are categories")
    add("--positive", metavar="LABEL", help="the event, unless it is 1, yes or true")
    add("--weights", metavar="COL", help="how many times each row counts")
    weight_types = ("frequency", "sampling", "precision", "inverse_variance")
    add("--weight-type", choices=weight_types, help="what the weights mean, for standard errors")
    add("--offset", metavar="COL", help="a known part of each row's linear predictor")
    add("--exposure", metavar="COL", help="each row's time or size; its log is an offset")
    add(
        "--reference-levels",
        type=parse_assignments,
        action="extend",
        default=[],
        metavar="COL=LEVEL,...",
        help="the level that a category's terms are relative to",
    )
    add(
        "--class-weight",
        type=parse_class_weight,
        metavar="WEIGHTS",
        help="balanced, or LABEL=X,LABEL=X",
    )
    policies = ("error", "drop", "impute")
    add("--missing", choices=policies, default="error", help="for missing cells (default: error)")
    add("--exact-labels", action="store_true", help="let case and spaces tell labels apart")
    streaming = "read the files again for each pass (default: if they exceed 1 GB)"
    add("--stream", action=argparse.BooleanOptionalAction, help=streaming)


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("model").add_argument
    add("--out", metavar="MODEL", help="save the model here, as JSON")
    losses = f"{', '.join(LOSSES)} (default: chosen from the target)"
    add("--loss", choices=LOSSES, metavar="LOSS", help=losses)
    add("--power", type=float, metavar="P", help="of the tweedie loss's variance (default: 1.5)")
    add("--quantile", type=float, metavar="Q", help="of the quantile loss (default: 0.5)")
    add(
        "--delta", type=float, metavar="X", help="where the huber loss turns linear (default: 1.35)"
    )
    add(
        "--classes",
        type=parse_column_names,
        metavar="A,B",
        help="of the ordinal loss, lowest first",
    )
    for name, penalty in (("--l2", "ridge"), ("--l1", "lasso")):
        help_text = f"the {penalty} strength, or auto to cross-validate it"
        add(name, type=parse_strength, default=0.0, metavar="X", help=help_text)
    add("--folds", type=int, default=5, metavar="N", help="for cross-validation (default: 5)")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="apply penalties to standardized columns",
    )
    add("--firth", action="store_true", help="Firth's correction, finite under separation")
    add("--no-intercept", dest="intercept", action="store_false", help="fit no intercept")


def _add_optimizer_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("optimizer").add_argument
    optimizers = ("auto", "newton", "lbfgs", "descent", "adam")
    add("--optimizer", choices=optimizers, default="auto", help="auto needs no tuning")
    add("--step", type=parse_step, metavar="X", help="the step of descent or adam")
    add("--precondition", action="store_true", help="run descent or adam on whitened columns")
    add("--max-iter", type=int, metavar="N", help="the most updates to make")


def _add_evaluation_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("evaluation").add_argument
    kinds = ("auto", "model", "quasi", "HC0", "HC1", "HC3")
    add("--covariance", choices=kinds, default="auto", help="the kind of standard errors")
    add("--cluster", metavar="COL", help="rows with the same value may be correlated")
    methods = ("auto", "wald", "profile")
    add("--interval-method", choices=methods, default="auto", help="for intervals and p-values")
    add(
        "--holdout",
        type=parse_fraction,
        metavar="FRACTION",
        help="evaluate on this fraction of the rows",
    )
    rules = "a number, accuracy, youden, f1, fn-cost=10, fp-cost=10, sensitivity=0.95 or similar"
    add("--cutoff", type=parse_cutoff, metavar="RULE", help=rules)
    add(
        "--seed",
        type=parse_seed,
        default=0,
        metavar="N",
        help="for the held-out rows and the folds",
    )


def _add_report_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("report").add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--plots", metavar="DIR", help="write figures into this directory")


def _add_scoring_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="the file that fit --out wrote")
    help_text = "for a category that the model has not seen (default: the model's policy)"
    add("--unseen", choices=("error", "baseline"), help=help_text)
    add("--offset", metavar="COL", help="the offset's column (default: as in the fit)")
    add("--exposure", metavar="COL", help="the exposure's column (default: as in the fit)")
    add("--cutoff", type=float, metavar="X", help="in place of the model's own")
    _add_column_list(add, "--ignore", "columns to leave out, such as two of one name")


def _add_prediction_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_column_list(add, "--keep", "columns to copy to the output, such as identifiers")
    add("--out", metavar="FILE", help=".parquet, .tsv, else CSV (default: standard output)")


def _add_target_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--target", metavar="COL", help="the true values (default: as in the fit)")
    add("--weights", metavar="COL", help="how many times each row counts (default: as in the fit)")
    add("--no-weights", action="store_true", help="count each row once")


def _add_reading_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="CSV, TSV, Excel or Parquet; a glob; or - for standard input",
    )
    add = command.add_argument_group("reading (detected, unless given)").add_argument
    add("--separator", metavar="CHAR", help="the character between cells")
    add("--decimal", metavar="CHAR", help="the decimal mark, . or ,")
    add("--header", action=argparse.BooleanOptionalAction, help="whether row 1 names the columns")
    add("--skip", type=int, metavar="N", help="lines above the table")
    add("--na", action="append", default=[], metavar="TEXT", help="a further missing value")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    _add_column_list(add, "--text", "categories to read exactly as typed, such as 007")
