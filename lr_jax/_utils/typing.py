"""Array types. The aliases are evaluated lazily, so annotations do not import JAX."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import jax

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type Array = NDArray[Any] | jax.Array  # on the host, on a device, or traced
type Scalar = float | Array
type PyTree = Any  # nested containers of arrays
