"""The report of `fit`, as text and as JSON."""

from typing import Any

import numpy as np

import lr_jax as lr
from lr_jax._utils.formatting import escape_control_characters, format_table
from lr_jax._utils.messages import Message
from lr_jax._utils.typing import FloatArray
from lr_jax.cli.evaluation import Evaluation
from lr_jax.cli.messages import format_message
lazy from lr_jax.model_selection.path import format_penalty

_FIT_FIELDS = ("status", "n", "loss", "target", "classes", "objective", "n_iter", "aliased")
_INFERENCE_FIELDS = ("stderr", "p_value", "deviance", "aic", "covariance", "interval_method")


class Report:
    """Not a dataclass, which would evaluate `lr.Problem` and so import JAX before any reading."""

    def __init__(self, problem: lr.Problem, fit: lr.Fit, notes: list[str], search: Any) -> None:
        self.problem, self.fit, self.notes = problem, fit, notes
        self.search = search  # the cross-validation that chose a penalty, or None
        self.estimates: Any = None
        self.evaluation: Evaluation | None = None
        self.uses_holdout = False

    def add_inference(self, covariance: Any, **options: Any) -> None:
        try:
            self.estimates = lr.infer(self.problem, self.fit, covariance, **options)
        except ValueError as error:
            self.notes.append(Message("No standard errors: ", getattr(error, "message", error)))

    def get_plottable_results(self) -> dict[str, Any]:
        results = {"convergence": self.fit, **(self.evaluation.results if self.evaluation else {})}
        return results if self.search is None else results | {"cross_validation": self.search}

    def to_dict(self) -> dict[str, Any]:
        terms, coef = self._get_coefficients()
        content: dict[str, Any] = {"terms": terms, "coef": coef}
        content |= {name: getattr(self.fit, name) for name in _FIT_FIELDS}
        content |= {name: getattr(self.estimates, name, None) for name in _INFERENCE_FIELDS}
        content |= {"l1": self.problem.l1, "l2": self.problem.l2, "notes": self._format_notes()}
        content["standardize"] = self.problem.standardize or False
        content["message"] = format_message(self.fit.message)
        content |= (
            {"auxiliary_params": self.fit.auxiliary_params} if self.fit.auxiliary_params else {}
        )
        if self.fit.classes and self.problem.loss.target != "class":
            content |= {"positive": self.fit.classes[1], "cutoff": self.fit.cutoff}
        if self.evaluation:
            content["holdout" if self.uses_holdout else "training"] = self.evaluation.to_dict()
        return content

    def format_text(self) -> str:
        fit, tuning = self.fit, "" if self.search is None else ", by cross-validation"
        lines = [fit.format_headline(), f"Status: {fit.status}. {format_message(fit.message)}"]
        if self.problem.l1 or self.problem.l2:
            l1, l2 = (format_penalty(name, self.problem.standardize) for name in ("l1", "l2"))
            strengths = f"{l1} {self.problem.l1:.6g}, {l2} {self.problem.l2:.6g}"
            lines.append(f"Penalty: {strengths}{tuning}.")
        parts = ["\n".join([*lines, *self._format_notes()])]
        parts.append(
            self._format_coefficient_table()
            if self.estimates is None
            else self._format_inference_table()
        )
        if self.evaluation:
            parts.append(
                self.evaluation.format_text("held-out rows" if self.uses_holdout else "fitted rows")
            )
        return "\n\n".join(parts)

    def _format_notes(self) -> list[str]:
        return [format_message(Message(note)) for note in self.notes]

    def _get_coefficients(self) -> tuple[tuple[str, ...], FloatArray]:
        """The intercept first, and with several classes each against the first, as in `infer`."""
        fit = self.fit
        first = int(not (self.problem.intercept and self.problem.loss.reports_intercept))
        coef = np.insert(fit.coef, 0, fit.intercept, axis=-1)[..., first:]
        return ("Intercept", *fit.terms)[first:], coef if coef.ndim == 1 else coef[1:] - coef[0]

    def _format_inference_table(self) -> str:
        """Omit the headline and notes, which the report has printed."""
        printed = set(map(escape_control_characters, self.notes))
        notes = {escape_control_characters(n): format_message(n) for n in self.estimates.notes}
        lines = str(self.estimates).split("\n")[1:]
        return "\n".join(notes.get(line, line) for line in lines if line not in printed)

    def _format_coefficient_table(self) -> str:
        terms, coef = self._get_coefficients()
        classes = self.fit.classes or ()
        header = ["coef"] if coef.ndim == 1 else [f"{c} vs {classes[0]}" for c in classes[1:]]
        cells = ([f"{value:.6g}" for value in row] for row in np.atleast_2d(coef))
        table = format_table(["", *header], zip(terms, *cells, strict=True))
        return "\n".join([table, *self.fit.format_auxiliary_params()])
