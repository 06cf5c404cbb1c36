"""The results of minimizing an `ObjectiveFunction`, and a `Problem` with a `model_fn`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import jax
import numpy as np
from numpy.typing import NDArray

from lr_jax._utils.arrays import enable_float64, use_host_backend
from lr_jax._utils.formatting import escape_control_characters, format_table
from lr_jax._utils.typing import Array, FloatArray, PyTree
from lr_jax.config import MIN_DEVICE_LOOP_ELEMENT_COUNT
from lr_jax.data.dense import DenseMatrix
from lr_jax.data.device import DeviceMatrix
from lr_jax.data.row_block import RowBlock
from lr_jax.errors import InputTypeError
from lr_jax.fit import MAX_PRINTED_TERM_COUNT, Fit
from lr_jax.history import History
from lr_jax.objectives.derivative_kernel import compile_kernel
from lr_jax.objectives.function_model import compute_predictions
from lr_jax.objectives.model_function import ModelFunction
from lr_jax.objectives.parameter_tree import ParameterTree
from lr_jax.preprocessing.prediction import iterate_batches
from lr_jax.status import Status

MAX_BLOCK_ELEMENT_COUNT = 2**22  # of the intermediate values of one block of predictions


@dataclass(frozen=True, repr=False, eq=False)
class FunctionFit:
    """The parameters at which a run ended, with the structure of `initial_params`.

    Example:
        >>> import lr_jax as lr
        >>> function = lr.ObjectiveFunction(lambda x: (x - 3) ** 2, initial_params=0.0)
        >>> fit = lr.minimize(function)
        >>> fit.converged, round(float(fit.params), 3)
        (True, 3.0)
    """

    params: PyTree
    status: Status
    message: str
    objective: float
    grad_norm: float
    n_iter: int
    passes: float  # evaluations of the gradient or the Hessian
    parameter_tree: ParameterTree
    is_unique: bool = True  # False if the Hessian is singular at a minimum
    history: History = field(default_factory=History.empty)
    optimizer_state: PyTree = None

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the parameters, in the order of `ravel_pytree`."""
        return self.parameter_tree.names

    def save(self, path: Any) -> NoReturn:
        raise InputTypeError(
            "a model file holds no code, so it cannot hold the fit of a function or a model_fn",
            remedy="Save fit.params, for example with numpy.savez",
        )

    def __repr__(self) -> str:
        values = self.parameter_tree.ravel(self.params)
        shown = zip(self.terms[:MAX_PRINTED_TERM_COUNT], values, strict=False)
        omitted_count = len(values) - MAX_PRINTED_TERM_COUNT
        status_line = f"{self.status}, objective {self.objective:.10g}. {self.message}"
        return "\n".join(
            [
                escape_control_characters(status_line),
                format_table(["", "value"], [[name, f"{value:.6g}"] for name, value in shown]),
                *[f"... and {omitted_count:,} more parameters"] * (omitted_count > 0),
            ]
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ModelFit(FunctionFit):
    """A fitted `model_fn`. It predicts as a `Fit` does, and holds none of the training data.

    Example:
        >>> import lr_jax as lr
        >>> model = {"model_fn": lambda a, x: a * x[0] ** 2, "initial_params": 1.0}
        >>> fit = lr.minimize(lr.Problem([0, 1, 2], [0, 3, 12], "quadratic", **model))
        >>> fit.predict([3]).round(3)
        array([27.])
    """

    model_function: ModelFunction
    metadata: Fit  # the schema, link and classes; its coefficients are unused

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self.metadata.classes

    @property
    def cutoff(self) -> float:
        return self.metadata.cutoff

    @property
    def n(self) -> int:
        return self.metadata.n

    @property
    def notes(self) -> tuple[str, ...]:
        return self.metadata.notes

    def decision_function(self, X: Any, **options: Any) -> FloatArray:
        """Return z = model_fn(params, x) + offset for each row. The options are `Fit`'s."""
        # A linear model with no coefficients validates the rows, and is NaN on incomplete ones.
        offsets = self.metadata.decision_function(X, **options)
        schema, shape = self.metadata.schema, offsets.shape[1:]
        batches = iterate_batches(
            schema, X, options.get("offset"), exposure=options.get("exposure"), na=self.metadata.na
        )
        with enable_float64():
            predict = self._create_predictor(shape)
            parts = [predict(schema.encode(batch, options.get("unseen"))) for batch in batches]
        return np.concatenate([np.empty((0, *shape)), *parts]) + offsets

    def predict(self, X: Any, **options: Any) -> FloatArray:
        """Return the mean response."""
        return self.metadata.apply_inverse_link(self.decision_function(X, **options))

    def classify(self, X: Any, **options: Any) -> NDArray[Any]:
        """Return the user's own labels."""
        return self.metadata.assign_labels(self.decision_function(X, **options))

    def with_cutoff(self, cutoff: Any) -> ModelFit:
        return replace(self, metadata=self.metadata.with_cutoff(cutoff))

    def _create_predictor(self, shape: tuple[int, ...]) -> Callable[[Any], Array]:
        model = self.model_function.trace(self.metadata.schema.width, shape)
        kernel = compile_kernel(compute_predictions, model.program, False)
        params = self.parameter_tree.ravel(self.params)
        max_size = MAX_BLOCK_ELEMENT_COUNT // (1 + model.program.element_count)

        def predict_matrix(matrix: Any) -> Array:
            count, parts = matrix.shape[0], [np.empty((0, *shape))]
            size = 2 ** max(min(max_size, 2 * count), 1).bit_length() // 2  # few shapes to compile
            is_small = count * model.program.element_count < MIN_DEVICE_LOOP_ELEMENT_COUNT
            predict = use_host_backend()(kernel) if is_small else kernel
            for start in range(0, count, size):
                rows: Any = slice(start, start + size)  # a slice stays on its device
                if not isinstance(matrix, DeviceMatrix):
                    rows = np.minimum(np.arange(start, start + size), count - 1)
                block = RowBlock(DenseMatrix(matrix.take(rows).to_dense()), np.zeros(0))
                parts.append(jax.device_get(predict(model, params, block)))
            return np.concatenate(parts)[:count]

        return predict_matrix
