"""Perturbed gradient descent, with the paper's return test where a closure gives the exact loss."""

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from unsaddle._methods.rules import Thresholds, count_since_kick, pgd_decision
from unsaddle.torch import _state
from unsaddle.torch._entries import flat, norm, sums
from unsaddle.torch._noise import Purpose, kick, normal, stream, with_noise
from unsaddle.torch._perturbed import Perturbed, set_marks

_BALL_RADIUS = 1e-3
_ERRATIC = 8  # turns of the gradient norm between falling and rising, of which exact descent has few


class _Descent(torch.optim.SGD):
    """torch's SGD without step hooks. Those belong to `PerturbedGD`, not all of whose steps descend."""

    step: Any = torch.no_grad()(inspect.unwrap(torch.optim.SGD.step))
    step.hooked = True  # torch's mark for a step that needs no more wrapping

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(_state.check_settings(param_group))


class PerturbedGD(Perturbed):
    """Gradient descent that is kicked when it stalls.

    Without a closure this is `Perturbed(torch.optim.SGD(...))`. With one it is the paper's algorithm: where the
    gradient norm is at most `g_thresh`, the point becomes the anchor and gets a kick drawn from a ball. If `t_thresh`
    steps later the loss is not `f_thresh` below the anchor's, the parameters return to the anchor and `converged` is
    True. The closure is called once per step, so a kick takes a step of its own.

    That test needs the same loss at each call, and Lightning, for one, passes a closure over a mini-batch. So at its
    first stall it stands still for one step, and if the gradient changes it goes on as it would without a closure.

    Parameters
    ----------
    params, lr, momentum, weight_decay
        As in `torch.optim.SGD`. The thresholds apply to the loss with its weight decay.
    radius
        The ball's radius, 1e-3 by default. Without a closure, as in `Perturbed`.
    g_thresh
        In the loss's units. Smaller returns a more accurate point, later.
    t_thresh
        By default 100 / lr and at least 200, which resolves curvature down to about -0.05. Longer resolves weaker.
    f_thresh
        In the loss's units; keep it above the loss's rounding.
    window, seed, replicated
        As in `Perturbed`.

    References
    ----------
    Jin, Ge, Netrapalli, Kakade and Jordan (2017), How to escape saddle points efficiently, Algorithm 2.

    Examples
    --------
    >>> x = torch.zeros(3, requires_grad=True)
    >>> optimizer = PerturbedGD([x], lr=0.1, seed=0)
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (x @ x - 1) ** 2
    ...     loss.backward()
    ...     return loss
    >>> while not optimizer.converged:
    ...     loss = optimizer.step(closure)
    >>> round(x.norm().item(), 3)
    1.0
    """

    _patch_step_function = Optimizer._patch_step_function
    register_step_pre_hook = Optimizer.register_step_pre_hook
    register_step_post_hook = Optimizer.register_step_post_hook

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        *,
        momentum: float = 0,
        weight_decay: float = 0,
        radius: float | None = None,
        g_thresh: float = 1e-4,
        t_thresh: int | None = None,
        f_thresh: float = 1e-8,
        window: int = 64,
        seed: int | None = None,
        replicated: bool = True,
    ) -> None:
        settings = _state.check_settings({"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        if t_thresh is not None and (t_thresh := _state.whole("t_thresh", t_thresh)) < 1:
            raise ValueError(f"t_thresh must be at least 1, got {t_thresh}")
        fresh = {
            "pgd_g_thresh": _state.non_negative("g_thresh", g_thresh),
            "pgd_t_thresh": t_thresh,
            "pgd_f_thresh": _state.non_negative("f_thresh", f_thresh),
            "pgd_test_after": 1,  # the t_thresh of the last kick
            "pgd_since_kick": 2,
            "pgd_anchor_value": 0.0,
            "pgd_closure": "unknown",  # then "on trial", and "exact" or "noisy"
            "pgd_slope": 0.0,
            "pgd_turns": 0,
            "pgd_fingerprint": (0.0, 0.0),
            "pgd_converged": False,
        }
        inner = _Descent(params, **settings)
        super().__init__(inner, window=window, radius=radius, seed=seed, replicated=replicated)
        self._fresh |= fresh
        self._run().update(fresh)

    @property
    def converged(self) -> bool:
        """Whether the return test has put the parameters back on the anchor, where further steps leave them."""
        return self._run()["pgd_converged"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. A `closure` is called once, first, and its loss is returned."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if loss is None or self._run()["pgd_closure"] == "noisy" or not self._movable():
            self._forget_anchor()
            super().step()
        else:
            self._paper_step(loss)
        return loss

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._forget_anchor()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        run, numbered = self._run(), _state.numbered(self.param_groups)
        # Distributed checkpoints load only the keys that a new optimizer has, and no state for a frozen parameter.
        if run["kick_count"] and "pgd_left_out" not in run:
            self._leave_out(i for i, group, each in numbered if not (group["lr"] and self.state.get(each)))

    def _leave_out(self, indices: Iterable[int]) -> None:
        """Absent when empty, since distributed checkpoints must hold every key that a new optimizer has."""
        self._run().pop("pgd_left_out", None)
        if left_out := tuple(indices):
            self._run()["pgd_left_out"] = left_out

    def _forget_anchor(self) -> None:
        run = self._run()
        run.update(pgd_converged=False, pgd_since_kick=run["pgd_test_after"] + 1)
        self._leave_out(())

    @torch.compiler.disable
    @torch.no_grad()
    def _paper_step(self, loss: Any) -> None:
        _state.refuse_capture()
        run = self._run()
        if run["kick_step"] == 0:
            self._start(run)
        if run["pgd_closure"] == "on trial" and not self._passes_trial(run):
            return
        if "pgd_left_out" in run and not self._movable().keys().isdisjoint(run["pgd_left_out"]):
            self._forget_anchor()  # a parameter that the kick did not try has been unfrozen, or given a rate
        slope = norm(self._gradient(group, each) for group, each in self._moving())
        run["pgd_converged"] &= slope <= run["pgd_g_thresh"]  # a changed loss ends the rest
        if run["pgd_converged"]:
            return
        since_kick = run["pgd_since_kick"]
        thresholds = Thresholds(run["pgd_g_thresh"], run["pgd_test_after"], run["pgd_f_thresh"])
        value = self._value(loss) if since_kick == thresholds.t_thresh else math.nan
        perturb, stop = pgd_decision(slope, value, run["pgd_anchor_value"], since_kick, thresholds)
        if perturb:
            self._kick_from_anchor(run, self._value(loss))
        elif run["pgd_closure"] == "unknown" and since_kick == 0:
            self._begin_trial(run)  # at the kicked point, since at a saddle all batches may agree
        elif stop:
            self._return_to_anchor()
            run.update(pgd_converged=True, pgd_since_kick=since_kick + 1)
        else:
            run["pgd_since_kick"] = count_since_kick(since_kick, False, thresholds.t_thresh)
            self._descend(run, slope)

    def _descend(self, run: _state.Group, slope: float) -> None:
        if run["pgd_closure"] == "unknown":
            rising = run["pgd_turns"] % 2 == 1
            run.update(pgd_slope=slope, pgd_turns=run["pgd_turns"] + ((slope > run["pgd_slope"]) != rising))
            if self._watch() and run["pgd_turns"] >= _ERRATIC:
                self._begin_trial(run)  # stalled with a large, erratic gradient: mini-batches, it seems
                return
        self.inner.step()

    def _moving(self) -> list[tuple[_state.Group, Tensor]]:
        movable = self._movable()
        return [(group, each) for index, group, each in _state.numbered(self.param_groups) if index in movable]

    @staticmethod
    def _gradient(group: _state.Group, parameter: Any) -> Tensor:
        gradient = -parameter.grad if group["maximize"] else parameter.grad
        return group["weight_decay"] * parameter + gradient if group["weight_decay"] else gradient

    def _value(self, loss: Any) -> float:
        """Return the objective that the steps descend: with weight decay, and the same on all replicas."""
        run, moving = self._run(), self._moving()
        value = float(loss)
        if run["kick_replicated"] and _state.in_process_group():
            total = torch.tensor(value, dtype=torch.float64, device=moving[0][1].device)
            torch.distributed.all_reduce(total)
            value = float(total) / torch.distributed.get_world_size()
        sizes = zip(moving, sums([(each, None) for _, each in moving]), strict=True)
        penalty = sum(group["weight_decay"] / 2 * squares for (group, _), (_, squares) in sizes)
        return penalty + (-value if run["maximize"] else value)

    def _kick_from_anchor(self, run: _state.Group, value: float) -> None:
        run["kick_step"] += 1
        seed, step, movable = run["kick_seed"], run["kick_step"], self._movable()
        set_marks(list(self._watched().values()))  # the stall test is off, so its copy holds the anchor
        squares = sum(
            norm([noise]) ** 2
            for index, parameter in movable.items()
            for noise, _ in with_noise(stream(seed, Purpose.KICK, step, index), flat(parameter))
        )
        # A point on the sphere in two more dimensions, without those two, is uniform in the ball.
        squares += norm([normal(stream(seed, Purpose.BALL, step, 0), 0, 2, torch.device("cpu"))]) ** 2
        deviation = float(torch.tensor((run["kick_radius"] or _BALL_RADIUS) / math.sqrt(squares), dtype=torch.float32))
        for index, parameter in movable.items():
            kick(parameter, deviation, seed, step, index)
        self._leave_out(index for index, _, _ in _state.numbered(self.param_groups) if index not in movable)
        slowest = min(float(group["lr"]) for group, _ in self._moving())
        run["pgd_test_after"] = run["pgd_t_thresh"] or max(200, math.ceil(100 / slowest))
        run.update(pgd_anchor_value=value, pgd_since_kick=0, kick_count=run["kick_count"] + 1)

    def _return_to_anchor(self) -> None:
        for _, parameter in self._moving():
            state = self.state[parameter]
            if "kick_mark" in state:
                parameter.copy_(state["kick_mark"])
            if state.get("momentum_buffer") is not None:
                state["momentum_buffer"].zero_()

    def _fingerprint(self) -> tuple[float, float]:
        """Return two lengths that differ between batches. Unlike the loss, they are the same on all replicas."""
        gradients = [flat(parameter.grad) for parameter in self._movable().values() if parameter.grad is not None]
        return norm(gradients), norm(gradient[::2] for gradient in gradients)

    def _begin_trial(self, run: _state.Group) -> None:
        run.update(pgd_closure="on trial", pgd_fingerprint=self._fingerprint())

    def _passes_trial(self, run: _state.Group) -> bool:
        """Tell whether the closure repeated itself. If not, take back the paper's kick and hand over to `Perturbed`."""
        pairs = zip(self._fingerprint(), run["pgd_fingerprint"], strict=True)
        # A gradient of zero even after a kick is a plateau. It proves nothing of the closure, and is no minimum.
        exact = run["pgd_fingerprint"][0] > 0 and all(math.isclose(new, old, rel_tol=1e-5) for new, old in pairs)
        run["pgd_closure"] = "exact" if exact else "noisy"
        if not exact and run["pgd_since_kick"] == 0:
            self._return_to_anchor()
        return exact
