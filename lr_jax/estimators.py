"""scikit-learn estimators: its conventions around `Problem` and `minimize`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from lr_jax._utils.messages import Option
from lr_jax._utils.typing import FloatArray
from lr_jax.config import TOLERANCE
from lr_jax.errors import InputValueError
from lr_jax.fit import Fit
from lr_jax.minimization import minimize
from lr_jax.preprocessing.batch import Frame, is_frame, read_target
from lr_jax.preprocessing.columns import NumericColumn
from lr_jax.preprocessing.formula import parse_formula
from lr_jax.preprocessing.labels import encode_labels
from lr_jax.preprocessing.prediction import check_unseen_policy, compute_linear_predictor
from lr_jax.problem import Problem
lazy from lr_jax.inference.estimates import infer
lazy from lr_jax.inference.table import Table


class _LinearModel(BaseEstimator):
    def __init__(
        self,
        l2: Any = 0.0,
        l1: Any = 0.0,
        optimizer: Any = None,
        *,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = TOLERANCE,
        missing: str = "error",
        categorical: Any = (),
        exact_labels: bool = False,
        reference_levels: Any = None,
        formula: str | None = None,
        standardize: bool = False,
        unseen: str = "auto",
    ) -> None:
        self.l2, self.l1, self.optimizer = l2, l1, optimizer
        self.fit_intercept, self.max_iter, self.tol = fit_intercept, max_iter, tol
        self.missing, self.categorical, self.unseen = missing, categorical, unseen
        self.exact_labels, self.reference_levels = exact_labels, reference_levels
        self.formula, self.standardize = formula, standardize

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """X is an array, a sparse matrix or a frame, whose text columns become categories.

        y may be omitted if `formula` has a response.
        """
        check_unseen_policy(self.unseen)
        X = self._validate_features(X, reset=True)
        problem = self._create_problem(X, self._resolve_target(X, y), sample_weight)
        fit = minimize(problem, self.optimizer, max_iter=self.max_iter, tol=self.tol)
        self.fit_ = replace(fit, schema=replace(fit.schema, unseen=self.unseen))
        return self

    @property
    def fit_(self) -> Fit:
        """The Fit, with the present values of `coef_` and `intercept_`."""
        coef, intercept = self._get_params_as_fitted()
        return replace(self._fit, coef=coef, intercept=intercept)

    @fit_.setter
    def fit_(self, fit: Fit) -> None:
        self._fit, self.n_iter_ = fit, fit.n_iter
        self._set_fitted_attributes(fit)

    @property
    def coef_(self) -> FloatArray:
        """One coefficient for each of `fit_.terms`."""
        # scikit-learn's selectors take `coef_` to have one entry for each column, and offer no
        # way to say otherwise. Without it, they use `feature_importances_`.
        frame: Any = inspect.currentframe()
        caller = frame.f_back.f_globals.get("__name__", "")
        if caller.startswith("sklearn.feature_selection") and not self._has_one_term_per_column():
            raise AttributeError("coef_ has one entry for each term, not for each column")
        return self._coef

    @coef_.setter
    def coef_(self, coef: FloatArray) -> None:
        self._coef = coef

    @property
    def feature_importances_(self) -> FloatArray:
        """For each column of X, the largest magnitude among the coefficients that depend on it."""
        schema, magnitudes = self._fit.schema, abs(np.atleast_2d(self._coef)).sum(axis=0)
        if self._has_one_term_per_column():
            return magnitudes
        importances = dict.fromkeys(self._column_names, 0.0)
        for block in schema.blocks:
            largest = magnitudes[schema.term_slices[block.label]].max(initial=0)
            for name in (name for f in block.factors for name in f.expression.column_names):
                importances[name] = max(importances[name], largest)
        return np.array(list(importances.values()))

    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        covariance: str = "auto",
        level: float = 0.95,
        weight_type: str | None = None,
        cluster_labels: Any = None,
        interval_method: str = "auto",
    ) -> Table:
        """`infer` for this model. The estimator keeps no data, so pass what `fit` was given."""
        check_is_fitted(self)
        if getattr(self, "class_weight", None) is not None:
            raise InputValueError(
                "class weights count rows that were never observed, so the standard errors "
                "would be wrong",
                argument="class_weight",
                remedy=t"Fit with {Option('class_weight', None)}",
            )
        problem = self._create_problem(
            self._validate_features(X), self._resolve_target(X, y), sample_weight
        )
        problem = problem if weight_type is None else problem.replace(weight_type=weight_type)
        options = {"cluster_labels": cluster_labels, "interval_method": interval_method}
        return infer(problem, self.fit_, covariance, level, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "error"
        return tags

    def _create_problem(self, X: Any, y: Any, weights: Any) -> Problem:
        raise NotImplementedError

    def _set_fitted_attributes(self, fit: Fit) -> None:
        self.coef_, self.intercept_ = fit.coef, fit.intercept

    def _create_problem_for_loss(
        self, X: Any, y: np.ndarray, loss: str, weights: Any, firth: bool = False
    ) -> Problem:
        return Problem(
            X,
            y if self.formula is None else NumericColumn(y.astype(np.float64)),
            loss,
            l2=self.l2,
            l1=self.l1,
            weights=weights,
            intercept=self.fit_intercept,
            missing=self.missing,
            categorical=self.categorical,
            exact_labels=self.exact_labels,
            reference_levels=self.reference_levels,
            formula=self.formula,
            standardize=self.standardize,
            firth=firth,
        )

    def _validate_features(self, X: Any, reset: bool = False) -> Any:
        """Check X's shape and column names without a copy. `Problem` checks its values."""
        if is_frame(X):
            if reset:
                self._column_names = list(Frame(X).column_names)
            # A formula reads only its columns, and scikit-learn knows no names of a dict.
            if isinstance(X, Mapping | list | tuple) or (self.formula and not reset):
                if reset:
                    self.feature_names_in_ = np.array(self._column_names, object)
                    self.n_features_in_ = len(self._column_names)
                return X
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_frame(X) or _is_numeric_array(X, 2),
            accept_sparse=True,
            ensure_all_finite=False,
        )

    def _compute_linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        coef, intercept = self._get_params_as_fitted()
        X, schema = self._validate_features(X), self._fit.schema
        return compute_linear_predictor(schema, coef, X, None, self.unseen, intercept=intercept)

    def _get_params_as_fitted(self) -> tuple[FloatArray, Any]:
        """Return `coef_` and `intercept_`, which users may have edited, in the Fit's shapes."""
        coef, intercept = np.asarray(self._coef, float), np.asarray(self.intercept_, float)
        shape = self._fit.coef.shape
        if coef.shape not in (shape, (1, *shape)) or intercept.shape not in ((), (1,), shape[:-1]):
            raise InputValueError(
                f"coef_ and intercept_ have the shapes {coef.shape} and {intercept.shape}, but the "
                f"model was fitted with coefficients of shape {shape}"
            )
        return coef.reshape(shape), (intercept.squeeze() + np.zeros(shape[:-1]))[()]

    def _has_one_term_per_column(self) -> bool:
        schema = self._fit.schema
        return not schema.named or schema.terms == tuple(self._column_names)

    def _resolve_target(self, X: Any, y: Any) -> Any:
        """Return y, or if it is None, the values of the formula's response."""
        if not isinstance(self.formula, str) or not is_frame(X):
            return y
        frame = Frame(X)
        response = parse_formula(self.formula, frame.column_names).response
        if response is None or (y is not None and response.kind == "column"):
            return y
        if y is not None:
            raise InputValueError(
                f"y is given, and so is the formula's response, {response.text}",
                argument="y",
                remedy="Omit one of them",
            )
        column = read_target(frame.native, response.text)
        if isinstance(column, NumericColumn) and column.kind != "boolean":
            return column.values
        codes, labels = encode_labels(column)
        return np.array(labels)[codes]


class LinearRegression(RegressorMixin, _LinearModel):
    """Minimize the mean of (z − y)², plus l2/2·‖coef‖² + l1·‖coef‖₁.

    `fit_` is the Fit, whose `terms` name `coef_`.

    Args:
        l2, l1: Penalty strengths, in the units of the columns unless `standardize` is True.
        optimizer, max_iter, tol: As in `minimize`.
        fit_intercept: Whether to fit an intercept.
        missing, categorical, exact_labels, reference_levels, formula: As in `Problem`.
        unseen: "auto", "baseline" or "error", for a level that the fit never saw.

    Example:
        >>> import lr_jax as lr
        >>> lr.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3)
        array([7.])
    """

    def predict(self, X: Any) -> np.ndarray:
        return self._compute_linear_predictor(X)

    def _create_problem(self, X: Any, y: Any, weights: Any) -> Problem:
        y = _validate_target(y, np.float64)
        return self._create_problem_for_loss(X, y, "quadratic", _validate_weights(weights, len(y)))


class LogisticRegression(ClassifierMixin, _LinearModel):
    """Minimize the mean logistic or softmax loss, plus l2/2·‖coef‖² + l1·‖coef‖₁.

    There is no penalty by default; scikit-learn's alpha is l2·rows. Of two classes the event
    is `classes_[1]`. `class_weight` is "balanced" or a dict, and `firth` is that of `Problem`.
    The other arguments, and `fit_`, are as in `LinearRegression`.

    Example:
        >>> import lr_jax as lr
        >>> X, y = lr.datasets.gaussian_clouds()
        >>> lr.LogisticRegression(l2=0.01).fit(X, y).predict([[0, 0], [9, 9]])
        array([0, 1])
    """

    def __init__(
        self,
        l2: Any = 0.0,
        l1: Any = 0.0,
        optimizer: Any = None,
        *,
        class_weight: Any = None,
        firth: bool = False,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = TOLERANCE,
        missing: str = "error",
        categorical: Any = (),
        exact_labels: bool = False,
        reference_levels: Any = None,
        formula: str | None = None,
        standardize: bool = False,
        unseen: str = "auto",
    ) -> None:
        super().__init__(
            l2,
            l1,
            optimizer,
            fit_intercept=fit_intercept,
            max_iter=max_iter,
            tol=tol,
            missing=missing,
            categorical=categorical,
            exact_labels=exact_labels,
            reference_levels=reference_levels,
            formula=formula,
            standardize=standardize,
            unseen=unseen,
        )
        self.class_weight, self.firth = class_weight, firth

    def decision_function(self, X: Any) -> np.ndarray:
        return self._compute_linear_predictor(X)

    def predict(self, X: Any) -> np.ndarray:
        z = self._compute_linear_predictor(X)
        if np.isnan(z).any():
            raise InputValueError(
                "a row with missing values has no class",
                argument="X",
                remedy=t"Fit with {Option('missing', 'impute')}",
            )
        if z.ndim == 2:
            return self.classes_[z.argmax(axis=1)]
        # At the default cutoff a tie goes to the first class, as in scikit-learn.
        is_event = z > 0 if self._fit.cutoff == 0.5 else z >= self._fit.threshold
        return self.classes_[is_event.astype(np.intp)]

    def predict_proba(self, X: Any) -> np.ndarray:
        z = self._compute_linear_predictor(X)
        return self._fit.apply_inverse_link(z if z.ndim == 2 else np.column_stack([-z, z]))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        z = self._compute_linear_predictor(X)
        return log_softmax(z, axis=1) if z.ndim == 2 else log_expit(np.column_stack([-z, z]))

    def _set_fitted_attributes(self, fit: Fit) -> None:
        self.classes_ = np.array(fit.classes)
        self.coef_ = np.atleast_2d(fit.coef)
        self.intercept_ = np.atleast_1d(fit.intercept)

    def _create_problem(self, X: Any, y: Any, weights: Any) -> Problem:
        y = _validate_target(y, None)
        weights = _validate_weights(weights, len(y))
        if weights is not None:
            check_consistent_length(y, weights)
        codes, labels = encode_labels(y)
        classes = np.empty(len(labels), y.dtype)
        classes[codes] = y  # the labels in y's own dtype
        if labels != (0, 1):
            unique_labels(classes)  # rejects a continuous target
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(codes, weights)
            is_used = totals > 0  # scikit-learn's formula divides by a class's total weight
            class_weights = totals.sum() / np.where(is_used, is_used.sum() * totals, 1)
            weights = class_weights[codes] * (1 if weights is None else weights)
        elif self.class_weight is not None:
            class_weights = compute_class_weight(
                self.class_weight, classes=classes, y=y, sample_weight=weights
            )
            weights = class_weights[codes] * (1 if weights is None else weights)
        if weights is not None and weights.any():  # a class with no weight is not in the data
            has_weight = np.bincount(codes, weights != 0) > 0
            classes, codes = classes[has_weight], (has_weight.cumsum() - 1).clip(0)[codes]
        if len(classes) == 1:
            raise InputValueError(
                f"y has only one class, {classes.item()!r}; two are needed", argument="y"
            )
        loss = "logistic" if len(classes) == 2 else "softmax"
        problem = self._create_problem_for_loss(X, codes, loss, weights, self.firth)
        # Class indices preserve scikit-learn's order; the Fit reports the original labels.
        problem.classes = tuple(classes[list(map(int, problem.classes or ()))].tolist())
        return problem


def _is_numeric_array(values: Any, ndim: int) -> bool:
    """Return True if scikit-learn's validation (a third of a small fit's time) can be skipped."""
    is_array = type(values) is np.ndarray and values.ndim == ndim
    return is_array and values.size > 0 and values.dtype.kind in "bif"


def _validate_target(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise InputValueError(
            "this estimator requires y to be passed, but the target y is None", argument="y"
        )
    if _is_numeric_array(y, 1) and np.isfinite(y).all():
        return y
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _validate_weights(weights: Any, row_count: int) -> FloatArray | None:
    if weights is None:
        return None
    weights = np.full(row_count, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    return column_or_1d(weights)
