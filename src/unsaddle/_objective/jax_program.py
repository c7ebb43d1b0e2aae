"""Compiles a JAX function once for all calls that do the same arithmetic, whatever their data.

Nothing is assumed of the Python function: each `Program` traces it anew, which is cheap. The arrays and numbers that it
uses become arguments, and what is left, spelt out operation by operation, is the key to the compiled code.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

type Function = Callable[..., Any]
type Transform = Callable[[Function], Function]

_KEPT = 32  # compiled functions
_MOST_EMBEDDED = 2**13  # entries of an array that cannot be made an argument
# Their derivatives are Python functions, of which a trace shows nothing.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")
_BODIES = {"jit": "jaxpr", **dict.fromkeys(_WITH_RULES, "call_jaxpr")}


class _Opaque(Exception):
    """A trace holds something that cannot be compared with another's, or should not be kept."""


def _inlined(jaxpr: Jaxpr, inputs: list[Any], steps: list[JaxprEqn], arrays: dict[Var, Any]) -> list[Any]:
    """Append the operations and arrays of `jaxpr` and of the functions that it calls, and return its outputs."""
    held = [Var(var.aval) for var in jaxpr.constvars]
    arrays.update(zip(held, jaxpr.consts, strict=True))
    names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*held, *inputs], strict=True))

    def renamed(atoms: Any) -> list[Any]:
        return [atom if isinstance(atom, Literal) else names[atom] for atom in atoms]

    for step in jaxpr.eqns:
        if step.primitive.name in _BODIES:
            outputs = _inlined(step.params[_BODIES[step.primitive.name]], renamed(step.invars), steps, arrays)
        else:
            outputs = [Var(var.aval) for var in step.outvars]
            steps.append(step.replace(invars=renamed(step.invars), outvars=outputs))
        names.update(zip(step.outvars, outputs, strict=True))
    return renamed(jaxpr.outvars)


def _lift_numbers(steps: list[JaxprEqn]) -> dict[tuple[float, Any], Var]:
    """Replace real numbers by variables, except 0, 1 and exponents, which the compiler makes much of."""
    numbers: dict[tuple[float, Any], Var] = {}
    exponents: set[Var] = set()
    for step in reversed(steps):
        feeds_exponent = not exponents.isdisjoint(step.outvars)
        operands: list[Any] = step.invars
        for place, atom in enumerate(operands):
            fixed = feeds_exponent or (step.primitive.name == "pow" and place == 1)
            if isinstance(atom, Var):
                if fixed:
                    exponents.add(atom)
            elif not fixed and atom.aval.shape == () and atom.aval.dtype.kind == "f":
                value = float(atom.val)
                if math.isfinite(value) and value not in (0, 1):
                    operands[place] = numbers.setdefault((value, atom.aval), Var(atom.aval))
    return numbers


def _has_rules(part: Any) -> bool:
    if isinstance(part, Jaxpr):
        return any(step.primitive.name in _WITH_RULES or _has_rules((*step.params.values(),)) for step in part.eqns)
    return isinstance(part, tuple | list) and any(map(_has_rules, part))


def _spelt(part: Any) -> Hashable:
    """A key that is equal for two parts of a trace only if they compute the same."""
    if isinstance(part, Jaxpr):
        return _spelt_jaxpr(part), _spelt(part.consts)
    if isinstance(part, jax.sharding.Mesh) or type(part).__name__ == "PRNGImpl":  # JAX's own, and only look like code
        return part
    if isinstance(part, Enum):
        return part
    if isinstance(part, tuple | list):
        return tuple(map(_spelt, part))
    if isinstance(part, int | float | complex | slice):
        return repr(part)  # which tells 0.0 from -0.0, and 1 from True
    if callable(part):
        raise _Opaque
    if hasattr(part, "__array__"):
        if jax.dtypes.issubdtype(part.dtype, jax.dtypes.extended) or part.size > _MOST_EMBEDDED:
            raise _Opaque
        return part.dtype, part.shape, np.asarray(part).tobytes()
    if not isinstance(part, Hashable) or not type(part).__module__.startswith(("builtins", "numpy", "jax.", "jaxlib.")):
        raise _Opaque
    return part


def _spelt_jaxpr(jaxpr: Jaxpr) -> Hashable:
    places = {var: place for place, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    lines: list[Hashable] = [len(jaxpr.constvars), *(var.aval for var in places)]

    def operands(atoms: Any) -> Hashable:
        return tuple((atom.aval, _spelt(atom.val)) if isinstance(atom, Literal) else places[atom] for atom in atoms)

    for step in jaxpr.eqns:
        settings = step.params["call_jaxpr"] if step.primitive.name in _WITH_RULES else (*step.params.items(),)
        lines.append((step.primitive, step.ctx, _spelt(settings), operands(step.invars)))
        for var in step.outvars:
            places[var] = len(places)
    return *lines, operands(jaxpr.outvars)


@dataclass(frozen=True)
class _Code:
    """A trace without its data. `jaxpr` takes the arrays, the numbers, and then the inputs."""

    key: Hashable
    output: Any  # its structure
    jaxpr: Jaxpr = field(compare=False)

    def __call__(self, arrays: list[Any], numbers: Any, *inputs: Any) -> Any:
        lifted: Any = self.jaxpr.invars[len(arrays) : -len(inputs)]
        scalars = [numbers[place].astype(var.aval.dtype) for place, var in enumerate(lifted)]
        return self.output.unflatten(jaxpr_as_fun(self.jaxpr)(*arrays, *scalars, *inputs))


@lru_cache(_KEPT)
def _compiled(code: _Code, transform: Transform | None) -> Function:
    if transform is None:
        return jax.jit(lambda *inputs: code(*inputs))
    return jax.jit(lambda arrays, numbers, *inputs: transform(partial(code, arrays, numbers))(*inputs))


class Program:
    """`function` as it is now, for inputs shaped like `examples`."""

    def __init__(self, function: Function, device: Any, *examples: Any) -> None:
        self._function, self._device = function, device
        trace, output = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._code, self._has_rules = None, _has_rules(trace)
        if trace.effects:
            return
        steps: list[JaxprEqn] = []
        arrays: dict[Var, Any] = {}
        outputs = _inlined(trace, list(trace.invars), steps, arrays)
        numbers = _lift_numbers(steps)
        inputs = [*arrays, *numbers.values(), *trace.invars]
        jaxpr = trace.replace(constvars=[], invars=inputs, eqns=steps, outvars=outputs)
        try:
            self._code = _Code((len(arrays), len(numbers), _spelt(jaxpr)), jax.tree.structure(output), jaxpr)
        except _Opaque:
            return
        self._found = [*arrays.values()], np.array([value for value, _ in numbers], float)

    @cached_property
    def _data(self) -> Any:
        return jax.device_put(self._found, self._device)

    def compiled(self, transform: Transform | None = None) -> Function:
        """The function, or a `transform` of it such as its gradient. Equal transforms must be the same object."""
        if self._code is None:
            return jax.jit(transform(self._function) if transform else self._function)
        if transform and self._has_rules:
            return self._through_rules(transform(self._function))
        return partial(_compiled(self._code, transform), *self._data)

    def _through_rules(self, function: Function) -> Function:
        """A rule may have changed while the values stay the same, so it is the derivative that must be traced."""
        device = self._device

        @cache
        def for_inputs(*kinds: tuple[Any, Any]) -> Function:
            return Program(function, device, *(jax.ShapeDtypeStruct(*kind) for kind in kinds)).compiled()

        return lambda *inputs: for_inputs(*[(x.shape, x.dtype) for x in inputs])(*inputs)
