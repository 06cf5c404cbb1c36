"""Any optax gradient transformation as an `Optimizer`."""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lr_jax._utils.arrays import is_traced, to_numpy, use_host_backend
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import Array, PyTree
from lr_jax.config import MAX_PROGRAM_COUNT
from lr_jax.errors import InputValueError
from lr_jax.fingerprint import fingerprint_jaxpr
from lr_jax.objectives.base import Iterate, Objective
from lr_jax.optimizers.base import Optimizer

# These would fail obscurely or compute something else. They are recognized by their states.
_REFUSALS = {
    "DifferentiallyPrivateAggregateState": "dpsgd (differentially_private_aggregate) needs one "
    "gradient for each row, and minimize supplies their mean",
    "LookaheadState": "lookahead needs a fast and a slow copy of the parameters "
    "(LookaheadParams), and minimize keeps one",
}
_RARE_ARGUMENTS = {"SAMState": "grad_fn", "SophiaState": "obj_fn", "HutchinsonState": "obj_fn"}


class Transformation(NamedTuple):
    init: Callable[..., Any]
    update: Callable[..., Any]


class Inspection(NamedTuple):
    """What tracing a few updates shows."""

    state_types: PyTree  # the shapes and dtypes at which the state settles; None if it never does
    calls_objective: bool  # as a line search does, which works only inside a compiled loop
    state_names: tuple[str, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OptaxAdapter(Optimizer):
    """optax sees `objective.unravel(params)`, as it would in a plain `jax.grad` loop."""

    transformation: Transformation = field(metadata={"static": True})

    @staticmethod
    def from_transformation(transformation: Any) -> OptaxAdapter:
        return OptaxAdapter(Transformation(transformation.init, transformation.update))

    def init(self, objective: Objective, iterate: Iterate) -> PyTree:
        tree = objective.unravel(iterate.params)
        state = to_numpy(_compile_init(self.transformation.init)(tree))
        types = self.inspect(tree).state_types
        # A compiled loop needs fixed types, so a state starts with those that it will be given.
        return state if types is None else jax.tree.map(_convert_leaf, state, types)

    def step(self, objective: Objective, iterate: Iterate, state: PyTree) -> tuple[Iterate, PyTree]:
        def compute_value(tree: PyTree) -> Array:
            return objective.evaluate(objective.ravel(tree)).value

        # A schedule-free method reports an average, and takes its gradient at another point.
        if (averaging := _find_averaging(state)) is not None:
            weight, anchor = averaging.b1, objective.ravel(averaging.z)
            params = weight * iterate.params + (1 - weight) * anchor
            iterate = objective.evaluate(params, iterate.passes)
        trees = objective.unravel(iterate.params), objective.unravel(iterate.gradient)
        arguments = self.transformation, *trees, iterate.value, state
        if is_traced(iterate):
            updates, state = _apply_update(*arguments, compute_value)
        elif jax.config.jax_disable_jit or self.inspect(trees[0]).calls_objective:
            updates, state = to_numpy(
                jax.tree.map(jnp.asarray, _apply_update(*arguments, compute_value))
            )
        else:
            updates, state = to_numpy(_compile_update(self.transformation)(*arguments[1:]))
        params = iterate.params + objective.ravel(updates)
        if (averaging := _find_averaging(state)) is not None:
            params = (params - (1 - averaging.b1) * objective.ravel(averaging.z)) / averaging.b1
        return objective.evaluate(params, iterate.passes + _count_line_search_steps(state)), state

    def inspect(self, tree: PyTree) -> Inspection:
        """Raise an error that names the transformation, if it cannot update such parameters."""
        leaves, structure = jax.tree.flatten(tree)
        return _inspect_transformation(self.transformation, structure, tuple(map(np.shape, leaves)))

    def compute_fingerprint(self, tree: PyTree) -> str:
        """Return a digest of what it computes, which is equal in every process."""

        def update_once(tree: PyTree) -> PyTree:
            state = self.transformation.init(tree)
            return _apply_update(
                self.transformation, tree, tree, jnp.float64(0), state, _sum_squares
            )

        self.inspect(tree)
        return fingerprint_jaxpr(jax.make_jaxpr(update_once)(tree), "optimizer").hex()

    def get_name(self, tree: PyTree) -> str:
        names = [name.removesuffix("State") for name in self.inspect(tree).state_names]
        return f"the optax optimizer ({', '.join(n for n in names if n != 'Empty') or 'sgd'})"


def _apply_update(
    transformation: Transformation,
    params: PyTree,
    gradient: PyTree,
    value: Array,
    state: PyTree,
    value_fn: Any = None,
) -> tuple[PyTree, PyTree]:
    accepted = inspect.signature(transformation.update).parameters
    names = set(list(accepted)[3:])
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
        # A line search rejects arguments that it does not know, so the rarer go only where needed.
        states = {type(node).__name__ for node in _iterate_named_tuples(state)}
        names |= {"value", "grad", "value_fn", *(_RARE_ARGUMENTS.get(name, "") for name in states)}
    extras = {"value": value, "grad": gradient, "value_fn": value_fn, "obj_fn": value_fn}
    extras["grad_fn"] = lambda tree, _: jax.grad(value_fn)(tree)
    extras = {name: extra for name, extra in extras.items() if name in names}
    updates, state = transformation.update(gradient, state, params, **extras)
    # Some give a scalar's update the shape (1,).
    return jax.tree.map(lambda u, p: jnp.reshape(u, np.shape(p)), updates, params), state


@functools.lru_cache(maxsize=MAX_PROGRAM_COUNT)
def _inspect_transformation(
    transformation: Transformation, structure: Any, shapes: Any
) -> Inspection:
    tree = structure.unflatten([jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes])
    calls: list[None] = []

    def record_call(tree: PyTree) -> Array:
        calls.append(None)
        return _sum_squares(tree)

    def update_state(tree: PyTree, state: PyTree) -> PyTree:
        return _apply_update(transformation, tree, tree, jnp.float64(0), state, record_call)[1]

    def trace_types(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        try:
            with jax.disable_jit(False):
                types = jax.eval_shape(lambda *args: function(*args), *args)
        except Exception as error:
            raise InputValueError(
                f"the optimizer {_name_failing_code(error)} cannot update parameters of the "
                f"shapes {format_list(map(str, shapes))}: {type(error).__name__}: {error}",
                argument="optimizer",
            ) from error
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), types)

    state = initial = trace_types(transformation.init, tree)
    names = tuple(dict.fromkeys(type(node).__name__ for node in _iterate_named_tuples(state)))
    for name in _REFUSALS.keys() & names:
        raise InputValueError(f"optax's {_REFUSALS[name]}", argument="optimizer")
    for _ in range(4):
        previous, state = state, trace_types(update_state, tree, state)
        if len({jax.tree.structure(state), jax.tree.structure(initial)}) > 1:
            break
        if state == previous and _can_broadcast(initial, state):
            return Inspection(state, bool(calls), names)
    return Inspection(None, bool(calls), names)


def _can_broadcast(initial: PyTree, final: PyTree) -> bool:
    pairs = zip(jax.tree.leaves(initial), jax.tree.leaves(final), strict=True)
    return all(first.shape in ((), last.shape) for first, last in pairs)


def _convert_leaf(leaf: Any, expected: jax.ShapeDtypeStruct) -> Any:
    is_equal = (leaf.shape, leaf.dtype) == (expected.shape, expected.dtype)
    return leaf if is_equal else np.full(expected.shape, leaf, expected.dtype)


def _name_failing_code(error: Exception) -> str:
    """Return the name of the innermost transformation in the traceback."""
    names = [
        frame.f_code.co_qualname.split(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name.removesuffix("_fn") in ("init", "update")
    ]
    return names[-1] if names else "transformation"


def _sum_squares(tree: PyTree) -> Any:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree))


@functools.lru_cache(maxsize=MAX_PROGRAM_COUNT)
def _compile_init(function: Callable[..., Any]) -> Callable[..., Any]:
    """It is called once in a fit, so LLVM's optimizations would cost more than they save."""
    options = {"xla_backend_optimization_level": 0}
    return use_host_backend()(jax.jit(lambda tree: function(tree), compiler_options=options))


@functools.lru_cache(maxsize=MAX_PROGRAM_COUNT)
def _compile_update(transformation: Transformation) -> Callable[..., Any]:
    return use_host_backend()(jax.jit(functools.partial(_apply_update, transformation)))


def _iterate_named_tuples(state: PyTree) -> Iterator[Any]:
    if hasattr(state, "_fields"):
        yield state
    if isinstance(state, tuple | list | dict):
        for child in state.values() if isinstance(state, dict) else state:
            yield from _iterate_named_tuples(child)


def _find_averaging(state: PyTree) -> Any:
    nodes = (n for n in _iterate_named_tuples(state) if type(n).__name__ == "ScheduleFreeState")
    return next(nodes, None)


def _count_line_search_steps(state: PyTree) -> Any:
    return sum(getattr(node, "num_linesearch_steps", 0) for node in _iterate_named_tuples(state))
