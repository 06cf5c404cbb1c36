"""The exceptions and the warning that lr_jax raises."""

from string.templatelib import Template

from lr_jax._utils.messages import Message, RowIndex


class InputError(Exception):
    """Bad input. Every instance is also a `ValueError` or a `TypeError`.

    Attributes:
        cause: What is wrong.
        argument: The name of the argument at fault, if there is one.
        column: The name of the column at fault, if there is one.
        row: The zero-based index of the first row at fault, if there is one.
        remedy: What to do about it, or an empty string.

    Example:
        >>> import lr_jax as lr
        >>> try:
        ...     lr.Problem([0, 1], [0, 1], weights=[1, -1])
        ... except lr.InputError as error:
        ...     print(error.argument, error.row)
        weights 1
    """

    def __init__(
        self,
        cause: str | Template,
        *,
        argument: str | None = None,
        column: str | None = None,
        row: int | None = None,
        remedy: str | Template = "",
    ) -> None:
        self.cause, self.remedy = Message(cause), Message(remedy)
        self.argument, self.column = argument, column
        rows = (part.value for part in self.cause.parts if isinstance(part, RowIndex))
        self.row = next(rows, None) if row is None else row
        self.message = Message(self.cause, ". " if self.remedy else "", self.remedy)
        super().__init__(str(self.message))


class InputValueError(InputError, ValueError):
    """An argument has an invalid value."""


class InputTypeError(InputError, TypeError):
    """An argument has an invalid type."""


class PeerError(RuntimeError):
    """Another process of a distributed fit failed or disconnected.

    Example:
        >>> import lr_jax as lr
        >>> def fit_shard(X, y):
        ...     try:
        ...         return lr.minimize(lr.Problem(X, y, distributed=True))
        ...     except lr.PeerError as error:
        ...         raise SystemExit(f"another process failed: {error}") from None
    """


class FitWarning(UserWarning):
    """A fit did not reach a unique optimum. The message gives the cause and the remedy.

    Example:
        >>> import warnings
        >>> import lr_jax as lr
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     fit = lr.minimize(lr.Problem([0, 1, 2, 3], [0, 0, 1, 1]))  # separated
        >>> caught[0].category is lr.FitWarning
        True
    """
