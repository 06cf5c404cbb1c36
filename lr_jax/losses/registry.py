"""From the `loss` argument, a name or a function, to a `Loss`."""

import re
from collections.abc import Callable

from lr_jax._utils.formatting import format_list
from lr_jax._utils.typing import Array
from lr_jax.errors import InputValueError
from lr_jax.losses.base import Loss
from lr_jax.losses.binary import CloglogLoss, LogisticLoss, ProbitLoss, SquaredSigmoidLoss
from lr_jax.losses.counts import NegativeBinomialLoss, PoissonLoss
from lr_jax.losses.multiclass import SoftmaxLoss
from lr_jax.losses.ordinal import OrdinalLoss
from lr_jax.losses.piecewise_linear import HingeLoss, QuantileLoss
from lr_jax.losses.regression import HuberLoss, QuadraticLoss
from lr_jax.losses.tweedie import GammaLoss, TweedieLoss
from lr_jax.losses.user_defined import UserDefinedLoss

type LossLike = str | Loss | Callable[[Array, Array], Array]

_LOSSES = (
    *(QuadraticLoss(), LogisticLoss(), SquaredSigmoidLoss(), SoftmaxLoss(), PoissonLoss()),
    *(ProbitLoss(), CloglogLoss(), GammaLoss(), TweedieLoss(), NegativeBinomialLoss()),
    *(OrdinalLoss(), HuberLoss(), QuantileLoss(), HingeLoss()),
)
BUILT_IN: dict[str, Loss] = {loss.family: loss for loss in _LOSSES}
_LOSSES_WITH_CONSTANT = {"tweedie": TweedieLoss, "huber": HuberLoss, "quantile": QuantileLoss}
_NAME_WITH_CONSTANT = re.compile(r"(\w+)\((-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\)")


def resolve_loss(loss: LossLike) -> Loss:
    """Accept what `Loss.name` gives too, such as "quantile(0.9)"."""
    if callable(loss):
        loss = Loss(loss)
    if type(loss) is Loss:
        is_reserved = loss.name.partition("(")[0] in BUILT_IN
        return UserDefinedLoss(loss, f"{loss.name} (own)" if is_reserved else loss.name)
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in BUILT_IN:
        return BUILT_IN[loss]
    match = _NAME_WITH_CONSTANT.fullmatch(loss) if isinstance(loss, str) else None
    if match and match[1] in _LOSSES_WITH_CONSTANT:
        return _LOSSES_WITH_CONSTANT[match[1]](float(match[2]))
    names = format_list(BUILT_IN, len(BUILT_IN))
    cause = f"loss must be {names}, a Loss or a function (z, y), not {loss!r}"
    raise InputValueError(cause, argument="loss")
