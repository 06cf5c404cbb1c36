"""The mean loss on held-out rows, at the parameters of a run in progress."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lr_jax._utils.typing import Array
from lr_jax.data.partitioned import PartitionedData
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.objective_function import ObjectiveFunction
from lr_jax.objectives.penalties import Penalty, SeparablePenalty
from lr_jax.preprocessing.prediction import iterate_batches
from lr_jax.problem import Problem


def create_validator(problem: Any, validation: Any) -> Callable[[Array], float]:
    """Return a function of `problem`'s packed parameters. It leaves out every penalty."""
    if type(validation) is not type(problem):
        cause = f"validation_problem must be a {type(problem).__name__}, not {validation!r}"
        raise InputTypeError(cause, argument="validation_problem")
    objective: Any
    if isinstance(problem, ObjectiveFunction):
        validation.parameter_tree.pack_params(problem.initial_params, "validation_problem")
        objective = validation.create_objective()
        return lambda params: float(objective.evaluate(params).value)
    data = _encode_rows(problem, validation)
    if problem.model_function is not None:
        objective = problem.model_function.create_objective(validation.loss, data)
        objective = replace(objective, function=None, ridge=None, penalty=SeparablePenalty())
        return lambda params: float(objective.evaluate(params).value)
    penalty = Penalty(np.zeros(1 + data.column_count))
    model = problem.model._replace(loss=validation.loss, data=data, penalty=penalty, firth=False)
    objective = model.create_objective()
    return lambda params: float(objective.evaluate(objective.from_original(params)).value)


def _encode_rows(problem: Problem, validation: Problem) -> PartitionedData:
    """Return the validation rows with the training problem's terms, levels, knots and means."""
    is_labeled = validation.inputs.target_encoder.is_indexed
    has_other_classes = is_labeled and validation.classes != problem.classes
    if has_other_classes or validation.loss.predictor_shape != problem.loss.predictor_shape:
        raise InputValueError(
            f"validation_problem must have the same classes and outputs as the problem: its "
            f"classes are {validation.classes}, not {problem.classes}",
            argument="validation_problem",
        )
    if validation.schema == problem.schema:
        return validation.data
    block, inputs = validation.data.resident_block, validation.inputs
    if block is None or inputs.source_row_count != block.row_count:
        raise InputValueError(
            "validation_problem has other terms than the problem, so its rows must be in memory "
            "and complete, to be encoded again",
            argument="validation_problem",
        )
    (batch,) = iterate_batches(problem.schema, validation.source, 0.0, exposure=1.0)
    return PartitionedData.from_block(block._replace(X=problem.schema.encode(batch, "baseline")))
