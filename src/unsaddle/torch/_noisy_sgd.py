"""SGD with Gaussian noise at every step."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from unsaddle.torch import _cuda, _half, _state
from unsaddle.torch._entries import flat, words
from unsaddle.torch._kernel import Stream, noisy_update
from unsaddle.torch._noise import Purpose, editing, stream, with_noise


class NoisySGD(Optimizer):
    """SGD on `gradient + noise * N(0, I)`, which cannot stay on a strict saddle.

    The noise is a function of the seed, the step and the position, so a resume is exact, replicas stay equal and
    torch's own generator is left alone. Half-precision weights are rounded at random, so that it survives in them.

    Parameters
    ----------
    params
        Tensors or parameter groups. A group may have its own `lr`, `noise`, `momentum` and `weight_decay`.
    lr
        The learning rate. It scales the noise too, so a decaying rate removes the noise and 0 moves nothing.
    noise
        The standard deviation added to each entry of the gradient. More leaves a flat saddle sooner, and ends further
        from the minimum.
    momentum, weight_decay
        As in `torch.optim.SGD`. The noise enters the momentum with the gradient. SGD's `nesterov`, `dampening` and
        `maximize` hold too where a group or a loaded checkpoint has them; the first two make the step unfused.
    seed
        By default `torch.initial_seed()`.
    replicated
        In a process group, all ranks train one model: they take rank 0's seed at the first step. Pass False if each
        trains its own.

    References
    ----------
    Jin, Netrapalli, Ge, Kakade and Jordan (2021), On nonconvex optimization for machine learning.

    Examples
    --------
    >>> x = torch.zeros(3, requires_grad=True)
    >>> optimizer = NoisySGD([x], lr=0.05, seed=0)
    >>> for _ in range(200):
    ...     optimizer.zero_grad()
    ...     ((x @ x - 1) ** 2).backward()
    ...     optimizer.step()
    >>> round(x.norm().item(), 1)
    1.0
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        noise: float = 0.01,
        momentum: float = 0,
        weight_decay: float = 0,
        seed: int | None = None,
        *,
        replicated: bool = True,
    ) -> None:
        defaults = {"lr": lr, "noise": noise, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(params, _state.check_settings(defaults))
        self.param_groups[0].update(
            noise_version=_state.FORMAT_VERSION,
            noise_seed=_state.choose_seed(seed),
            noise_step=0,
            noise_replicated=bool(replicated),
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group, whose settings are checked as the constructor's are."""
        super().add_param_group(_state.check_settings(param_group))
        _state.refuse_sharded(param_group["params"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `load_state_dict` ends here too. What a checkpoint of plain SGD lacks stays as it was constructed.
        _state.check_version(state["param_groups"], "noise_version")
        for loaded, present in zip(state["param_groups"], getattr(self, "param_groups", ()), strict=False):
            loaded.update({key: value for key, value in present.items() if key.startswith("noise")} | loaded)
        super().__setstate__(state)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. A `closure` is called once, first, and its loss is returned."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._update()
        return loss

    @torch.compiler.disable
    def _update(self) -> None:
        _state.refuse_capture()
        run = self.param_groups[0]
        if run["noise_step"] == 0 and run["noise_replicated"]:
            run["noise_seed"] = _state.rank_zeros_seed(run["noise_seed"], run)
        # Distributed checkpoints take a step at lr=0 to make the state, which must leave no trace.
        run["noise_step"] += any(group["lr"] != 0 for group in self.param_groups)
        first = 0
        for group in self.param_groups:
            self._update_group(group, first, run["noise_seed"], run["noise_step"])
            first += len(group["params"])

    def _update_group(self, group: _state.Group, first: int, seed: int, step: int) -> None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        settings = (lr, float(group["noise"]) if lr else 0.0, momentum, float(group["weight_decay"]))
        ascends = group.get("maximize", False)  # as a checkpoint of plain SGD may say
        variants = _momentum_variants(group, self.state) if group.get("nesterov") or group.get("dampening") else None
        jobs = [
            (index, parameter, -gradient if ascends else gradient, self._velocity(parameter) if momentum else None)
            for index, parameter in enumerate(group["params"], first)
            if (gradient := parameter.grad) is not None
        ]
        if lr:
            torch.autograd.graph.increment_version([job[1] for job in jobs])  # autograd sees no kernel's writes
        if lr and jobs and jobs[0][1].is_cuda and not variants:
            jobs = _cuda.noisy_update(jobs, stream(seed, Purpose.GRADIENT, step, 0), settings)
        for index, parameter, gradient, velocity in jobs:
            source = stream(seed, Purpose.GRADIENT, step, index)
            if lr and _kernel_ready(parameter, gradient, velocity) and not variants:
                arrays = words(parameter), words(gradient), None if velocity is None else words(velocity)
                if parameter.itemsize == 2:
                    _half.noisy_update(*arrays, source, settings, parameter.dtype == torch.float16)
                else:
                    noisy_update(*arrays, source, settings)
                continue
            with (
                editing(parameter, source if settings[1] else None)
                if lr
                else nullcontext(flat(parameter).clone()) as vector,
                nullcontext() if velocity is None else editing(velocity) as velocity_vector,
            ):
                update = variants[parameter] if variants else fused_update
                update(vector, flat(gradient), velocity_vector, source, settings)

    def _velocity(self, parameter: Tensor) -> Tensor:
        state = self.state[parameter]
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        return state["momentum_buffer"]


def _momentum_variants(group: _state.Group, states: dict[Tensor, Any]) -> dict[Tensor, Callable[..., None]]:
    """Return each parameter's update under `nesterov` or `dampening`, which the kernels lack."""
    updates: dict[Tensor, Callable[..., None]] = {}
    for parameter in group["params"]:
        started = states.get(parameter, {}).get("momentum_buffer") is not None  # SGD does not damp its first step
        dampening = float(group.get("dampening", 0)) if started else 0.0
        updates[parameter] = partial(portable_update, dampening=dampening, nesterov=group.get("nesterov", False))
    return updates


def _kernel_ready(parameter: Tensor, gradient: Tensor, velocity: Tensor | None) -> bool:
    """Tell whether the kernel can work on the tensors' own memory, which saves small tensors most of their time."""
    # The kernel checks no bounds, and `load_state_dict` no shapes.
    if velocity is not None and velocity.shape != parameter.shape:
        raise ValueError(f"the loaded momentum has shape {velocity.shape}, but its parameter {parameter.shape}")
    if gradient.shape != parameter.shape:
        raise ValueError(f"a gradient has shape {gradient.shape}, but its parameter {parameter.shape}")
    return (
        parameter.is_cpu
        and parameter.dtype in _cuda.FLOATS
        and parameter.is_contiguous()
        and gradient.layout == torch.strided
        and gradient.dtype == parameter.dtype
        and (velocity is None or (velocity.is_contiguous() and velocity.dtype == parameter.dtype))
    )


def fused_update(
    weights: Tensor, gradient: Tensor, velocity: Tensor | None, source: Stream, settings: tuple[float, ...]
) -> None:
    """Update flat tensors, of float32 at the least, in one pass if their device has a kernel."""
    if weights.is_cpu:
        flat_velocity = None if velocity is None else velocity.numpy()
        noisy_update(weights.numpy(), gradient.numpy(), flat_velocity, source, settings)
    elif _cuda.noisy_update([(source[3], weights, gradient, velocity)], source, settings):
        portable_update(weights, gradient, velocity, source, settings)


def portable_update(
    weights: Tensor,
    gradient: Tensor,
    velocity: Tensor | None,
    source: Stream,
    settings: tuple[float, ...],
    *,
    dampening: float = 0,
    nesterov: bool = False,
) -> None:
    """Update flat tensors on any device."""
    lr, deviation, momentum, decay = settings
    vectors = (weights, gradient) if velocity is None else (weights, gradient, velocity)
    for noise, piece, slope, *moving in with_noise(source, *vectors):
        direction = slope.add(piece, alpha=decay).add_(noise, alpha=deviation)
        if moving:
            carried = moving[0].mul_(momentum).add_(direction, alpha=1 - dampening)
            direction = direction.add_(carried, alpha=momentum) if nesterov else carried
        piece.sub_(direction, alpha=lr)
