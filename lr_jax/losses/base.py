"""The `Loss` interface."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

import jax
import numpy as np

from lr_jax._utils.arrays import enable_float64, get_namespace, is_traced, use_host_backend
from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import Array, FloatArray
from lr_jax.errors import InputTypeError, InputValueError
from lr_jax.losses.links import apply_inverse_link


@jax.tree_util.register_static
class Loss:
    """The loss of one row, as a function of its linear predictor z and its target y.

    Args:
        loss_fn: `(z, y, *auxiliary) -> scalar` for one row, written with `jax.numpy`.
        inverse_link: `z -> prediction` for one row, which `Fit.predict` applies. It may take
            auxiliary parameters too, by name.
        auxiliary_params: The initial value, a number or an array, of each further parameter of
            `loss_fn`, by name. They are fitted with the coefficients, and never penalized.
        is_negative_log_likelihood: Whether `infer` may report likelihood-based statistics.
        n_outputs: The length of z, if it is a vector. Each output has its own coefficients.
        name: For reports and model files; by default the name of `loss_fn`.

    A built-in loss is a subclass that sets `loss_fn` and overrides the facts that hold for it.
    Every default is safe for any loss.

    To the solver, an auxiliary parameter is one more output of z that has only an intercept: its
    change from the initial value. `compute_value` takes that extended z.

    Example:
        >>> import jax.numpy as jnp
        >>> import lr_jax as lr
        >>> loss = lr.Loss(lambda z, y: jnp.exp(z) - y * z, inverse_link=jnp.exp)
        >>> lr.minimize(lr.Problem([0, 0, 1, 1], [1, 3, 5, 7], loss)).predict([0, 1]).round(3)
        array([2., 6.])
    """

    name: str
    loss_fn: Callable[..., Array]
    inverse_link: Callable[..., Array] | None = None  # the user's; a built-in loss has `link`
    link: str | None = None  # the key in INVERSE_LINKS of the mean of y at z
    auxiliary_params: Mapping[str, FloatArray] = {}  # initial values
    coef_shape: tuple[int, ...] = ()  # of the outputs that have coefficients
    auxiliary_count = 0  # of scalars
    target: Literal["real", "binary", "class", "count", "positive"] = "real"  # the domain of y
    accepts_proportions = True  # whether a binary y may lie between 0 and 1
    has_vector_target = False
    reports_intercept = True
    max_curvature: float | None = None  # a bound on |∂²loss/∂z²|
    max_curvature_decay: float | None = None  # a bound on |∂³loss/∂z³| / (∂²loss/∂z²)
    is_convex = False
    is_piecewise_linear = False
    has_asymptote = True  # whether a row's loss may approach its infimum as z diverges
    is_shift_invariant = False  # whether adding a constant to a vector z changes nothing
    supports_firth = False
    has_short_kernel = True  # a second compiled kernel, which is faster on few rows

    # If `is_likelihood`, then loss = likelihood_scale · dispersion · (−log-likelihood) + constant.
    is_likelihood = False
    likelihood_scale = 1.0
    has_dispersion = False  # whether the dispersion is estimated from the residuals, or is 1
    likelihood_dispersion: Literal["deviance", "pearson"] = "deviance"  # for the log-likelihood
    is_exponential_family = False  # whether the gradient is linear in y, and 0 at y = mean
    has_canonical_link = False  # whether the Hessian is independent of y

    def __init__(
        self,
        loss_fn: Callable[..., Array] | None = None,
        *,
        inverse_link: Callable[..., Array] | None = None,
        auxiliary_params: Mapping[str, Any] | None = None,
        is_negative_log_likelihood: bool = False,
        n_outputs: int = 1,
        name: str | None = None,
    ) -> None:
        if auxiliary_params is not None:
            self.auxiliary_params = _validate_auxiliary_params(auxiliary_params)
            self.auxiliary_count = sum(value.size for value in self.auxiliary_params.values())
        if loss_fn is None and type(self) is not Loss:
            return
        if not callable(loss_fn):
            cause = f"loss_fn must be a function (z, y), not {loss_fn!r}"
            raise InputTypeError(cause, argument="loss_fn")
        if not (inverse_link is None or callable(inverse_link)):
            cause = f"inverse_link must be a function of z, not {inverse_link!r}"
            raise InputTypeError(cause, argument="inverse_link")
        if not (isinstance(n_outputs, int | np.integer) and n_outputs >= 1):
            cause = f"n_outputs must be an integer of at least 1, not {n_outputs!r}"
            raise InputValueError(cause, argument="n_outputs")
        self.loss_fn, self.inverse_link = loss_fn, inverse_link
        self.name = name or str(getattr(loss_fn, "__name__", type(loss_fn).__name__))
        self.coef_shape = (int(n_outputs),) if n_outputs > 1 else ()
        self.is_likelihood = bool(is_negative_log_likelihood)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def compute_value(self, z: Array, y: Array) -> Array:
        """Return one row's loss. `z` has the shape `predictor_shape`."""
        if not self.auxiliary_count:
            return self.loss_fn(z, y, *self.constants)
        linear, changes = z[: self.linear_count], z[self.linear_count :]
        auxiliary = self._unflatten_auxiliary(changes)
        return call_with_auxiliary(self.loss_fn, (linear.reshape(self.coef_shape), y), auxiliary)

    def compute_mean(self, z: Array, auxiliary_params: Mapping[str, Any] | None = None) -> Array:
        """Return the prediction at each row's linear predictor, with the row axis first."""
        if self.inverse_link is None:
            return apply_inverse_link(str(self.link), z, auxiliary_params or {})
        return map_inverse_link(self.inverse_link, z, auxiliary_params or {})

    def compute_unit_deviance(self, z: FloatArray, y: FloatArray, *auxiliary: Any) -> FloatArray:
        """Return each row's deviance, if `is_exponential_family`."""
        raise NotImplementedError

    def compute_log_density(self, z: FloatArray, y: FloatArray, dispersion: Any) -> FloatArray:
        """Return each row's log-likelihood, if `has_dispersion`."""
        raise NotImplementedError

    def compute_log_normalizer(self, y: FloatArray, weights: FloatArray) -> float:
        """Return the part of the log-likelihood that the loss omits, since it depends on y only."""
        return 0.0

    def describe_divergence(self, direction: FloatArray) -> str:
        """Explain that the objective keeps falling as the auxiliary outputs follow `direction`."""
        changes = self._unflatten_auxiliary(abs(direction) > abs(direction).max() / 4)
        names = [n for n, value in changes.items() if (value != self.auxiliary_params[n]).any()]
        return (
            f"the objective keeps falling as the auxiliary parameter {format_list(names)} goes to "
            "infinity, so no finite optimum exists. Fix its value in the loss."
        )

    def with_classes(self, class_count: int) -> Loss:
        return self

    def unpack_params(self, params: Array) -> tuple[Array, Array, dict[str, Array]]:
        """Return the coefficients, intercept and auxiliary parameters that `params` stand for.

        `params` has the shape (*batch, *predictor_shape, 1 + columns), and may be traced.
        """
        if not self.auxiliary_count:
            return params[..., 1:], params[..., 0][()], {}
        linear = params[..., : self.linear_count, :] if self.coef_shape else params[..., 0, :]
        auxiliary = self._unflatten_auxiliary(params[..., self.linear_count :, 0])
        return linear[..., 1:], linear[..., 0][()], auxiliary

    def pack_params(self, linear: Array, auxiliary_params: Mapping[str, Any]) -> Array:
        """Invert `unpack_params`, from (intercept, *coef). Missing names get initial values."""
        if not self.auxiliary_count:
            return linear
        xp, changes = get_namespace(linear, *auxiliary_params.values()), []
        for name, initial in self.auxiliary_params.items():
            value = xp.asarray(auxiliary_params.get(name, initial), float)
            if value.shape != initial.shape:
                cause = f"{name} must have the shape {initial.shape}, not {value.shape}"
                raise InputValueError(cause, argument="auxiliary_params")
            changes.append((value - initial).ravel())
        rows = xp.where(np.arange(linear.shape[-1]), 0, xp.concat(changes)[:, None])
        return xp.vstack([linear, rows])

    def compute_predictor(self, params: Array, X: Any, offset: Array | None = None) -> Array:
        """Return the extended z, with the row axis last, from original parameters and rows."""
        flat = params.reshape(-1, params.shape[-1])
        z = (X.matvec(flat[:, 1:]) + flat[:, :1]).reshape(*params.shape[:-1], X.shape[0])
        if offset is None:
            return z
        is_linear = np.arange(self.output_count)[:, None] < self.linear_count
        return z + (offset * is_linear if self.auxiliary_count else offset)

    def _unflatten_auxiliary(self, changes: Array) -> dict[str, Array]:
        values, start = dict[str, Array](), 0
        for name, initial in self.auxiliary_params.items():
            change = changes[..., start : (start := start + initial.size)]
            values[name] = initial + change.reshape((*change.shape[:-1], *initial.shape))
        return values

    @property
    def constants(self) -> tuple[float, ...]:
        """The fixed arguments that `loss_fn` takes after z and y."""
        return ()

    @property
    def family(self) -> str:
        """The name without the constants."""
        return self.name.partition("(")[0] if self.constants else self.name

    @property
    def linear_count(self) -> int:
        return math.prod(self.coef_shape)

    @property
    def output_count(self) -> int:
        return self.linear_count + self.auxiliary_count

    @property
    def predictor_shape(self) -> tuple[int, ...]:
        """The shape of one row's extended z."""
        return (self.output_count,) if self.auxiliary_count else self.coef_shape

    @property
    def has_mean(self) -> bool:
        return self.link is not None or self.inverse_link is not None

    @property
    def has_linear_regions(self) -> bool:
        """Whether it is minimal at z = y, but may have zero curvature elsewhere, as Huber's has."""
        return self.link == "identity" and self.max_curvature is None and not self.predictor_shape

    def compute_damping(self, z: Array, y: Array, gradient: Array, weights: Array | None) -> Array:
        """Return a weighted curvature for those regions: IRLS's, of a parabola with vertex y."""
        return get_namespace(z, gradient).where(z == y, 0, abs(gradient / (z - y)))

    @property
    def can_start_at_zero(self) -> bool:
        """Whether z = 0 is known to be a good start, so that no other is sought."""
        return self.is_convex and self.is_likelihood

    @property
    def cache_key(self) -> Hashable:
        """Equal for losses that compute the same values, which then share compiled programs."""
        items = [item for item in vars(self).items() if item[0] != "auxiliary_params"]
        initial_values = [value.tobytes() for value in self.auxiliary_params.values()]
        return type(self), *items, *initial_values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loss) and self.cache_key == other.cache_key

    def __hash__(self) -> int:
        return hash(self.cache_key)

    def __repr__(self) -> str:
        return f"Loss({self.name})"


def call_with_auxiliary(
    function: Callable[..., Array], args: tuple[Array, ...], auxiliary: Mapping[str, Array]
) -> Array:
    """Pass the auxiliary parameters by name if the function has those names, or else in order."""
    if _can_bind(function, *args, **auxiliary):
        return function(*args, **auxiliary)
    return function(*args, *auxiliary.values())


def map_inverse_link(
    inverse_link: Callable[..., Array], z: Array, auxiliary_params: Mapping[str, Any]
) -> Any:
    """Apply a user's inverse link to every row, with the auxiliary parameters that it names."""
    auxiliary = {n: v for n, v in auxiliary_params.items() if _has_parameter(inverse_link, n)}
    with enable_float64(), use_host_backend():
        means = jax.vmap(lambda row: inverse_link(row, **auxiliary))(z)
    return means if is_traced(means) else np.asarray(means)


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def _can_bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError, ValueError:
        return False
    return True


def _validate_auxiliary_params(values: Mapping[str, Any]) -> dict[str, FloatArray]:
    try:
        arrays = {name: np.array(value, np.float64) for name, value in values.items()}
    except AttributeError, TypeError, ValueError:
        cause = f"auxiliary_params must be a dict from name to initial value, not {values!r}"
        raise InputTypeError(cause, argument="auxiliary_params") from None
    for name, array in arrays.items():
        if not (isinstance(name, str) and array.size and np.isfinite(array).all()):
            cause = f"auxiliary_params must map names to finite values, not {name!r} to {array}"
            raise InputValueError(cause, argument="auxiliary_params")
    return arrays


def validate_constant(
    name: str, value: Any, is_valid: Callable[[float], bool], domain: str
) -> float:
    if not (isinstance(value, int | float | np.number) and is_valid(float(value))):
        raise InputValueError(f"{name} must be {domain}, not {value!r}", argument=name)
    return float(value)
