"""A formula as a list of arithmetic steps: its value and, by a reverse pass, its exact gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._objective import Array


class Rule(NamedTuple):
    """An operation, and its slope in each operand as a function of the result and the operands."""

    value: Callable[..., Any]
    slopes: tuple[Callable[..., Any], ...]


def _rule(value: Callable[..., Any], *slopes: Callable[..., Any]) -> Rule:
    return Rule(value, slopes)


# At b = 0 the exponent b − 1 is raised to 0, or x^0 would have the slope 0·∞ at x = 0.
POWER = _rule(np.power, lambda r, a, b: b * a ** (b - (b != 0)), lambda r, a, b: special.xlogy(r, a))
NEGATIVE = _rule(np.negative, lambda r, a: -1.0)
OPERATORS = {
    "+": _rule(np.add, lambda r, a, b: 1.0, lambda r, a, b: 1.0),
    "-": _rule(np.subtract, lambda r, a, b: 1.0, lambda r, a, b: -1.0),
    "*": _rule(np.multiply, lambda r, a, b: b, lambda r, a, b: a),
    "/": _rule(np.divide, lambda r, a, b: 1 / b, lambda r, a, b: -r / b),
}
FUNCTIONS = {
    "sqrt": _rule(np.sqrt, lambda r, a: 0.5 / r),
    "cbrt": _rule(np.cbrt, lambda r, a: 1 / (3 * r * r)),
    "exp": _rule(np.exp, lambda r, a: r),
    "expm1": _rule(np.expm1, lambda r, a: np.exp(a)),
    "log": _rule(np.log, lambda r, a: 1 / a),
    "log1p": _rule(np.log1p, lambda r, a: 1 / (1 + a)),
    "log2": _rule(np.log2, lambda r, a: 1 / (a * np.log(2))),
    "log10": _rule(np.log10, lambda r, a: 1 / (a * np.log(10))),
    "sin": _rule(np.sin, lambda r, a: np.cos(a)),
    "cos": _rule(np.cos, lambda r, a: -np.sin(a)),
    "tan": _rule(np.tan, lambda r, a: 1 + r * r),
    "asin": _rule(np.arcsin, lambda r, a: 1 / np.sqrt((1 - a) * (1 + a))),
    "acos": _rule(np.arccos, lambda r, a: -1 / np.sqrt((1 - a) * (1 + a))),
    "atan": _rule(np.arctan, lambda r, a: 1 / (1 + a * a)),
    "sinh": _rule(np.sinh, lambda r, a: np.cosh(a)),
    "cosh": _rule(np.cosh, lambda r, a: np.sinh(a)),
    "tanh": _rule(np.tanh, lambda r, a: np.cosh(a) ** -2),
    "asinh": _rule(np.arcsinh, lambda r, a: 1 / np.hypot(1, a)),
    "acosh": _rule(np.arccosh, lambda r, a: 1 / np.sqrt((a - 1) * (a + 1))),
    "atanh": _rule(np.arctanh, lambda r, a: 1 / ((1 - a) * (1 + a))),
    "erf": _rule(special.erf, lambda r, a: 2 / np.sqrt(np.pi) * np.exp(-a * a)),
    "abs": _rule(np.abs, lambda r, a: np.sign(a)),
    "pow": POWER,
    "hypot": _rule(np.hypot, lambda r, a, b: a / r, lambda r, a, b: b / r),
    "atan2": _rule(np.arctan2, lambda r, a, b: b / (a * a + b * b), lambda r, a, b: -a / (a * a + b * b)),
    "min": _rule(np.minimum, lambda r, a, b: np.heaviside(b - a, 0.5), lambda r, a, b: np.heaviside(a - b, 0.5)),
    "max": _rule(np.maximum, lambda r, a, b: np.heaviside(a - b, 0.5), lambda r, a, b: np.heaviside(b - a, 0.5)),
}
SELECTORS = (FUNCTIONS["min"], FUNCTIONS["max"])

# A float is a constant, a string is a variable, and an integer is the result of that step.
Operand = float | str | int


@dataclass(frozen=True)
class Formula:
    """A function of the last axis of `x`, whose entries are the variables `names`. Leading axes are a batch."""

    names: tuple[str, ...]
    steps: tuple[tuple[Rule, tuple[Operand, ...]], ...]
    result: Operand

    def _forward(self, x: Array) -> dict[Operand, Any]:
        known: dict[Operand, Any] = dict(zip(self.names, np.moveaxis(np.asarray(x, float), -1, 0), strict=True))
        for index, (rule, operands) in enumerate(self.steps):
            known[index] = rule.value(*_values(operands, known))
        return known

    @np.errstate(all="ignore")
    def value(self, x: Array) -> Any:
        return self._forward(x)[self.result]

    @np.errstate(all="ignore")
    def value_and_gradient(self, x: Array) -> tuple[Any, Array]:
        known = self._forward(x)
        adjoints: dict[Operand, Any] = {self.result: 1.0}
        for index in reversed(range(len(self.steps))):
            rule, operands = self.steps[index]
            values = _values(operands, known)
            for operand, slope in zip(operands, rule.slopes, strict=True):
                if isinstance(operand, float):
                    continue
                factor = slope(known[index], *values)
                share = adjoints[index] * factor
                if rule in SELECTORS:  # the side not chosen has no effect, or sqrt(max(x, 0)) would give ∞·0 below 0
                    share = np.where(factor == 0, 0.0, share)
                adjoints[operand] = adjoints.get(operand, 0.0) + share
        gradient = np.empty(np.shape(x))
        for position, name in enumerate(self.names):
            gradient[..., position] = adjoints[name]
        return known[self.result], gradient


def _values(operands: tuple[Operand, ...], known: dict[Operand, Any]) -> list[Any]:
    return [operand if isinstance(operand, float) else known[operand] for operand in operands]
