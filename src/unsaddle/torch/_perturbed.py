"""Any optimizer, kicked when it stalls."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from unsaddle._methods import rules
from unsaddle.torch import _state
from unsaddle.torch._entries import real, sums
from unsaddle.torch._noise import kick

Watched = tuple[Tensor, dict[str, Any]]  # a parameter and its state

_PER_TENSOR = {"largest": 0.0, "steepest": 0.0, "asleep": False}
_PER_RUN = {"fastest": 0.0, "patience": 0, "wait": 0}


class Perturbed(Optimizer):
    """Wrap an optimizer, and add a random kick to the parameters when it stalls.

    A run has stalled when, over a window of steps, its parameters move like a random walk or have lost most of their
    top speed. The kick is a quarter of what each tensor just moved by itself: a saddle amplifies it, and a minimum
    absorbs it. Layers that are zero, or too small to learn, are grown in stages until they move. Between kicks the
    steps are the inner optimizer's, bit for bit. It costs one copy of the parameters.

    Parameters
    ----------
    inner
        The optimizer. It shares its groups and state with the wrapper; a scheduler may hold either.
    window
        Steps between two looks at the run. It should span several times the momentum's memory; longer reacts later.
    radius
        The length of a kick, in place of the automatic one. A long one leaves sooner, and disturbs a converged run.
    seed, replicated
        As in `NoisySGD`.

    Examples
    --------
    >>> x = torch.zeros(3, requires_grad=True)
    >>> optimizer = Perturbed(torch.optim.Adam([x], lr=0.05), seed=0)
    >>> for _ in range(200):
    ...     optimizer.zero_grad()
    ...     ((x @ x - 1) ** 2).backward()
    ...     optimizer.step()
    >>> round(x.norm().item(), 1)
    1.0
    """

    def __init__(
        self,
        inner: Optimizer,
        *,
        window: int = 64,
        radius: float | None = None,
        seed: int | None = None,
        replicated: bool = True,
    ) -> None:
        if not isinstance(inner, Optimizer) or isinstance(inner, Perturbed):
            raise TypeError(f"inner must be a torch optimizer that is not yet Perturbed, got {type(inner).__name__}")
        window = _state.whole("window", window)
        radius = None if radius is None else _state.non_negative("radius", radius)
        rules.check_stall_settings(window, radius)
        _state.refuse_sharded(parameter for _, _, parameter in _state.numbered(inner.param_groups))
        fresh: dict[str, Any] = {"version": _state.FORMAT_VERSION, "seed": _state.choose_seed(seed)}
        fresh |= {"replicated": bool(replicated), "window": window, "radius": radius, "step": 0, "count": 0, **_PER_RUN}
        # The base constructor would make groups and state of its own; this one makes only the hooks.
        self.__setstate__({"inner": inner, "_fresh": {f"kick_{key}": value for key, value in fresh.items()}})

    inner: Optimizer
    _fresh: dict[str, Any]

    # Looked up at each use, because loading a checkpoint rebinds them.
    param_groups = property(lambda self: self.inner.param_groups, lambda self, new: self._rebind("param_groups", new))
    state = property(lambda self: self.inner.state, lambda self, new: self._rebind("state", new))
    defaults = property(lambda self: self.inner.defaults, lambda self, new: self._rebind("defaults", new))

    def _rebind(self, name: str, value: Any) -> None:
        setattr(self.inner, name, value)

    @property
    def kicks(self) -> int:
        """The number of kicks so far."""
        return self._run()["kick_count"]

    def _run(self) -> _state.Group:
        """Return the group with the counters. They start afresh after a checkpoint of the bare inner optimizer."""
        run = self.inner.param_groups[0]
        if run.get("kick_version") != _state.FORMAT_VERSION:
            _state.check_version([run], "kick_version")
            run.update(self._fresh)
        return run

    def __getstate__(self) -> dict[str, Any]:
        return {"inner": self.inner, "_fresh": self._fresh}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._run()

    def _patch_step_function(self) -> None:
        """Leave hooks and profiling to the inner step. Wrapping both would fire global hooks twice."""

    def register_step_pre_hook(self, hook: Any) -> RemovableHandle:
        return self.inner.register_step_pre_hook(lambda _, args, kwargs: hook(self, args, kwargs))

    def register_step_post_hook(self, hook: Any) -> RemovableHandle:
        return self.inner.register_step_post_hook(lambda _, args, kwargs: hook(self, args, kwargs))

    def state_dict(self) -> dict[str, Any]:
        """Return the inner optimizer's state, which holds the wrapper's too."""
        self._run()
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        state_dict = self.inner.state_dict()
        for after in self._optimizer_state_dict_post_hooks.values():
            state_dict = after(self, state_dict) or state_dict
        return state_dict

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a checkpoint of this wrapper, or of the bare inner optimizer."""
        state_dict = state_dict.copy()
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        _state.check_version(state_dict["param_groups"], "kick_version")
        self.inner.load_state_dict(state_dict)
        run = self.param_groups[0]
        run.update(self._fresh | run)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.inner.add_param_group(param_group)
        _state.refuse_sharded(self.param_groups[-1]["params"])

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.inner.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take the inner optimizer's step, handing it the `closure`, and kick if the run has stalled."""
        if not torch.compiler.is_compiling():
            _state.refuse_capture()
        loss = self.inner.step() if closure is None else self.inner.step(closure)
        if lengths := self._watch():
            self._kick(lengths)
        return loss

    def _watch(self) -> dict[int, float]:
        """Count a step, and return the lengths of the kicks that are due, by parameter number."""
        run = self._run()
        if run["kick_step"] == 0:
            self._start(run)
        if not any(map(_moves, self.inner.param_groups)):
            return {}
        run["kick_step"] += 1
        leg_ends, review_due = rules.stall_schedule(run["kick_step"], run["kick_window"])
        if leg_ends:
            self._end_long_leg()
        return self._review(run) if review_due else {}

    @torch.compiler.disable
    def _end_long_leg(self) -> None:
        watched = list(self._watched().values())
        distances = sums([(parameter, state["kick_mark"]) for parameter, state in watched])
        for (_, state), (_, squares) in zip(watched, distances, strict=True):
            state["kick_drift"] = math.sqrt(squares)
        set_marks(watched)

    @torch.compiler.disable
    def _start(self, run: _state.Group) -> None:
        if run["kick_replicated"]:
            run["kick_seed"] = _state.rank_zeros_seed(run["kick_seed"], run)
        self._watched()  # even at lr=0, where distributed checkpoints learn which keys to load

    @torch.compiler.disable
    def _watched(self) -> dict[int, Watched]:
        """Return the parameters that have had a gradient, with their state."""
        watched, states = {}, self.state
        for index, _, parameter in _state.numbered(self.param_groups):
            # Only after the inner step has seen the parameter: Adam takes a state with any key for initialised.
            if "kick_mark" not in (state := states.get(parameter, {})):
                if parameter.grad is None or parameter.numel() == 0:
                    continue
                state = states[parameter]
                state.update({f"kick_{key}": value for key, value in _PER_TENSOR.items()})
                state.update(kick_mark=parameter.detach().clone(), kick_drift=0.0)
            watched[index] = parameter, state
        return watched

    @torch.compiler.disable
    def _review(self, run: _state.Group) -> dict[int, float]:
        watched = self._watched()
        if not watched:
            return {}
        states = [state for _, state in watched.values()]
        memory = rules.Memory(
            **{key: np.array([state[f"kick_{key}"] for state in states]) for key in _PER_TENSOR},
            **{key: run[f"kick_{key}"] for key in _PER_RUN},
        )
        with np.errstate(all="ignore"):  # a diverged run is the user's to notice, and gets no kick
            now = _read(list(watched.values()))
            lengths, memory = rules.review(now, memory, run["kick_step"] == 1, run["kick_radius"])
        set_marks(list(watched.values()))
        for key in _PER_TENSOR:
            for state, value in zip(states, getattr(memory, key).tolist(), strict=True):
                state[f"kick_{key}"] = value
        run.update({f"kick_{key}": getattr(memory, key).item() for key in _PER_RUN})
        return {index: length for index, length in zip(watched, lengths.tolist(), strict=True) if length > 0}

    def _movable(self) -> dict[int, Tensor]:
        """Return the parameters that this step may change, by number."""
        numbered = _state.numbered(self.param_groups)
        return {index: each for index, group, each in numbered if each.grad is not None and _moves(group)}

    @torch.compiler.disable
    def _kick(self, lengths: dict[int, float]) -> None:
        run, movable = self._run(), self._movable()
        for index in lengths.keys() & movable.keys():
            parameter = movable[index]
            # Rounded, so that the last bits of a sum cannot part replicas.
            deviation = float(f"{lengths[index] / math.sqrt(real(parameter).numel()):.3g}")
            kick(parameter, deviation, run["kick_seed"], run["kick_step"], index)
            self.state[parameter]["kick_mark"].copy_(parameter.detach())  # a kick is not the run's own motion
        run["kick_count"] += bool(lengths.keys() & movable.keys())


def _moves(group: _state.Group) -> bool:
    return group.get("lr") != 0


@torch.no_grad()
def set_marks(watched: list[Watched]) -> None:
    """Move each mark to its parameter."""
    if watched:
        torch._foreach_copy_([state["kick_mark"] for _, state in watched], [parameter for parameter, _ in watched])


@cache
def _constants(shape: torch.Size, dtype: torch.dtype) -> tuple[float, ...]:
    """Return the first four fields of `rules.Readings`."""
    epsilon = min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)
    return shape.numel() * (1 + dtype.is_complex), rules.is_layer(shape), rules.usual_size(shape), epsilon


def _read(watched: list[Watched]) -> rules.Readings:
    entries, is_layer, usual_size, epsilon = np.array([_constants(each.shape, each.dtype) for each, _ in watched]).T
    pairs: list[tuple[Tensor, Tensor | None]] = []
    for parameter, state in watched:
        slope = (parameter, parameter) if parameter.grad is None else (parameter.grad, None)  # the first is zero
        pairs += (parameter, None), slope, (parameter, state["kick_mark"])
    totals, squares = np.array(sums(pairs)).reshape(-1, 3, 2).T
    size, gradient, motion = np.sqrt(squares)
    spread = np.sqrt(np.maximum(squares[0] - is_layer * totals[0] * totals[0] / entries, 0))
    drift = np.array([state["kick_drift"] for _, state in watched])
    return rules.Readings(entries, is_layer, usual_size, epsilon, size, spread, gradient, drift, motion)
