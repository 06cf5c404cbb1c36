"""The arguments of `Problem` that determine how its data is read, validated and resolved."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from lr_jax._utils.messages import Option
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.preprocessing.batch import Frame, is_scan
from lr_jax.preprocessing.columns import Label, NumericColumn
from lr_jax.preprocessing.expressions import Expression
from lr_jax.preprocessing.formula import Formula, parse_formula
from lr_jax.preprocessing.schema_fitting import FeatureOptions
from lr_jax.preprocessing.schema_format import MISSING_POLICIES
lazy from lr_jax.losses.base import Loss

WEIGHT_TYPES = ("frequency", "sampling", "precision", "inverse_variance")


class InputOptions(NamedTuple):
    loss: Loss
    features: FeatureOptions
    positive: Label
    class_weight: Any
    distributed: bool
    target_name: str | None
    weights_may_be_counts: bool  # whether a whole-number weight stands for repeated rows

    def get_read_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `read_frame` and `ScanReader`."""
        formula = self.features.formula
        return {
            "features": None if formula is None else formula.column_names,
            "categorical": self.features.requested_categories,
            "has_classes": self.loss.target == "class",
        }

    def has_intercept(self, intercept: bool) -> bool:
        """Combine the argument `intercept` with a formula's `- 1`."""
        formula = self.features.formula
        has_intercept = bool(intercept) and (formula is None or formula.has_intercept)
        return has_intercept or not self.loss.reports_intercept  # thresholds stand for it


def resolve_options(
    X: Any, arguments: Mapping[str, Any], loss: Loss
) -> tuple[InputOptions, dict[str, Any]]:
    """Return the options, and the vectors y, weights, offset and exposure by name."""
    missing, categorical = arguments["missing"], arguments["categorical"]
    if missing not in MISSING_POLICIES:
        raise InputValueError(
            f'missing must be "error", "drop" or "impute", not {missing!r}', argument="missing"
        )
    if (weight_type := arguments.get("weight_type")) not in (None, *WEIGHT_TYPES):
        cause = f"weight_type must be one of {WEIGHT_TYPES}, not {weight_type!r}"
        raise InputValueError(cause, argument="weight_type")
    if isinstance(categorical, Mapping):
        raise InputTypeError(
            t"{Option('categorical')} takes a list of columns, not a dict",
            argument="categorical",
            remedy=t"To choose a baseline, pass {Option('reference_levels', dict(categorical))}",
        )
    categorical = (categorical,) if isinstance(categorical, str) else tuple(map(str, categorical))
    reference_levels = arguments["reference_levels"] or {}
    if not isinstance(reference_levels, Mapping):
        raise InputTypeError(
            f"reference_levels must be a dict from column to level, not {reference_levels!r}",
            argument="reference_levels",
        )
    vectors = {name: arguments[name] for name in ("y", "weights", "offset", "exposure")}
    if vectors["exposure"] is not None and loss.link not in (None, "exp"):
        raise InputValueError(
            f"exposure multiplies the mean under a log link, which the loss {loss.name!r} lacks",
            argument="exposure",
            remedy=t"For counts, pass {Option('loss', 'poisson')}",
        )
    formula = _resolve_formula(X, arguments["formula"], vectors)
    if categorical and _get_column_names(X) is None:
        raise InputTypeError(
            t"{Option('categorical')} names columns, but X is not a frame or a scan",
            argument="categorical",
        )
    y = vectors["y"]
    if y is None:
        raise InputTypeError("y must be given", argument="y")
    name = y if isinstance(y, str) else getattr(y, "text", None) or getattr(y, "name", None)
    offset, exposure = (
        value if isinstance(value, str) else value is not None
        for value in (vectors["offset"], vectors["exposure"])
    )
    levels = {str(column): level for column, level in reference_levels.items()}
    if formula is not None:  # one dict can serve several formulas of a table
        unused = set(_get_column_names(X) or ()).difference(formula.column_names if levels else ())
        levels = formula.reference_levels | {k: v for k, v in levels.items() if k not in unused}
    features = FeatureOptions(
        missing,
        categorical,
        bool(arguments["exact_labels"]),
        levels,
        formula,
        offset,
        exposure,
    )
    return InputOptions(
        loss,
        features,
        arguments["positive"],
        arguments["class_weight"],
        arguments["distributed"],
        name if isinstance(name, str) and name else None,
        weight_type in (None, "frequency"),
    ), vectors


def _get_column_names(X: Any) -> Collection[str] | None:
    return X.column_names if isinstance(X, Frame) else X.columns if is_scan(X) else None


def _resolve_formula(X: Any, source: Any, vectors: dict[str, Any]) -> Formula | None:
    """Parse the formula in `source` or in y, and put its response in `vectors` if y is no data."""
    y = vectors["y"]
    names = _get_column_names(X)
    if isinstance(y, str) and "~" in y and y not in (names or ()):
        if source is not None:
            raise InputValueError("y and formula are both formulas", argument="formula")
        source, vectors["y"] = y, None
    if source is None:
        return None
    if not isinstance(source, str) or names is None:
        raise InputTypeError(
            "a formula must be a string, and X a frame or a scan whose columns it names",
            argument="formula",
        )
    reserved_names = [value for value in vectors.values() if isinstance(value, str)]
    formula = parse_formula(source, names, reserved_names)
    if (response := formula.response) is None:
        return formula
    if vectors["y"] is None:
        vectors["y"] = response.value if response.kind == "column" else response
    elif not _may_be_response(y, response):
        raise InputValueError(
            f"y is given, and so is the formula's response, {response.text}",
            argument="y",
            remedy="Omit one of them",
        )
    return formula


def _may_be_response(y: Any, response: Expression) -> bool:
    """Data can stand for a plain column. An expression would be silently left unapplied to it."""
    if isinstance(y, str):
        return y == response.text
    return response.kind == "column" or isinstance(y, NumericColumn)  # already computed
