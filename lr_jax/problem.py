"""A loss, the rows it is averaged over, and a penalty."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from lr_jax._utils.arrays import enable_float64, is_traced
from lr_jax._utils.formatting import escape_control_characters
from lr_jax._utils.precision import call_in_float64
from lr_jax._utils.typing import Array, FloatArray, PyTree
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.io.input_format import describe_input
from lr_jax.losses.base import Loss
from lr_jax.losses.registry import LossLike, resolve_loss
from lr_jax.objectives import spectrum
from lr_jax.objectives.linear_model import LinearModelObjective
from lr_jax.objectives.model import LinearModel, create_dense_objective
from lr_jax.objectives.penalties import Penalty
from lr_jax.objectives.preconditioning import Preconditioner
from lr_jax.preprocessing.inputs import EncodedInputs, RowSubset, encode_inputs
from lr_jax.preprocessing.parameters import match_fit, pack_params, reorder_coef
from lr_jax.preprocessing.standardization import compute_term_scales, get_scale_exponents
from lr_jax.preprocessing.term_values import expand_strengths, match_terms
from lr_jax.preprocessing.traced import (
    create_placeholders,
    encode_traced_labels,
    encode_traced_target,
    select_traced_data,
    substitute_traced_data,
)
lazy from lr_jax.constraints import add_constraints
lazy from lr_jax.objective_function import compute_gradient, compute_value
lazy from lr_jax.objectives.function_model import ModelObjective
lazy from lr_jax.objectives.model_function import ModelFunction
lazy from lr_jax.objectives.parameter_tree import ParameterTree

_CONSTRAINT_ARGUMENTS = ("lower_bounds", "upper_bounds", "penalty_fn")
_OBJECTIVE_ARGUMENTS = {"l2", "l1", "standardize", "firth", "intercept", *_CONSTRAINT_ARGUMENTS}


class Problem:
    """Minimize  Σ weightᵢ·loss(zᵢ, yᵢ) / Σ weightᵢ + l2/2·‖coef‖² + l1·‖coef‖₁,
    where z = X·coef + intercept + offset.

    Args:
        X: One row for each sample: a NumPy or JAX array (1-D is one feature), a SciPy sparse
            matrix, a frame (pandas, polars, Arrow or a dict of columns), or a `scan`. It is read,
            never written or kept by a Fit.
        y: The target. With a frame or a scan, `y`, `weights`, `offset` and `exposure` may name
            columns, and `y` may be a formula such as "low ~ age * smoke + log(lwt)". For softmax
            it may be a matrix of class probabilities.
        loss: A name in `losses.BUILT_IN`, such as "quadratic" or "poisson", a `Loss`, or a function
            `(z, y) -> scalar` for one row, written with `jax.numpy`.
        l2, l1: Penalty strengths in the user's units: a number, one for each coefficient, or a
            dict by column or term. The intercept is never penalized. A penalized category of
            three or more levels has a term for every level.
        lower_bounds, upper_bounds: A number, one for each coefficient, or a dict by column or
            term, in which "Intercept" bounds the intercept. Equal bounds hold a parameter fixed.
        penalty_fn: A smooth `(coef, intercept) -> scalar`, which is added to the objective.
        model_fn, initial_params: A model `z = model_fn(params, x)` of one row, in place of the
            linear one, and its pytree of parameters. Penalties and bounds then refer to those
            parameters, and `penalty_fn` takes them as its one argument.
        standardize: Apply `l2` and `l1` as if each term had standard deviation 1. Coefficients
            stay in the user's units. "l1" or "l2" standardizes only that penalty, which is the
            default for an "auto" one.
        formula: The terms, if `y` is not a formula itself: "age * smoke + log(lwt)".
        reference_levels: The baseline level of each category that it names.
        class_weight: "balanced", or a dict by class, which multiplies the rows' weights.
        exposure: A positive size of each row, such as its years at risk. Its log is an offset.
        weights: How many times each row counts.
        weight_type: What the weights mean to `infer`: "frequency", "sampling", "precision"
            (relative) or "inverse_variance" (known, 1/σ²). It does not change the fit.
        offset: A known part of each row's score.
        intercept: Whether to fit one.
        positive: The label of the event, unless the labels are 0/1, −1/+1, yes/no or true/false.
        missing: "error", "drop" to leave out incomplete rows, or "impute" to fill cells with
            their column's mean or commonest level.
        categorical: Columns to treat as categories although they hold numbers.
        exact_labels: Keep apart labels that differ only by case or spaces.
        firth: Add Firth's penalty, which keeps a logistic fit finite under separation.
        distributed: These rows are this process's share of a `jax.distributed` job. A scan is
            shared out among the processes.

    Example:
        >>> import lr_jax as lr
        >>> rows = {"area": [50, 60, 70], "rent": [1000, 1200, 1400]}
        >>> fit = lr.minimize(lr.Problem(rows, "rent ~ area", "quadratic"))
        >>> fit.terms, fit.coef.round(3)
        (('area',), array([20.]))
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        loss: LossLike = "logistic",
        *,
        l2: Any = 0.0,
        l1: Any = 0.0,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        penalty_fn: Callable[..., Any] | None = None,
        model_fn: Callable[[Any, Any], Any] | None = None,
        initial_params: PyTree = None,
        standardize: bool | str | None = None,
        formula: str | None = None,
        reference_levels: Any = None,
        class_weight: Any = None,
        exposure: Any = None,
        weights: Any = None,
        weight_type: str | None = None,
        offset: Any = None,
        intercept: bool = True,
        positive: Any = None,
        missing: str = "error",
        categorical: Any = (),
        exact_labels: bool = False,
        firth: bool = False,
        distributed: bool = False,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        traced = select_traced_data(self._arguments)
        if "y" in traced:
            traced["y"] = encode_traced_target(traced["y"], resolve_loss(loss))
        arguments = self._arguments | create_placeholders(traced)
        if (model_fn is None) != (initial_params is None):
            cause = "model_fn and initial_params must be given together"
            raise InputTypeError(cause, argument="initial_params")
        if model_fn is not None:  # its penalties are not on terms, so they change no coding
            arguments |= {"l2": 0.0, "l1": 0.0}
        with enable_float64():
            self._set_inputs(encode_inputs(arguments, resolve_loss(loss)))
        self.input_fields = describe_input(X, weights)
        self._apply_arguments()
        if traced:
            block = self._linear_model.get_dense_block("a traced argument")
            self.data = substitute_traced_data(self.inputs.data, block, traced)

    def replace(self, **changes: Any) -> Problem:
        """The same problem with some arguments changed. They may be traced, for `argmin`."""
        arguments = self._arguments | changes
        if is_traced(changes.get("y")) and self.inputs.target_encoder.is_indexed:
            y = encode_traced_labels(changes["y"], self.classes or (), self.loss.is_shift_invariant)
            arguments |= {"y": y, "positive": None}
        changes_data = changes.keys() - _OBJECTIVE_ARGUMENTS
        if changes_data or self.model_fn is not None or not self.inputs.is_coded_for(arguments):
            return Problem(**arguments)
        select_traced_data(arguments)  # rejects `standardize` with traced data
        other = self._copy_with_arguments(changes)
        other._apply_arguments()
        return other

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients, or of the parameters of `model_fn`."""
        return self.schema.terms if self.model_fn is None else self.parameter_tree.names

    def value(self, coef: Any, intercept: Any = 0.0, auxiliary_params: Any = None) -> Any:
        """Return the objective. The parameters may be traced, as those from `argmin` are.

        With a `model_fn`, the one argument is its parameters.
        """
        if self.model_fn is not None:
            return compute_value(self, coef)
        if (problem := self._match_coding(coef)) is not self:
            return problem.value(coef, intercept, auxiliary_params)
        coef = reorder_coef(coef, self.schema)
        if is_traced(coef, intercept, auxiliary_params, self.penalty, self.data.in_memory_block):
            return self._trace_value(coef, intercept, auxiliary_params or {})
        params, objective = self.pack_params((coef, intercept), auxiliary_params), self._objective
        with enable_float64():
            return float(objective.evaluate(objective.from_original(params)).value)

    def gradient(self, coef: Any, intercept: Any = 0.0, auxiliary_params: Any = None) -> PyTree:
        """Return (∂/∂coef, ∂/∂intercept) by autodiff. The l1 term counts as l1·sign(coef)."""
        if self.model_fn is not None:
            return compute_gradient(self, coef)
        params, objective = self.pack_params((coef, intercept), auxiliary_params), self._objective
        with enable_float64():
            gradient = objective.to_original(
                objective.evaluate(objective.from_original(params)).gradient
            )
        if self.penalty.l1 is not None:
            gradient = gradient + self.penalty.l1 * np.sign(params)
        return Loss.unpack_params(self.loss, gradient)[:2]

    @cached_property
    def lipschitz(self) -> float:
        """The greatest curvature of the objective. It is an estimate if the loss has no bound."""
        with enable_float64():
            return spectrum.compute_lipschitz_constant(self._objective)

    @cached_property
    def condition_number(self) -> float:
        """The greatest curvature over the least, with every row's loss at its most curved.

        Descent at the default step 1/L takes about 2.3·L/μ steps for each digit of the parameters,
        where μ is the least curvature at the optimum. For least squares L/μ is this number; for
        the logistic loss it is larger, since confident rows add little curvature.
        """
        with enable_float64():
            return spectrum.compute_condition_number(self._objective)

    @property
    def safe_step(self) -> float:
        """Gradient descent converges with any step below this one."""
        return 2 / self.lipschitz

    def __repr__(self) -> str:
        is_binary = self.classes and self.loss.target != "class"
        event = f", event {self.classes[1]!r}" if self.classes and is_binary else ""
        size = f"{self.data.row_count:,} rows × {self.data.column_count:,} terms"
        return f"Problem({escape_control_characters(self.loss.name)}, {size}{event})"

    # The following members are for the rest of the package.

    @property
    def model(self) -> LinearModel:
        if self.model_fn is not None:
            cause = "this operation is for linear models, and the problem has a model_fn"
            raise InputValueError(cause, argument="model_fn")
        return self._linear_model

    @property
    def parameter_tree(self) -> ParameterTree:
        """The parameters of `model_fn`."""
        assert self.model_function is not None
        return self.model_function.parameter_tree

    def create_objective(self) -> ModelObjective:
        """Trace `model_fn`. Call it, and use the result, under `enable_float64`."""
        assert self.model_function is not None
        return self.model_function.create_objective(self.loss, self.data)

    def unpack_params(self, params: Array) -> tuple[Any, ...]:
        """Invert `pack_params` for a linear model. Leading axes are kept."""
        coef, intercept, auxiliary_params = self.loss.unpack_params(params)
        return (coef, intercept, auxiliary_params) if auxiliary_params else (coef, intercept)

    def pack_params(self, point: Any, auxiliary_params: Any = None) -> FloatArray:
        """Return a Fit or a pair (coef, intercept) as one array, with the intercept first."""
        if self.model_fn is not None:
            with enable_float64():
                return self.parameter_tree.pack_params(point)  # type: ignore[return-value]
        auxiliary_params = auxiliary_params or getattr(point, "auxiliary_params", {})
        if hasattr(point, "coef"):
            point = match_fit(point, self.schema, self.classes, self.loss.coef_shape)
        elif self.loss.auxiliary_count and isinstance(point, tuple) and len(point) == 3:
            point, auxiliary_params = point[:2], point[2]
        linear = pack_params(point, self.loss.coef_shape, self.schema, self.intercept)
        return np.asarray(self.loss.pack_params(linear, auxiliary_params))

    @property
    def source(self) -> Any:
        """The argument X, as it was given."""
        return self._arguments["X"]

    def to_host(self) -> Problem:
        """Return the problem with any rows on devices copied to main memory."""
        other = self._copy_with_arguments({})
        other.data = self.data.to_host()
        return other

    def select_rows(self, row_indices: Array) -> Problem:
        """Return the problem on some of its in-memory rows, with the same terms and penalty."""
        block: Any = self.data.in_memory_block
        other = self._copy_with_arguments({})
        other.data = self.data.from_block(block.take(row_indices))
        return other

    def split(self, train: RowSubset, test: RowSubset) -> tuple[Problem, RowBlock]:
        """Return a problem fitted to the `train` rows alone, and the `test` rows it encodes."""
        inputs, test_block = self.inputs.split(train, test)
        other = self._copy_with_arguments({})
        other._set_inputs(inputs)
        parameter_indices = np.append(0, 1 + match_terms(other.schema, self.schema))
        if self.penalty.function is not None and other.terms != self.terms:
            cause = "a training split lacks a term, so penalty_fn would get other coefficients"
            raise InputValueError(cause, argument="penalty_fn")
        other._set_penalty(self._unscaled_penalty.take(parameter_indices))
        return other, test_block

    @property
    def _linear_model(self) -> LinearModel:
        return LinearModel(self.loss, self.data, self.penalty, self.intercept, self.firth)

    @property
    def _objective(self) -> LinearModelObjective:
        return self.model.create_objective()

    def _match_coding(self, coef: Any) -> Problem:
        """Return this problem with a term for every level, if `coef` is from a penalized fit."""
        shape = np.shape(coef)[-1:]
        if shape == (self.schema.width,) or not self.schema.categorical_names:
            return self
        if is_traced(self.penalty) or not self.penalty.get_unpenalized_mask().all():
            return self
        is_expanded = shape == (self.inputs.count_penalized_terms(),)
        return self.replace(l2=np.zeros(shape), l1=0.0) if is_expanded else self

    def _trace_value(self, coef: Any, intercept: Any, auxiliary_params: Any) -> Array:
        self.pack_params((np.zeros(np.shape(coef)), np.zeros(np.shape(intercept))))  # checks shapes
        block = self.model.get_dense_block("a traced value")
        identity = Preconditioner.create_identity(self.data.column_count, self.intercept)

        def evaluate_point(
            block: RowBlock, penalty: Penalty, coef: Array, intercept: Array, auxiliary: Any
        ) -> Array:
            objective = create_dense_objective(self.loss, block, penalty, identity, self.firth)
            intercept = jnp.broadcast_to(intercept.squeeze(), self.loss.coef_shape)
            linear = jnp.concat([intercept[..., None], jnp.atleast_1d(coef)], axis=-1)
            params = objective.from_original(self.loss.pack_params(linear, auxiliary))
            return objective.evaluate(params).value

        point = (p if is_traced(p) else np.asarray(p) for p in (coef, intercept))
        block = block._replace(X=DenseMatrix(block.X.to_dense()))
        return call_in_float64(evaluate_point, block, self.penalty, *point, auxiliary_params)

    def _set_inputs(self, inputs: EncodedInputs) -> None:
        self.inputs, self.data, self.schema = inputs, inputs.data, inputs.schema
        self.notes = inputs.notes
        self.target, self.classes = inputs.options.target_name, inputs.target_encoder.classes
        self.loss = inputs.options.loss.with_classes(len(self.classes or ()))
        vars(self).pop("term_scales", None)

    @cached_property
    def term_scales(self) -> Array:
        """The standard deviation of each term, by which `standardize` scales its penalty."""
        with enable_float64():
            return compute_term_scales(self.data)

    def _set_penalty(self, penalty: Penalty) -> None:
        self.penalty = self._unscaled_penalty = penalty
        l2, l1 = penalty[:2]
        l2_exponent, l1_exponent = get_scale_exponents(self.standardize)
        if l2_exponent or l1_exponent:
            scales = np.append(1, self.term_scales)
            l1 = None if l1 is None else l1 * scales**l1_exponent
            self.penalty = penalty._replace(l2=l2 * scales**l2_exponent, l1=l1)

    def _apply_arguments(self) -> None:
        arguments = self._arguments
        self.l2, self.l1 = arguments["l2"], arguments["l1"]
        self.weight_type: str | None = arguments["weight_type"]
        self.intercept = self.inputs.options.has_intercept(arguments["intercept"])
        self.firth, self.standardize = bool(arguments["firth"]), arguments["standardize"]
        self.model_fn, self.model_function = arguments["model_fn"], None
        if self.model_fn is not None:
            self.model_function = ModelFunction(arguments, self.loss)
            self._set_penalty(Penalty(np.zeros(1 + self.schema.width)))
            return
        l2, l1 = (expand_strengths(arguments[name], self.schema, name) for name in ("l2", "l1"))
        penalty = Penalty(l2, l1 if is_traced(l1) or l1.any() else None)
        if any(arguments[name] is not None for name in _CONSTRAINT_ARGUMENTS):
            penalty = add_constraints(penalty, arguments, self.schema, self.loss, self.intercept)
        self._set_penalty(penalty)
        if not (self.intercept or self.data.column_count):
            raise InputValueError(
                "X has no columns and there is no intercept, so there is nothing to fit"
            )
        if self.firth and not self.loss.supports_firth:
            raise InputValueError(
                f"firth=True is for the logistic and poisson losses, not {self.loss.name!r}"
            )
        if self.firth and (
            is_traced(self.penalty) or not self.penalty.get_unpenalized_mask().all()
        ):
            raise InputValueError(
                "firth=True is a penalty itself, and cannot be combined with l1 or l2"
            )

    def _copy_with_arguments(self, changes: dict[str, Any]) -> Problem:
        other = copy.copy(self)
        other._arguments = self._arguments | changes
        for cached in ("lipschitz", "condition_number"):
            vars(other).pop(cached, None)
        return other


def require_concrete(problem: Problem, caller: str) -> None:
    if not isinstance(problem, Problem):
        cause = f"{caller} takes a Problem, not {type(problem).__name__}: use Problem(X, y, loss)"
        raise InputTypeError(cause, argument="problem")
    if is_traced(problem.penalty, problem.data.in_memory_block):
        cause = "this problem holds traced values: inside jit, vmap or grad, use argmin"
        raise InputTypeError(cause, argument="problem")
