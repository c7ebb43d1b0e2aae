"""Text to `Formula`. The grammar knows numbers, names, arithmetic and a table of functions; no text is ever run."""

import math
import re
import unicodedata
from collections.abc import Collection
from functools import partial, reduce
from typing import NoReturn

import numpy as np

from .formula import FUNCTIONS, NEGATIVE, OPERATORS, POWER, SELECTORS, Formula, Operand, Rule

MAX_LENGTH = 10_000
MAX_NESTING = 64
CONSTANTS = {"e": math.e, "pi": math.pi, "Pi": math.pi, "PI": math.pi, "π": math.pi}
BRACKETS = {"(": ")", "[": "]", "{": "}"}
NAME = r"[^\W\d]\w*(?:\[\d+\])?"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

_TOKEN = re.compile(rf"{NUMBER}|{NAME}|\*\*|\S")
# A root without brackets covers one number or name, unless a power or a call leaves its reach in doubt.
_ROOT = re.compile(rf"√\s*(?:(?>({NUMBER}|{NAME}))(?!\s*(?:[\^(]|\*\*))|(?=([([{{])))?")
_SYNONYMS = {"ln": "log", "fabs": "abs", "power": "pow", "minimum": "min", "maximum": "max"}
_SIGNS = str.maketrans(
    dict.fromkeys("−–—‐‑", "-")
    | dict.fromkeys("×·⋅∙∗\N{INVISIBLE TIMES}", "*")
    | dict.fromkeys("÷∕⁄", "/")
    | {"∞": "inf", "≤": "<=", "≥": ">="}
)
_HINTS = {
    "|": "write abs(x) for |x|",
    ",": "write decimals with a point, and large numbers without commas",
    "=": "give only the expression to minimize, without 'f(x) ='",
    "\\": "write sin(x) and a/b, not LaTeX",
    ":": "name a function of your own as model.py:loss",
}


def plain(text: str) -> str:
    """Pasted mathematics in the keyboard's signs: x² − ½·np.sin(y) becomes x^(2) - (1/2)*sin(y)."""
    text = re.sub(r"\b(?:np|numpy|math)\.(?=[a-z])", "", text)
    if text.isascii():
        return text
    # Unicode's own normal form would turn x² into x2, and x^½ into x^1/2.
    text = "".join(_marked(character) for character in text)
    text = re.sub(r"(?:<super>.)+", lambda run: f"^({run[0].replace('<super>', '')})", text)
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return _ROOT.sub(lambda root: f" sqrt({root[1]})" if root[1] else " sqrt" if root[2] else " sqrt ", text)


def _marked(character: str) -> str:
    """A fraction in brackets, and a superscript behind a tag."""
    form = unicodedata.decomposition(character).partition(" ")[0]
    return {"<fraction>": f"({character})", "<super>": f"<super>{character}"}.get(form, character)


def _function(name: str) -> Rule | None:
    name = re.sub("^arc", "a", name.lower())
    return FUNCTIONS.get(_SYNONYMS.get(name, name))


def _alphabetical(name: str) -> tuple[list[str | float], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [float(part) if part.isdecimal() else part for part in parts], name


class _Parser:
    """Recursive descent. Constant parts are worked out at once, in floats."""

    def __init__(self, text: str, variables: Collection[str]) -> None:
        self.text = plain(text).strip()
        self.tokens = list(_TOKEN.finditer(self.text))
        self.variables = variables
        self.constants = {name: value for name, value in CONSTANTS.items() if name not in variables}
        self.position = self.depth = 0
        self.names: set[str] = set()
        self.steps: list[tuple[Rule, tuple[Operand, ...]]] = []

    def peek(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.tokens[index][0] if 0 <= index < len(self.tokens) else ""

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def fail(self, fault: str) -> NoReturn:
        place = self.tokens[min(self.position, len(self.tokens) - 1)].start()
        start, end = max(0, place - 20), place + 20
        shown = "... " * (start > 0) + self.text[start:end] + " ..." * (end < len(self.text))
        raise ValueError(f"in {shown!r}: {fault}")

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.peek()
        if token in _HINTS:
            self.fail(f"{token!r} cannot stand here: {_HINTS[token]}")
        self.fail(f"expected {wanted}, found {repr(token[:40]) if token else 'the end'}")

    def apply(self, rule: Rule, *operands: Operand) -> Operand:
        if not all(isinstance(operand, float) for operand in operands):
            self.steps.append((rule, operands))
            return len(self.steps) - 1
        with np.errstate(all="ignore"):
            return self.finite(float(rule.value(*operands)))

    def finite(self, constant: float) -> float:
        if not math.isfinite(constant):
            self.position -= 1
            self.fail("a constant part is " + ("undefined" if math.isnan(constant) else "infinite, or beyond 1e308"))
        return constant

    def expression(self, closing: Collection[str]) -> Operand:
        """A sum, which one of the tokens `closing` must follow."""
        result = self.product()
        while self.peek() in ("+", "-"):
            result = self.apply(OPERATORS[self.take()], result, self.product())
        before, after = self.peek(-1)[:40], self.peek()[:40]
        if after in BRACKETS or after[:1].isalnum():
            before = {")": "(...)", "]": "[...]", "}": "{...}"}.get(before, before)
            after += "..." + BRACKETS[after] if after in BRACKETS else ""
            self.fail(f"an operator is missing: for a product, write {before}*{after}")
        if after not in closing:
            self.unexpected("an operator" + "".join(f" or {token!r}" for token in closing if token))
        return result

    def product(self) -> Operand:
        result = self.factor()
        while self.peek() in ("*", "/"):
            result = self.apply(OPERATORS[self.take()], result, self.factor())
        return result

    def factor(self) -> Operand:
        """A signed power: -x^2 is -(x^2), and 2^-x^2 is 2^(-(x^2))."""
        if self.depth > MAX_NESTING:
            self.fail(f"the formula is nested more than {MAX_NESTING} deep")
        self.depth += 1
        if self.peek() in ("+", "-"):
            result = self.factor() if self.take() == "+" else self.apply(NEGATIVE, self.factor())
        else:
            result = self.atom()
            if self.peek() in ("^", "**"):
                self.take()
                result = self.apply(POWER, result, self.factor())
        self.depth -= 1
        return result

    def atom(self) -> Operand:
        if not (self.peek() in BRACKETS or re.fullmatch(f"{NUMBER}|{NAME}", self.peek())):
            self.unexpected("a number, a variable or '('")
        token = self.take()
        if token in BRACKETS:
            result = self.expression([BRACKETS[token]])
            self.take()
            return result
        if re.fullmatch(NUMBER, token):
            return self.finite(float(token))
        if rule := _function(token):
            return self.call(token, rule)
        if token in self.constants:
            return self.constants[token]
        if token.lower() in ("inf", "infinity", "nan"):
            return self.finite(float(token))
        if token not in self.variables and re.fullmatch(r"π[^\W\d_]|[^\W\d_]π", token):
            self.fail(f"an operator is missing: for a product, write {'*'.join(token)}")
        if self.peek() == "(":
            name = token[:40]
            self.fail(
                f"{name} is not a function: for a product, write {name}*(...); "
                f"the functions are ln, {', '.join(FUNCTIONS)}"
            )
        self.names.add(token)
        return token

    def call(self, name: str, rule: Rule) -> Operand:
        if self.peek() not in BRACKETS:
            self.fail(f"{name} is a function: write {name}(x), or {name}(x)^2 for its square")
        closing = BRACKETS[self.take()]
        operands = [self.expression([",", closing])]
        while self.take() == ",":
            operands.append(self.expression([",", closing]))
        if rule in SELECTORS and len(operands) > 2:
            return reduce(partial(self.apply, rule), operands)
        if len(operands) != len(rule.slopes):
            self.position -= 1
            self.fail(f"{name} takes {'one argument' if len(rule.slopes) == 1 else 'two arguments'}")
        return self.apply(rule, *operands)


def parse(text: str, variables: Collection[str] = ()) -> Formula:
    """The formula, with its variables in alphabetical order. A constant named in `variables` becomes a variable."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the formula is longer than {MAX_LENGTH} characters: write it as a function, model.py:loss")
    parser = _Parser(text, variables)
    if not parser.tokens:
        raise ValueError("the formula is empty")
    if "=" in parser.text:
        raise ValueError(f"a formula has no '=': {_HINTS['=']}")
    result = parser.expression([""])
    return Formula(tuple(sorted(parser.names, key=_alphabetical)), tuple(parser.steps), result)


def constant(text: str) -> float:
    """A finite number, which may be written as a formula such as pi/2."""
    result = parse(text).result
    if not isinstance(result, float):
        raise ValueError(f"{text[:40]!r} is not a number")
    return result
