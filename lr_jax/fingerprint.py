"""A cache key for what a traced function computes, closed-over arrays included."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
lazy from jax.extend.core import Literal

from lr_jax.errors import InputTypeError


class _Reference:
    """Part of a jaxpr that has no stable text, such as a custom rule. Equal by identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Reference) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def fingerprint_jaxpr(jaxpr: Any, description: str) -> bytes:
    """Identify the values that `jaxpr` computes, but not its custom derivative rules."""
    return _identify_jaxpr(jaxpr, description)[0]


def fingerprint_derivatives(
    jaxpr: Any, trace_derivatives: Callable[[], Any], description: str
) -> bytes:
    """Identify the jaxpr of the derivatives, which includes what custom rules compute.

    That trace is slow, so it is repeated only for new values or new rules. A rule is a new object
    on every trace, unless it is inside a jitted function, whose rules JAX itself traces only once.
    """
    result = _get_cache_entry(_identify_jaxpr(jaxpr, description))
    if not result:
        result.append(fingerprint_jaxpr(trace_derivatives(), description))
    return result[0]


@functools.lru_cache(maxsize=64)
def _get_cache_entry(key: Hashable) -> list[bytes]:
    return []


def _identify_jaxpr(jaxpr: Any, description: str) -> tuple[bytes, tuple[_Reference, ...]]:
    digest, references = hashlib.blake2b(), []
    for item in _walk_jaxpr(jaxpr, description):
        if isinstance(item, _Reference):
            references.append(item)
        else:
            digest.update(item if isinstance(item, bytes) else repr(item).encode())
    return digest.digest(), tuple(references)


def _walk_jaxpr(jaxpr: Any, description: str) -> Iterator[object]:
    yield from map(_get_bytes, getattr(jaxpr, "consts", ()))
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars, *(v for e in jaxpr.eqns for v in e.outvars)]
    indices = {variable: index for index, variable in enumerate(variables)}
    for equation in jaxpr.eqns:
        if (name := equation.primitive.name) in ("pure_callback", "io_callback"):
            cause = f"{description} calls jax.{name}, which does not keep float64"
            raise InputTypeError(cause, remedy="Write it with jax.numpy")
        yield name
        if name.startswith("custom"):
            yield from map(_Reference, equation.params.values())
        for value in jax.tree.leaves(equation.params):
            if hasattr(getattr(value, "jaxpr", value), "eqns"):
                yield from _walk_jaxpr(value, description)
            elif callable(value) or "0x" in (text := str(value)):
                yield _Reference(value)
            else:
                yield text
    for variable in (*(v for e in jaxpr.eqns for v in e.invars), *jaxpr.outvars):
        yield _get_bytes(variable.val) if isinstance(variable, Literal) else indices[variable]


def _get_bytes(value: Any) -> bytes:
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()
