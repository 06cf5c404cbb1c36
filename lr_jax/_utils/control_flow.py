"""`lax.while_loop` and `lax.cond` for three kinds of condition.

A NumPy scalar runs as plain Python, and a tracer compiles. A NumPy vector has one entry for each
member of a batch, and gives the semantics of `jax.vmap`: finished members keep their state.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lr_jax._utils.arrays import get_namespace, is_jax_array


def tree_where[T](condition: Any, if_true: T, if_false: T) -> T:
    """Select between pytrees whose leading axes are those of `condition`."""
    if isinstance(condition, bool | np.bool_):
        return if_true if condition else if_false
    xp = get_namespace(condition)
    if xp is np and condition.all():
        return if_true

    def select_leaf(first: Any, second: Any) -> Any:
        extra_axes = (1,) * (max(np.ndim(first), np.ndim(second)) - condition.ndim)
        return xp.where(condition.reshape(condition.shape + extra_axes), first, second)

    return jax.tree.map(lambda a, b: a if a is b else select_leaf(a, b), if_true, if_false)


def cond[T](condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if isinstance(condition, bool | np.bool_):
        return if_true() if condition else if_false()
    if is_jax_array(condition):
        return jax.lax.cond(condition, if_true, if_false)
    if condition.all():
        return if_true()
    return tree_where(condition, if_true(), if_false()) if condition.any() else if_false()


def while_loop[T](should_continue: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    if is_jax_array(condition := should_continue(state)):
        return jax.lax.while_loop(should_continue, body, state)
    while condition if isinstance(condition, bool | np.bool_) else condition.any():
        state = tree_where(condition, body(state), state)
        condition = should_continue(state)
    return state
