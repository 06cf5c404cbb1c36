"""A user's function as a pytree: its jaxpr is static, and the arrays that it reads are leaves.

A function is traced anew for each fit and identified by what it computes. New data of the same
shapes therefore reuses a compiled program, and a changed global variable never meets a stale one.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy from jax.extend.core import Jaxpr, jaxprs_in_params

from lr_jax._utils.arrays import is_jax_array
from lr_jax._utils.typing import Array, PyTree
from lr_jax.errors import InputTypeError
from lr_jax.fingerprint import fingerprint_derivatives, fingerprint_jaxpr

TRACING_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass(frozen=True)
class Program:
    key: Hashable
    run: Callable[..., Array] = field(compare=False)  # of the constants and the arguments
    element_count: int = field(default=0, compare=False)  # computed by one call
    supports_forward_mode: bool = field(default=False, compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedFunction:
    program: Program = field(metadata={"static": True})
    constants: tuple[Array, ...] = ()

    @property
    def is_eager(self) -> bool:
        """Whether it calls the user's Python code each time."""
        return self.program.key is self.program.run

    def __call__(self, *arguments: Array) -> Array:
        return self.program.run(self.constants, *arguments)


def trace_function(
    function: Callable[..., Any],
    argument_shapes: tuple[tuple[int, ...], ...],
    name: str,
    output_shape: tuple[int, ...] = (),
    args: PyTree = (),
) -> TracedFunction:
    """Trace `function(*arguments, *args)`. Under `jax.disable_jit`, it is called as it is."""
    leaves, structure = jax.tree.flatten(args)
    arrays = {
        index: leaf
        for index, leaf in enumerate(leaves)
        if is_jax_array(leaf) or (isinstance(leaf, np.ndarray | float) and _is_numeric(leaf))
    }

    def call_function(values: Any, *arguments: Array) -> Array:
        replacements = dict(zip(arrays, map(_promote_to_float64, values), strict=True))
        data = jax.tree.unflatten(
            structure, [replacements.get(k, leaf) for k, leaf in enumerate(leaves)]
        )
        return _check_output(function(*arguments, *data), name, output_shape)

    values = tuple(arrays.values())
    if jax.config.jax_disable_jit:
        return TracedFunction(Program(call_function, call_function), values)
    examples = [jax.ShapeDtypeStruct(shape, np.float64) for shape in argument_shapes]
    try:
        closed = jax.make_jaxpr(call_function)(values, *examples)
    except TRACING_ERRORS as error:
        raise InputTypeError(
            f"{name} must be written with jax.numpy, using jnp.where in place of `if`: "
            f"{str(error).splitlines()[0]}",
            argument=name,
            remedy="To run Python control flow on the parameters, pass jit=False to minimize",
        ) from error
    constants = (*closed.consts, *values)
    return TracedFunction(_create_program(closed.jaxpr, len(constants), name), constants)


def convert_args(args: PyTree) -> PyTree:
    """Turn series and frames into arrays, and float arrays into float64."""

    def convert_leaf(leaf: Any) -> Any:
        if hasattr(leaf, "__array__") and not (is_jax_array(leaf) or np.isscalar(leaf)):
            leaf = np.asarray(leaf)
        is_float = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind == "f"
        return leaf.astype(np.float64, copy=False) if is_float else leaf

    return jax.tree.map(convert_leaf, args)


def _is_numeric(leaf: Any) -> bool:
    return np.asarray(leaf).dtype.kind in "biufc"


def _promote_to_float64(value: Any) -> Array:
    value = jnp.asarray(value)
    return value.astype(np.float64) if jax.dtypes.issubdtype(value.dtype, np.floating) else value


def _check_output(output: Any, name: str, shape: tuple[int, ...]) -> Array:
    is_array = isinstance(output, int | float | np.ndarray | np.generic | jax.Array)
    is_float = is_array and jax.dtypes.issubdtype(jnp.result_type(output), np.floating)
    if is_float and np.size(output) == math.prod(shape):
        return jnp.asarray(output, np.float64).reshape(shape)
    actual = f"{jnp.result_type(output)} of shape {np.shape(output)}" if is_array else None
    expected = f"a float array of shape {shape}" if shape else "a real scalar"
    raise InputTypeError(
        f"{name} must return {expected}, not {actual or type(output).__name__}", argument=name
    )


def _create_program(traced: Any, constant_count: int, name: str) -> Program:
    inputs = [*traced.constvars, *traced.invars]
    jaxpr = Jaxpr((), inputs, traced.outvars, traced.eqns, traced.effects, traced.debug_info)
    types = tuple((variable.aval.shape, variable.aval.dtype) for variable in inputs)

    def run_jaxpr(constants: Any, *arguments: Array) -> Array:
        values = [
            value if getattr(value, "dtype", None) == dtype else jnp.asarray(value, dtype)
            for value, (_, dtype) in zip((*constants, *arguments), types, strict=True)
        ]
        return jax.core.eval_jaxpr(jaxpr, (), *values)[0]

    equations = list(_iterate_equations(jaxpr))
    rules = {e.primitive.name for e, _ in equations if e.primitive.name.startswith("custom_")}

    def trace_gradient() -> Any:
        """Only the gradient's jaxpr shows what a custom derivative rule computes."""
        examples = [jax.ShapeDtypeStruct(*pair) for pair in types]
        gradient = jax.value_and_grad(lambda *args: run_jaxpr(*args).sum(), argnums=1)
        return jax.make_jaxpr(gradient)(examples[:constant_count], *examples[constant_count:])

    try:
        if rules:
            key: Hashable = fingerprint_derivatives(jaxpr, trace_gradient, name), types
        else:
            key = fingerprint_jaxpr(jaxpr, name), types
    except jax.errors.TracerArrayConversionError:  # a nested function reads a traced value
        key = object()
    sizes = (
        count * math.prod(getattr(variable.aval, "shape", ()))
        for equation, count in equations
        for variable in (*equation.invars, *equation.outvars)
    )
    return Program(key, run_jaxpr, sum(sizes), not any("vjp" in rule for rule in rules))


def _iterate_equations(jaxpr: Any, call_count: int = 1) -> Iterator[tuple[Any, int]]:
    for equation in jaxpr.eqns:
        yield equation, call_count
        for inner in jaxprs_in_params(equation.params):
            yield from _iterate_equations(inner, call_count * equation.params.get("length", 1))
