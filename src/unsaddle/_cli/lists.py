"""Points, bounds and settings as people type them."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .._objective import Array
from .parsing import BRACKETS, CONSTANTS, NAME, constant, plain

MAX_AXES = 8
_DEPTH_CHANGE = dict.fromkeys(BRACKETS, 1) | dict.fromkeys(BRACKETS.values(), -1)
_OPEN_SIDES = {"-inf": -math.inf, "inf": math.inf, "+inf": math.inf}
_BOUNDS_FORMS = "write 0:1 for every variable, 0:1,-2: for each in turn, or x=0:1,y=-2: by name"


def _tidy(text: str) -> str:
    """The text with only those spaces that separate items: `1 -2` is two numbers, and `1 - 2` is one."""
    text = " ".join(plain(text).split())
    # What NumPy prints around its numbers.
    text = re.sub(r"^array\((.*?)(?:, ?dtype=\w+)?\)$", r"\1", text)
    text = re.sub(r"\b(?:float|int)\d\d(?=\()", "", text)
    text = re.sub(
        r" ?([,;=*/^<>]) ?| ?([-+]) |([([{]) | ([)\]}])| (:) ", lambda match: match[match.lastindex or 0], text
    )
    depths = _depths(text)
    if depths and (min(depths) < 0 or depths[-1] != 0):
        raise ValueError("the brackets do not match")
    if max(depths, default=0) > MAX_AXES:
        raise ValueError(f"the brackets are nested more than {MAX_AXES} deep")
    return text


def _depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate(_DEPTH_CHANGE.get(character, 0) for character in text))


def _is_bracketed(text: str) -> bool:
    return text[:1] in BRACKETS and _depths(text).index(0) == len(text) - 1


def _unwrapped(text: str) -> str:
    while _is_bracketed(text):
        text = text[1:-1]
    return text


def _split(text: str) -> list[str]:
    """The items between the semicolons outside brackets; failing those, the spaces; failing those, the commas."""
    depths = _depths(text)
    for separator in "; ,":
        cuts = [index for index, character in enumerate(text) if character == separator and depths[index] == 0]
        if cuts:
            return [text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
    return [text]


def _items(text: str) -> list[str]:
    items = _split(text)
    items = items[:-1] if len(items) > 1 and not items[-1] else items
    if not all(items):
        raise ValueError("a value is missing")
    return items


def _by_name(pairs: Iterable[tuple[str | None, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name is None:
            raise ValueError("name every item or none")
        if name in found:
            raise ValueError(f"{name} is given twice")
        found[name] = value
    return found


def _named(item: str) -> tuple[str | None, str]:
    match = re.fullmatch(f"({NAME})=(.*)", item)
    return (match[1], match[2]) if match else (None, item)


def _number(text: str) -> float:
    if not text:
        raise ValueError("a value is missing")
    if len(_split(text)) > 1:
        raise ValueError(f"{text[:40]!r} is ambiguous: put commas between values, and write decimals with a point")
    return constant(text)


def _nested(item: str) -> Any:
    is_row = _is_bracketed(item) and (item[0] == "[" or len(_split(item[1:-1])) > 1)
    return [_nested(part) for part in _items(item[1:-1])] if is_row else _number(item)


def _load(path: Path) -> Array:
    try:
        # Mapping the file reads no pickle, and allocates nothing for a header that promises more than is there.
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(f"{path} is not an array of numbers as numpy.save writes it ({error})") from None


def read_point(text: str) -> Array | dict[str, float]:
    """An array from `1,2`, `[[1, 2], [3, 4]]` or a .npy file, or a dict from `x=1,y=2`."""
    if text.strip().lower().endswith(".npy"):
        return _load(Path(text.strip()).expanduser())
    text = _tidy(re.sub(r"""['"](\w+)['"]\s*:""", r"\1=", text))  # a pasted dict
    if re.search(r"\.[a-z]{2,}$", text):
        raise ValueError("the only files read are .npy files: write one with numpy.save")
    items = [_named(item) for item in _items(text[1:-1] if _is_bracketed(text) else text)]
    if any(name for name, _ in items):
        return _by_name((name, _number(value)) for name, value in items)
    rows = [_nested(value) for _, value in items]
    try:
        return np.array(rows, float)
    except ValueError:
        raise ValueError("the rows have different lengths") from None


def read_setting(assignment: str) -> tuple[str, Any]:
    """The name and the value in a `--set`: a number, a list of numbers or of pairs, true or false, or a word."""
    name, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals or "=" in text:
        raise ValueError("write one KEY=VALUE for each --set, as in --set lr=0.01")
    name = name.replace("-", "_")
    if text.isdecimal():  # a float would round a long seed
        return name, int(text)
    if text.isalpha() and text not in CONSTANTS:
        return name, {"true": True, "false": False, "inf": math.inf}.get(text.lower(), text)
    try:
        values = [_nested(item) for item in _items(_tidy(text))]
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    value = values if len(values) > 1 else values[0]
    return name, int(value) if isinstance(value, float) and value.is_integer() else value


def _side(text: str, missing: float) -> float:
    word = text.lower().replace("infinity", "inf")
    return missing if word in ("", "none", "null") else _OPEN_SIDES.get(word) or _number(text)


def _range(text: str) -> tuple[float, float]:
    text = _unwrapped(text)
    sides = re.split(r":|(?<!\.)\.\.(?!\.)", text)
    sides = sides if len(sides) > 1 else _split(text)
    if len(sides) != 2:
        raise ValueError(f"{text[:40]!r} is not a range: {_BOUNDS_FORMS}")
    return _side(sides[0], -math.inf), _side(sides[1], math.inf)


def _as_range(item: str, names: Sequence[str]) -> str:
    """`0<=x<=1` as `x=0:1`, and `x>=0` as `x=0:`. Anything else stays as it is."""
    parts = re.split("<=?", item) if "<" in item else re.split(">=?", item)[::-1]
    if len(parts) == 1:
        return item
    if len(parts) == 2:
        is_variable = re.fullmatch(NAME, parts[0]) and (parts[0] in names or parts[0] not in CONSTANTS)
        parts = ["", *parts] if is_variable else [*parts, ""]
    if len(parts) != 3 or not re.fullmatch(NAME, parts[1]) or {parts[0], parts[2]} & {*names}:
        raise ValueError(f"{item[:40]!r} is a general constraint: a bound limits one variable by a number, as in x<=1")
    return f"{parts[1]}={parts[0]}:{parts[2]}"


def _refuse_shared_range(items: list[str], names: Sequence[str]) -> None:
    """`-1<=x,y<=1` is a box in a textbook, but as a list it is two open ranges."""
    for first, second in pairwise(items):
        opens, closes = (
            re.fullmatch(f"([^<>]+)([<>])=?({NAME})", first),
            re.fullmatch(f"({NAME})([<>])=?([^<>]+)", second),
        )
        if opens and closes and opens[2] == closes[2] and opens[3] != closes[1] and {opens[3], closes[1]} <= {*names}:
            both = ",".join(f"{opens[1]}{opens[2]}={name}{opens[2]}={closes[3]}" for name in (opens[3], closes[1]))
            raise ValueError(
                f"{first + ',' + second!r} is ambiguous: write {both} for a box, or start each limit with its variable"
            )


def read_bounds(text: str, names: Sequence[str], size: int) -> list[tuple[float, float]]:
    """One (lower, upper) pair for each of `size` variables, from one range for all, a range for each, or by name."""
    # The space in `0: 1` lies inside a range, and that in `0: 1:2` between two.
    text = _unwrapped(re.sub(r": (?=[-+\w.]+(?:[ ,;)\]]|$))", ":", _tidy(text)))
    if not re.search(r"[:=<>]|\.\.", text) and all(len(_split(_unwrapped(item))) == 1 for item in _split(text)):
        return [_range(text)] * size
    _refuse_shared_range(_items(text), names)
    items = [(name, _range(sides)) for name, sides in (_named(_as_range(item, names)) for item in _items(text))]
    if any(name for name, _ in items):
        lower = _by_name((name, low) for name, (low, _) in items if low != -math.inf)
        upper = _by_name((name, high) for name, (_, high) in items if high != math.inf)
        if unknown := [name for name, _ in items if name and name not in names]:
            raise ValueError(f"there is no variable {unknown[0]}" if names else "only a formula's variables have names")
        return [(lower.get(name, -math.inf), upper.get(name, math.inf)) for name in names]
    if len(items) not in (1, size):
        raise ValueError(f"there are {len(items)} ranges for {size} variables: {_BOUNDS_FORMS}")
    return [sides for _, sides in items] * (size // len(items))
