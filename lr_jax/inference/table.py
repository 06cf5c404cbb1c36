"""The result of `infer`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
lazy import narwhals as nw

from lr_jax._utils.arrays import enable_float64, isfinite
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import FloatArray, PyTree
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.inference.coefficient_tests import CoefficientTests
from lr_jax.inference.distributions import compute_joint_p_value
from lr_jax.inference.estimation import Estimation
from lr_jax.inference.formatting import PrintedTable, format_ratio, format_value
from lr_jax.inference.intervals import Interval, compute_prediction_intervals
from lr_jax.inference.likelihood import is_least_squares
lazy from lr_jax.inference.effects import MarginalEffects, compute_marginal_effects
lazy from lr_jax.inference.hypotheses import (
    ModelComparison,
    TermTests,
    compare_estimations,
    compute_term_tests,
)
lazy from lr_jax.inference.influence import Influence, compute_influence
lazy from lr_jax.inference.propagation import (
    PropagatedError,
    compute_auxiliary_stderr,
    propagate_error,
)

COLUMN_FORMATS = {
    "coef": ".6g",
    "stderr": ".6g",
    "statistic": ".2f",
    "p_value": ".3g",
    "lower": ".4g",
    "upper": ".4g",
}
MIN_CLUSTER_COUNT = 20  # with fewer, clustered errors are biased downwards
MISFIT_P_VALUE = 1e-3


class Table:
    """Estimates with their uncertainty: one entry for each of `terms`, the intercept first.

    For softmax each array has a row for each of `classes[1:]`, against `classes[0]`. An aliased
    or fixed term has NaN for all but its coefficient, and an unbounded one has infinite values.
    The table refers to its problem, and so keeps the data in memory.
    """

    def __init__(self, estimation: Estimation, tests: CoefficientTests) -> None:
        self._estimation, self.fit = estimation, estimation.fit
        estimates = estimation.estimates
        statistics = estimation.statistics
        covariance = estimation.covariance
        self.terms, self.level = estimates.terms, estimation.level
        self.classes = getattr(self.fit, "classes", None)
        arrays = [np.reshape(values, estimates.shape) for values in tests[:7]]
        self.coef, self.stderr, self.statistic, self.p_value = arrays[:4]
        self.lower, self.upper, self.is_profiled = arrays[4:]
        self.covariance, self.cluster_count = covariance.name, covariance.cluster_count
        self.interval_method = "profile" if self.is_profiled.any() else "wald"
        self.test = "z" if np.isinf(covariance.df) else "t"
        self.weight_type = statistics.weight_type
        self.unbounded = tuple(
            dict.fromkeys(map(estimates.get_name, np.flatnonzero(np.isinf(tests.stderr))))
        )
        self.df_residual = float(statistics.df_residual)
        self.dispersion = float(statistics.dispersion)
        self.deviance, self.null_deviance = statistics.deviance, float(statistics.null_deviance)
        self.loglik, self.aic = float(statistics.loglik), float(statistics.aic)
        self.r2 = 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else np.nan
        loss = getattr(estimation.problem, "loss", None)
        self.sigma = self.dispersion**0.5 if loss and is_least_squares(loss) else np.nan
        self.chi_squared, self.chi_squared_p_value = statistics.chi_squared, np.nan
        if self.weight_type == "inverse_variance":
            self.chi_squared_p_value = float(
                compute_joint_p_value(self.chi_squared, self.df_residual, np.inf)
            )
        self.notes = (*self._describe_caveats(), *tests.notes)

    @cached_property
    def covariance_matrix(self) -> FloatArray:
        """Of `coef.ravel()`. The row and column of a term without a finite error are NaN."""
        factor = self._estimation.covariance.factor @ self._estimation.estimates.jacobian.T
        factor[:, ~isfinite(self.stderr.ravel())] = np.nan
        return factor.T @ factor

    @cached_property
    def auxiliary_stderr(self) -> dict[str, Any]:
        """The standard error of each of `fit.auxiliary_params`."""
        if not getattr(self.fit, "auxiliary_params", None):
            return {}
        with enable_float64():
            return compute_auxiliary_stderr(self._estimation)

    @property
    def odds_ratios(self) -> Interval:
        """exp of the coefficients and of their intervals, where those are log-odds."""
        return self._compute_ratios("odds", "log-odds")

    @property
    def rate_ratios(self) -> Interval:
        """exp of the coefficients and of their intervals, under a log link."""
        return self._compute_ratios("rate", "log-rates")

    def predict(
        self,
        X: Any,
        *,
        observation: bool = False,
        offset: Any = None,
        exposure: Any = None,
        unseen: str | None = None,
    ) -> Interval:
        """Return the mean response of each row of X, with its Wald interval.

        With `observation=True` the interval is for a new y instead, which needs least squares.
        """
        with enable_float64():
            return compute_prediction_intervals(
                self._estimation, X, observation, offset, exposure, unseen
            )

    def test_terms(self) -> TermTests:
        """Return a Type II test of each term: by likelihood ratio, or Wald's if robust."""
        with enable_float64():
            return compute_term_tests(self._estimation)

    def get_marginal_effects(self, X: Any = None) -> MarginalEffects:
        """Return each original column's effect on the mean response, averaged over the rows.

        That is a derivative for a number, and the difference from the baseline for a level.
        `X` replaces the rows of the fit.
        """
        with enable_float64():
            return compute_marginal_effects(self._estimation, X)

    def get_influence(self) -> Influence:
        """Return each row's leverage, Cook's distance and residuals."""
        with enable_float64():
            return compute_influence(self._estimation)

    def propagate_error(self, fn: Callable[[PyTree], PyTree]) -> PropagatedError:
        """Return `fn(fit.params)` with its error by the delta method. `fn` uses `jax.numpy`."""
        with enable_float64():
            return propagate_error(self._estimation, fn)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns as flat lists, with one entry for each term of each class."""
        columns: dict[str, list[Any]] = {"term": list(self.terms)}
        if self.coef.ndim == 2:
            labels = self.classes[-len(self.coef) :] if self.classes else range(len(self.coef))
            columns = {
                "class": [label for label in labels for _ in self.terms],
                "term": list(self.terms) * len(self.coef),
            }
        arrays = {name: getattr(self, name) for name in COLUMN_FORMATS}
        if kind := self._ratio_kind:
            names = (f"{kind}_{suffix}" for suffix in ("ratio", "lower", "upper"))
            arrays |= zip(names, getattr(self, f"{kind}_ratios"), strict=True)
        return columns | {name: values.ravel().tolist() for name, values in arrays.items()}

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return `to_dict` as a "pandas", "polars" or "pyarrow" frame."""
        return nw.from_dict(self.to_dict(), backend=backend).to_native()

    def __repr__(self) -> str:
        return self._create_printed_table().to_text()

    def _repr_html_(self) -> str:
        return self._create_printed_table().to_html()

    @property
    def _ratio_kind(self) -> str | None:
        kinds = {"sigmoid": "odds", "softmax": "odds", "ordinal": "odds", "exp": "rate"}
        return kinds.get(self.fit.link) if self._estimation.is_linear else None

    def _compute_ratios(self, kind: str, meaning: str) -> Interval:
        if self._ratio_kind != kind:
            raise InputValueError(f"the coefficients of this fit are not {meaning}")
        with np.errstate(over="ignore"):
            return Interval(*np.exp(np.array([self.coef, self.lower, self.upper], float)))

    def _describe_caveats(self) -> list[str]:
        estimation, notes = self._estimation, []
        if estimation.statistics.is_exact:
            notes.append("The fit is exact, so there is nothing to test")
        aliased = getattr(self.fit, "aliased", ())
        if aliased:
            notes.append(f"Aliased, and held at 0: {format_list(aliased)}")
        names = map(estimation.estimates.get_name, np.flatnonzero(estimation.estimates.is_fixed))
        if fixed := [name for name in dict.fromkeys(names) if name not in aliased]:
            notes.append(f"Fixed by equal bounds: {format_list(fixed)}")
        if self.unbounded:
            notes.append(
                "Unbounded, because some rows can be predicted perfectly: "
                + format_list(self.unbounded)
            )
        if (self.cluster_count or MIN_CLUSTER_COUNT) < MIN_CLUSTER_COUNT:
            notes.append(f"With only {self.cluster_count} clusters, the errors may be too small")
        if self.chi_squared_p_value < MISFIT_P_VALUE and self.covariance == "model":
            notes.append(
                "The residuals exceed the error bars, so the model or the error bars are wrong"
            )
        return notes

    def _create_printed_table(self) -> PrintedTable:
        columns = self.to_dict()
        names = columns["term"]
        if "class" in columns:
            names = [f"{c}: {term}" for c, term in zip(columns["class"], names, strict=True)]
        if not self.is_profiled.all():
            names = [
                name + " *" * bool(flag)
                for name, flag in zip(names, self.is_profiled.flat, strict=True)
            ]
        header = ["", "coef", "stderr", self.test, "p", "lower", "upper"]
        formatted_columns = [
            [format_value(value, spec) for value in columns[key]]
            for key, spec in COLUMN_FORMATS.items()
        ]
        if kind := self._ratio_kind:
            header.append(f"{kind} ratio (interval)")
            ratios = (values.ravel() for values in getattr(self, f"{kind}_ratios"))
            formatted_columns.append(list(map(format_ratio, *ratios, strict=True)))
        table_rows = [list(row) for row in zip(names, *formatted_columns, strict=True)]
        for name, stderr in self.auxiliary_stderr.items():
            for index, value in np.ndenumerate(self.fit.auxiliary_params[name]):
                table_row = [
                    f"{name}{list(index) or ''}",
                    f"{value:.6g}",
                    f"{stderr[index]:.6g}",
                ]
                table_rows.append(table_row + [""] * (len(header) - 3))
        above = [
            self._format_headline(),
            *getattr(self.fit, "notes", ()),
            self._describe_method(),
        ]
        return PrintedTable(above, header, table_rows, [*self.notes, *self._describe_statistics()])

    def _format_headline(self) -> str:
        if self._estimation.is_linear:
            return self.fit.format_headline()
        if hasattr(self.fit, "metadata"):
            return f"Nonlinear {self.fit.metadata.format_headline()}"
        return f"Maximum-likelihood fit of {self._estimation.problem.name}"

    def _describe_method(self) -> str:
        names = {"model": "Model-based", "quasi": "Quasi-likelihood"}
        line = f"{names.get(self.covariance, f'Robust ({self.covariance})')} standard errors"
        if self.cluster_count:
            line += f" from {self.cluster_count:,} clusters"
            line += f" (t on {self.cluster_count - 1:,} degrees of freedom)"
        if reason := self._estimation.covariance.reason:
            line += f", because {reason}"
        line += f"{';' if reason else ','} {100 * self.level:.10g}% "
        line += "profile-likelihood intervals and tests" if self.is_profiled.all() else "intervals"
        if self.coef.ndim == 2 and self.classes and len(self.classes) > len(self.coef):
            line += f"; each class against {self.classes[0]!r}"
        return line + "; Firth's penalty" * getattr(self._estimation.problem, "firth", False)

    def _describe_statistics(self) -> list[str]:
        lines, df = [], f"on {self.df_residual:,.10g} degrees of freedom"
        is_sample = self.weight_type in ("sampling", None) and not np.isnan(self.df_residual)
        if self.weight_type == "inverse_variance":
            lines.append(
                f"χ² {self.chi_squared:.6g} {df}, p {self.chi_squared_p_value:.3g}; "
                f"χ² per degree of freedom {self.dispersion:.4g}"
            )
        elif is_sample:  # the sums below would scale with the weights
            name = "pseudo-R²" if np.isnan(self.sigma) else "R²"
            return [] if np.isnan(self.r2) else [f"Weighted {name} {self.r2:.4g}"]
        elif not np.isnan(self.sigma):
            lines.append(
                f"Residual standard deviation {self.sigma:.6g} {df}"
                + f"; R² {self.r2:.6g}" * (not np.isnan(self.r2))
            )
        elif not np.isnan(self.deviance):
            null = f"; null deviance {self.null_deviance:.6g}; pseudo-R² {self.r2:.4g}"
            lines.append(f"Deviance {self.deviance:.6g} {df}" + null * (not np.isnan(self.r2)))
            if self.covariance == "quasi" or self._estimation.problem.loss.has_dispersion:
                lines.append(f"Dispersion {self.dispersion:.6g}, from Pearson's χ²")
        if not np.isnan(self.loglik) and self.covariance != "quasi":
            lines.append(f"Log-likelihood {self.loglik:.6g}; AIC {self.aic:.6g}")
        return lines


def compare_nested_models(reduced_table: Table, full_table: Table) -> ModelComparison:
    """Test a model against a larger one that was fitted to the same rows.

    The full table decides the test: by likelihood ratio, scaled by its dispersion if it estimates
    one, or Wald's under robust errors.

    Args:
        reduced_table: The result of `infer` for the smaller model.
        full_table: The same for the model that contains it.

    Example:
        >>> import lr_jax as lr
        >>> rows = {"a": [0, 1, 2, 3, 4], "b": [0, 1, 0, 1, 1], "y": [1, 3, 4, 8, 9]}
        >>> problems = [lr.Problem(rows, f, "quadratic") for f in ("y ~ a", "y ~ a + b")]
        >>> reduced, full = (lr.infer(problem, lr.minimize(problem)) for problem in problems)
        >>> lr.compare_nested_models(reduced, full).df
        1
    """
    if not (isinstance(reduced_table, Table) and isinstance(full_table, Table)):
        given = f"{type(reduced_table).__name__} and {type(full_table).__name__}"
        raise InputTypeError(f"compare_nested_models takes two results of infer, not {given}")
    with enable_float64():
        return compare_estimations(reduced_table._estimation, full_table._estimation)
