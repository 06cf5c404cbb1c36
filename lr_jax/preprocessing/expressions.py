"""The tokens of a formula, and the arithmetic inside its calls.

An expression is parsed into a tree and interpreted with a fixed table of NumPy functions. No text
is ever passed to Python's `eval`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lr_jax._utils.formatting import escape_control_characters
from lr_jax._utils.messages import RowIndex
from lr_jax._utils.typing import FloatArray
from lr_jax.errors import InputValueError

MAX_FORMULA_LENGTH = 100_000  # characters
MAX_DEPTH = 100  # of nested parentheses, calls and operators

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
}
# The precedence and the function of each binary operator. The tokenizer turns ^ into **.
OPERATORS: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "<": (1, np.less),
    "<=": (1, np.less_equal),
    ">": (1, np.greater),
    ">=": (1, np.greater_equal),
    "==": (1, np.equal),
    "!=": (1, np.not_equal),
    "+": (2, np.add),
    "-": (2, np.subtract),
    "*": (3, np.multiply),
    "/": (3, np.divide),
    "**": (5, np.power),
}
UNARY_PRECEDENCE = 4  # −x**2 is −(x**2)

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d][\w.]*)
    | (?P<quoted>`[^`]*`|'[^']*'|"[^"]*")
    | (?P<symbol>\*\*|[<>=!]=|[-+*/^:~.,=<>()\[\]])
    | (?P<invalid>\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str  # a group name of _TOKEN, or "end"
    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class Expression:
    """A node of the syntax tree. Equality ignores spacing and position."""

    kind: str  # "column", "number", "operator", "call", "keyword" or "list"
    value: Any  # the column's name, the number, the operator, or the function's or keyword's name
    arguments: tuple[Expression, ...] = ()
    text: str = field(default="", compare=False)
    start: int = field(default=0, compare=False)
    depth: int = field(default=0, compare=False)

    @staticmethod
    def from_column(name: str, start: int = 0) -> Expression:
        return Expression("column", name, text=name, start=start)

    def iterate_nodes(self) -> Iterator[Expression]:
        yield self
        for argument in self.arguments:
            yield from argument.iterate_nodes()

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(node.value for node in self.iterate_nodes() if node.kind == "column")
        )

    def evaluate(
        self, get_column: Callable[[str], FloatArray], locate_row: Callable[[int], int]
    ) -> FloatArray:
        """Return one value for each row: finite, unless an input is missing or infinite."""
        if self.kind == "column":
            return get_column(self.value)
        inputs = {name: get_column(name) for name in self.column_names}
        with np.errstate(all="ignore"):
            values = self._compute_values(inputs)
        is_known = np.logical_and.reduce([np.isfinite(column) for column in inputs.values()])
        if (is_invalid := is_known & ~np.isfinite(values)).any():
            index = int(is_invalid.argmax())
            cause = ", ".join(f"{name!r} is {column[index]:g}" for name, column in inputs.items())
            raise InputValueError(
                t"{self.text} is {values[index]:g} at row {RowIndex(locate_row(index))}, "
                t"where {cause}",
                argument="formula",
                column=self.column_names[0],
            )
        # Missing and infinite inputs propagate, for the checks that report them.
        return np.where(is_known, values, sum(map(abs, inputs.values())))

    def _compute_values(self, inputs: dict[str, FloatArray]) -> Any:
        if self.kind in ("column", "number"):
            return inputs[self.value] if self.kind == "column" else np.float64(self.value)
        function = FUNCTIONS[self.value] if self.kind == "call" else OPERATORS[self.value][1]
        arguments = [argument._compute_values(inputs) for argument in self.arguments]
        return np.asarray(function(*arguments), np.float64)


class ExpressionParser:
    """A cursor over the tokens of `source`, with a precedence-climbing parser of expressions."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_FORMULA_LENGTH:
            raise InputValueError(
                f"the formula has {len(source):,} characters; the limit is {MAX_FORMULA_LENGTH:,}",
                argument="formula",
            )
        self.source, self._index, self._depth = source, 0, 0
        self._tokens = [
            Token(str(match.lastgroup), "**" if match[0] == "^" else match[0], *match.span())
            for match in _TOKEN.finditer(source)
        ]
        self._tokens.append(Token("end", "", len(source), len(source)))

    @property
    def token(self) -> Token:
        return self._tokens[self._index]

    def consume_token(self) -> Token:
        self._index += 1
        return self._tokens[self._index - 1]

    def accept_symbol(self, symbol: str) -> bool:
        """Advance if the current token is `symbol`. The end of the source is ""."""
        is_match = self.token.text == symbol
        self._index += is_match and symbol != ""
        return is_match

    def expect_symbol(self, symbol: str) -> None:
        if not self.accept_symbol(symbol):
            raise self.create_token_error(repr(symbol) if symbol else "an operator")

    def create_error(self, cause: str, start: int, column: str | None = None) -> InputValueError:
        """Return an error that quotes the source from index `start`."""
        excerpt = escape_control_characters(self.source[start : start + 40])
        location = f"at character {start + 1}, `{excerpt}`" if excerpt else "at its end"
        return InputValueError(
            f"the formula is invalid {location}: {cause}", argument="formula", column=column
        )

    def create_token_error(self, expected: str) -> InputValueError:
        hint = ". Put backticks around a name with spaces or punctuation"
        is_name_part = self.token.kind in ("name", "number", "invalid")
        return self.create_error(f"expected {expected}{hint * is_name_part}", self.token.start)

    @contextmanager
    def limit_depth(self) -> Iterator[None]:
        self._depth += 1
        self._check_depth(self._depth)
        yield
        self._depth -= 1

    def parse_expression(self, min_precedence: int = 1) -> Expression:
        start = self.token.start
        with self.limit_depth():
            if self.token.text in ("-", "+"):
                sign = Expression("number", -1.0 if self.consume_token().text == "-" else 1.0)
                operand = self.parse_expression(UNARY_PRECEDENCE)
                if operand.kind == "number":
                    left = self._create_node(start, "number", sign.value * operand.value)
                else:
                    left = self._create_node(start, "operator", "*", sign, operand)
            else:
                left = self.parse_operand()
            while (precedence := OPERATORS.get(self.token.text, (0,))[0]) >= min_precedence:
                operator = self.consume_token().text
                right = self.parse_expression(precedence + (operator != "**"))
                left = self._create_node(start, "operator", operator, left, right)
                if precedence == 1 == OPERATORS.get(self.token.text, (0,))[0]:
                    raise self.create_error("write a < x < b as (a < x) * (x < b)", start)
        return left

    def parse_operand(self) -> Expression:
        """Parse a number, a column, a call, a list, or an expression in parentheses."""
        kind, text, start, _ = self.token
        if self.accept_symbol("("):
            inner = self.parse_expression()
            self.expect_symbol(")")
            return inner
        if self.accept_symbol("["):
            return self._create_node(start, "list", None, *self._parse_arguments("]"))
        if kind not in ("number", "name", "quoted"):
            raise self.create_token_error("a column, a number or a function")
        self.consume_token()
        if kind == "number":
            return self._create_node(start, "number", float(text))
        if kind == "quoted" or not self.accept_symbol("("):
            return Expression.from_column(text[1:-1] if kind == "quoted" else text, start)
        arguments = self._parse_arguments(")")
        if text == "Q" and [argument.kind for argument in arguments] == ["column"]:
            return arguments[0]
        return self._create_node(start, "call", text.removeprefix("np."), *arguments)

    def check_arithmetic(self, expression: Expression) -> None:
        """Reject an expression that `evaluate` cannot compute."""
        for node in expression.iterate_nodes():
            if node.kind == "call" and node.value not in FUNCTIONS:
                hint = "Pass offset= or exposure= instead. " * (node.value == "offset")
                raise self.create_error(
                    f"{node.value!r} is not a function that can be used here. {hint}The functions "
                    f"are {', '.join(FUNCTIONS)} and, as a whole term, C, poly and bs",
                    node.start,
                )
            if node.kind == "call" and len(node.arguments) != 1:
                raise self.create_error(f"{node.value} takes one argument", node.start)
            if node.kind in ("keyword", "list"):
                raise self.create_error("expected a column or a number", node.start)
        if not expression.column_names:
            raise self.create_error("the expression uses no column", expression.start)

    def _parse_arguments(self, closing: str) -> list[Expression]:
        arguments: list[Expression] = []
        while not self.accept_symbol(closing):
            if arguments and not self.accept_symbol(","):
                raise self.create_token_error(f"',' or {closing!r}")
            node = self.parse_expression()
            if node.kind == "column" and self.accept_symbol("="):
                node = self._create_node(node.start, "keyword", node.value, self.parse_expression())
            arguments.append(node)
        return arguments

    def _create_node(self, start: int, kind: str, value: Any, *arguments: Expression) -> Expression:
        depth = 1 + max((argument.depth for argument in arguments), default=0)
        self._check_depth(depth)
        text = self.source[start : self._tokens[self._index - 1].stop]
        return Expression(kind, value, arguments, text, start, depth)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.create_error(f"it nests more than {MAX_DEPTH} operations", self.token.start)


def parse_expression(source: str) -> Expression:
    """Parse the text of one arithmetic expression, as a model file stores it."""
    parser = ExpressionParser(source)
    expression = parser.parse_expression()
    parser.expect_symbol("")
    parser.check_arithmetic(expression)
    return expression
