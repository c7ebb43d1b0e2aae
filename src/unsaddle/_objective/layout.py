"""The structure of the user's variables, and the way to and from one flat vector."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .vectors import Array

MAX_NESTING = 32


def framework_of(leaf: Any) -> str:
    # A framework that nobody has imported cannot have made the leaf.
    if not isinstance(leaf, np.ndarray):
        for name, array_type in (("torch", "Tensor"), ("jax", "Array")):
            if name in sys.modules and isinstance(leaf, getattr(sys.modules[name], array_type, ())):
                return name
    return "numpy"


def to_numpy(leaf: Any) -> Array:
    return np.asarray(leaf.detach().cpu() if framework_of(leaf) == "torch" else leaf)


class _Slot:
    """Marks the place of a leaf in a structure."""


def _only_numbers(tree: Any, depth: int) -> bool:
    if depth > MAX_NESTING:
        raise ValueError(f"the variables are nested more than {MAX_NESTING} deep")
    if type(tree) in (list, tuple):
        return all(isinstance(item, float | int) or _only_numbers(item, depth + 1) for item in tree)
    return isinstance(tree, Number | str | None)


def _rebuilt(container: Any, items: list[Any]) -> Any:
    if isinstance(container, Mapping):
        return dict(zip(container, items, strict=True))
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def _split(tree: Any, path: str, leaves: dict[str, Any], depth: int = 0) -> Any:
    """The structure with a slot for each leaf; the leaves are collected under their paths."""
    if isinstance(tree, np.ndarray) or _only_numbers(tree, depth) or not isinstance(tree, Mapping | list | tuple):
        leaves[path] = tree
        return _Slot
    keys = tree if isinstance(tree, Mapping) else range(len(tree))
    return _rebuilt(tree, [_split(tree[key], f"{path}[{key!r}]", leaves, depth + 1) for key in keys])


def _fill(structure: Any, take: Callable[[], Any]) -> Any:
    if structure is _Slot:
        return take()
    items = structure.values() if isinstance(structure, dict) else structure
    return _rebuilt(structure, [_fill(item, take) for item in items])


def _real_array(leaf: Any, path: str) -> Any:
    """The leaf as a float32 or float64 array of its own framework."""
    framework = framework_of(leaf)
    if type(leaf) is np.ndarray and leaf.dtype == np.float64:  # spelling out a dtype's name is slow
        return leaf
    if framework == "numpy":
        try:
            leaf = np.asarray(leaf)
        except ValueError:
            raise ValueError(f"{path} is ragged: give rows of one length, or a list of arrays") from None
    dtype = str(leaf.dtype).removeprefix("torch.") if framework == "torch" else leaf.dtype.name
    if dtype in ("float32", "float64"):
        return leaf
    if dtype.startswith(("int", "uint", "bool")):
        return leaf.double() if framework == "torch" else leaf.astype(float)
    if dtype.startswith("complex"):
        raise TypeError(f"{path} is complex: pass its real and imaginary parts as separate variables")
    raise TypeError(f"{path} must hold float32, float64 or integer numbers, got {dtype}")


class Layout:
    """The leaves of `x0` in order, and what is needed to rebuild its structure."""

    def __init__(self, x0: Any, name: str = "x0") -> None:
        if isinstance(x0, OptimizeResult):  # a dict, which would pass for a structure of variables
            raise TypeError(f"{name} is a whole result: pass result.x")
        found: dict[str, Any] = {}
        self.structure = _split(x0, "", found)
        self.paths, self.bare = list(found), self.structure is _Slot  # a bare array is in no container
        self.leaves = [_real_array(leaf, name + path) for path, leaf in found.items()]
        self.shapes = [tuple(leaf.shape) for leaf in self.leaves]
        self.slices, self.size = [], 0
        for shape in self.shapes:
            self.slices.append(slice(self.size, self.size + math.prod(shape)))
            self.size = self.slices[-1].stop
        if self.size == 0:
            raise ValueError(f"{name} is empty: there is nothing to minimize")
        frameworks = {framework_of(leaf) for leaf in self.leaves}
        if len(frameworks) > 1:
            raise TypeError(f"{name} mixes {' and '.join(sorted(frameworks))} leaves: convert them to one framework")
        self.framework = frameworks.pop()
        self.single_precision = [leaf.dtype.itemsize == 4 for leaf in self.leaves]
        self.precision = 2.0**-23 if any(self.single_precision) else 2.0**-52

    def build(self, leaves: Iterable[Any]) -> Any:
        return next(iter(leaves)) if self.bare else _fill(self.structure, iter(leaves).__next__)

    def split(self, flat: Any) -> list[Any]:
        """Views of a flat vector, shaped like the leaves. Leading axes stay."""
        leading = tuple(flat.shape[:-1])
        if self.bare:
            return [flat.reshape(leading + self.shapes[0])]
        return [flat[..., part].reshape(leading + shape) for part, shape in zip(self.slices, self.shapes, strict=True)]

    def unflatten(self, flat: Any) -> Any:
        """A copy of a flat NumPy or JAX vector, with the variables' structure and float types. Leading axes stay."""
        if self.bare:
            return self.split(flat)[0].astype(self.leaves[0].dtype)
        return self.build(part.astype(leaf.dtype) for part, leaf in zip(self.split(flat), self.leaves, strict=True))

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """The parts of `tree` that stand where the variables' leaves stand."""
        if self.bare:
            return [tree]

        def walk(structure: Any, part: Any) -> list[Any]:
            if structure is _Slot:
                return [part]
            if isinstance(structure, dict):
                if not isinstance(part, Mapping) or part.keys() != structure.keys():
                    raise ValueError(f"{what} must be a dict with the keys {list(structure)}, like the variables")
                return [leaf for key in structure for leaf in walk(structure[key], part[key])]
            if not isinstance(part, list | tuple | np.ndarray) or len(part) != len(structure):
                raise ValueError(f"{what} must be a list of {len(structure)} items, like the variables")
            return [leaf for pair in zip(structure, part, strict=True) for leaf in walk(*pair)]

        return walk(self.structure, tree)

    def flatten(self, tree: Any, what: str, *, broadcast: bool = False) -> Array:
        """A new float64 host vector from something shaped like the variables."""
        flat = np.empty(self.size)
        scalar = broadcast and isinstance(tree, Number)
        parts = [tree] * len(self.leaves) if scalar else self.leaves_of(tree, what)
        for part, place, shape, path in zip(parts, self.slices, self.shapes, self.paths, strict=True):
            part = to_numpy(part)
            if part.dtype.kind not in "fiub":
                raise TypeError(f"{what}{path} must hold real numbers, got {part.dtype}")
            size = place.stop - place.start
            if part.shape not in (shape, (size,)) and not (part.size == 1 and (broadcast or size == 1)):
                raise ValueError(f"{what}{path} has shape {part.shape}, but the variables have shape {shape}")
            flat[place] = part.ravel()
        return flat

    def name(self, index: int) -> str:
        """How a user would write entry `index` of the flat vector, such as ``x['w'][0, 2]``."""
        leaf = next(k for k, part in enumerate(self.slices) if index < part.stop)
        position = np.unravel_index(index - self.slices[leaf].start, self.shapes[leaf])
        return f"x{self.paths[leaf]}" + (f"[{', '.join(map(str, position))}]" if position else "")
