"""A fitted model, and how its fit ended."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lr_jax._utils.formatting import escape_control_characters, format_table
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError
from lr_jax.history import History
from lr_jax.io.input_format import TextFormat, check_decimal_mark
from lr_jax.io.model_file import read_model, write_model
from lr_jax.io.read_options import EXPECTED_KINDS
from lr_jax.losses.links import BINARY_LINKS, PROBABILITY_LINKS, apply_inverse_link
from lr_jax.preprocessing.batch import is_scan
from lr_jax.preprocessing.labels import format_label, is_numeric_label
from lr_jax.preprocessing.prediction import compute_linear_predictor
from lr_jax.preprocessing.schema import Schema
from lr_jax.status import Status
lazy from lr_jax.losses.base import map_inverse_link

MAX_PRINTED_TERM_COUNT = 40


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Coefficients in the user's units. It holds none of the data it was fitted to.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1])
        >>> fit = lr.minimize(problem)
        >>> fit.predict([0, 1]).round(3), fit.classify([0, 1])
        (array([0.333, 0.667]), array([0, 1]))
    """

    coef: FloatArray  # (terms,), or (classes, terms) for softmax
    intercept: Any  # a float, or one for each class
    status: Status
    message: str
    objective: float
    grad_norm: float
    n_iter: int
    passes: float  # over the data, not counting those over samples of it
    n: int  # rows used
    loss: str
    link: str | None  # a key of INVERSE_LINKS; None if the loss implies no mean response
    schema: Schema
    target: str | None = None
    classes: tuple[Any, ...] | None = None  # with two, the event is the second
    cutoff: float = 0.5
    aliased: tuple[str, ...] = ()  # terms held at 0 because they are collinear with earlier ones
    notes: tuple[str, ...] = ()  # preprocessing steps that changed the data
    na: tuple[str, ...] = ()  # further missing values of the training data, and so of new data
    text_format: TextFormat = field(default_factory=TextFormat)  # of the training file
    weights_column: str | None = None
    # Parameters of the loss other than the coefficients, such as a scale or thresholds.
    auxiliary_params: dict[str, float | FloatArray] = field(default_factory=dict)
    # The user's own, from z and `auxiliary_params`, if `link` cannot name it. It is not saved.
    inverse_link: Callable[..., Any] | None = None
    history: History = field(default_factory=History.empty)
    optimizer_state: Any = None  # for `minimize` to continue from; it is not saved

    @property
    def params(self) -> tuple[FloatArray, Any]:
        """The pair (coef, intercept)."""
        return self.coef, self.intercept

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self.schema.terms

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def predicts_probability(self) -> bool:
        return self.link in PROBABILITY_LINKS

    @property
    def threshold(self) -> float:
        """The decision boundary: the linear predictor at which the response equals the cutoff."""
        with np.errstate(divide="ignore"):
            if self.link in BINARY_LINKS:
                return float(BINARY_LINKS[self.link](self.cutoff))
        return self.cutoff if self.link == "identity" else 0.0

    def decision_function(
        self, X: Any, *, offset: Any = None, exposure: Any = None, unseen: str | None = None
    ) -> FloatArray:
        """Return the linear predictor z = X·coef + intercept + offset, for each row of X.

        X is an array, a frame, a scan, a record (a dict of scalars) or a list of records. Columns
        are matched by name. A category that the fit never saw is an error, unless
        `unseen="baseline"`. Under `missing="drop"` an incomplete row gets NaN.
        """
        return self._score_rows(X, offset, exposure, unseen, None)

    def predict(
        self, X: Any, *, offset: Any = None, exposure: Any = None, unseen: str | None = None
    ) -> FloatArray:
        """Return the mean response: for a classifier, the event's or each class's probability."""
        return self._score_rows(X, offset, exposure, unseen, self.apply_inverse_link)

    def classify(
        self, X: Any, *, offset: Any = None, exposure: Any = None, unseen: str | None = None
    ) -> NDArray[Any]:
        """Return the user's own labels: the event where its probability is at least the cutoff."""
        return self._score_rows(X, offset, exposure, unseen, self.assign_labels)

    def apply_inverse_link(self, z: FloatArray) -> FloatArray:
        """Return the mean response at the linear predictor `z`."""
        if self.inverse_link is not None:
            return map_inverse_link(self.inverse_link, z, self.auxiliary_params)
        if self.link is None:
            raise InputValueError(
                f"the loss {self.loss!r} implies no mean response: use decision_function",
                remedy="For a loss of your own, give Loss an inverse_link; a model file holds no "
                "code, so pass it to load again",
            )
        return apply_inverse_link(self.link, np.asarray(z), self.auxiliary_params)

    def assign_labels(self, z: FloatArray) -> NDArray[Any]:
        """Return the class label for each linear predictor in `z`, or None where it is NaN."""
        if self.classes is None and not self.predicts_probability:
            raise InputValueError("this model was not fitted to classes: use predict")
        indices: NDArray[Any]
        if self.link == "softmax":
            indices = z.argmax(axis=1)
        elif self.link == "ordinal":
            indices = self.apply_inverse_link(z).argmax(axis=1)
        elif self.link or self.inverse_link or z.ndim == 2:
            indices = self.apply_inverse_link(z) >= self.cutoff
        else:
            indices = z >= 0
        labels = np.array(self.classes or (0, 1))[indices.astype(np.intp)]
        if (is_missing := np.isnan(z if z.ndim == 1 else z[:, 0])).any():
            labels = labels.astype(object)
            labels[is_missing] = None
        return labels

    def with_cutoff(self, cutoff: Any) -> Fit:
        """Return this model with another cutoff on its mean response.

        `cutoff` is a number, or the result of `metrics.choose_cutoff`. One that was chosen on the
        linear predictor is converted.
        """
        has_response = self.link == "identity" or self.inverse_link is not None
        if not (self.link in BINARY_LINKS or (has_response and self.classes)):
            raise InputValueError("only a model of two classes has a cutoff", argument="cutoff")
        value = float(cutoff)
        if getattr(cutoff, "scale", None) == "linear_predictor":
            z, value = value, float(self.apply_inverse_link(np.array(value)))
            if self.predicts_probability and value in (0, 1) and np.isfinite(z):
                raise InputValueError(
                    f"the cutoff {z:g} on the linear predictor rounds to the probability {value:g}",
                    argument="cutoff",
                    remedy="Compare decision_function with it",
                )
        if not (0 <= value <= 1 if self.predicts_probability else np.isfinite(value)):
            raise InputValueError(f"cutoff must be a probability, not {value}", argument="cutoff")
        return replace(self, cutoff=value)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, atomically, without its history. Only a model is replaced."""
        write_model(vars(self), path)

    def format_headline(self) -> str:
        """Return one line with the loss, target, row count and positive class."""
        line = f"{self.loss} fit of {self.target or 'y'} on {self.n:,} rows"
        if self.classes and self.link == "ordinal":
            line += f"; the order is {' < '.join(map(repr, self.classes))}"
        elif self.classes and self.coef.ndim == 1:
            line += f"; the event is {self.classes[1]!r}, against {self.classes[0]!r}"
        return escape_control_characters(
            line + f"; cutoff {self.cutoff:.4g}" * (self.cutoff != 0.5)
        )

    def format_auxiliary_params(self) -> list[str]:
        """Return one line for each auxiliary parameter."""
        return [
            escape_control_characters(f"{name}: {', '.join(f'{v:.6g}' for v in np.ravel(values))}")
            for name, values in self.auxiliary_params.items()
        ]

    def get_column_expectations(self) -> dict[str, str | Collection[str]]:
        """Return the `expect` option under which a file's cells mean what they did in the fit."""
        features = self.schema.features or ()
        kinds = {f.name: "date" if f.kind == "zoned_date" else f.kind for f in features}
        labels = {f.name: f.levels for f in features} | {self.target: self.classes or ()}
        # Labels such as 1 and 2 are read as numbers, so that 2.0 matches one of them.
        return {name: kind for name, kind in kinds.items() if kind in EXPECTED_KINDS} | {
            name: values for name, values in labels.items() if name and any(map(_is_text, values))
        }

    def _score_rows(
        self,
        X: Any,
        offset: Any,
        exposure: Any,
        unseen: str | None,
        transform: Callable[[FloatArray], Any] | None,
    ) -> NDArray[Any]:
        if is_scan(X):
            X = X.with_options(model=self)
        check_decimal_mark(X, self.text_format)
        return compute_linear_predictor(
            self.schema,
            self.coef,
            X,
            offset,
            unseen,
            exposure=exposure,
            intercept=self.intercept,
            na=self.na,
            transform=transform,
        )

    def __repr__(self) -> str:
        values = np.column_stack([np.atleast_1d(self.intercept), np.atleast_2d(self.coef)]).T
        names = ("Intercept", *self.terms[:MAX_PRINTED_TERM_COUNT])
        table_rows = [
            [name, *(f"{v:.6g}" for v in row)] for name, row in zip(names, values, strict=False)
        ]
        outputs = self.classes if self.link == "softmax" else range(len(self.coef))
        header = ["", *map(str, outputs or ())] if self.coef.ndim == 2 else ["", "coef"]
        omitted_count = len(values) - len(table_rows)
        omitted = [f"... and {omitted_count:,} more terms"] if omitted_count > 0 else []
        status_line = f"{self.status}, objective {self.objective:.10g}. {self.message}"
        return "\n".join(
            [
                self.format_headline(),
                *map(escape_control_characters, (status_line, *self.notes)),
                format_table(header, table_rows[self.link == "ordinal" :]),
                *omitted,
                *self.format_auxiliary_params(),
            ]
        )


def _is_text(label: object) -> bool:
    """Return True for a string that reading it as a number would change."""
    return isinstance(label, str) and not (
        is_numeric_label(label) and format_label(float(label)) == label
    )


def load(path: str | os.PathLike[str], *, inverse_link: Callable[..., Any] | None = None) -> Fit:
    """Read the Fit that `Fit.save` wrote, in this or any earlier release.

    The file holds no code, so `predict` needs a user's own `inverse_link` again.

    Args:
        path: The model file.

    Example:
        >>> import lr_jax as lr
        >>> problem = lr.Problem([0, 1, 2], [1, 3, 5], "quadratic")
        >>> lr.minimize(problem).save("model.json")
        >>> lr.load("model.json").predict([3]).round(3)
        array([7.])
    """
    return Fit(**read_model(path), inverse_link=inverse_link)
