"""Both ends of the spectrum of a model's Hessian, to a stated accuracy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from unsaddle._curvature import Setting
from unsaddle._curvature.hessian import Hessian, Scheme
from unsaddle._curvature.lanczos import Lanczos, Ritz, overlap_quantile
from unsaddle._inputs import make_setting
from unsaddle._objective import BudgetSpent, Vector, norm
from unsaddle.torch._source import ModelSource

ACCURACY, FLOOR = 0.01, 1e-5  # shares of the eigenvalue, and of the norm
FAILURE_PROBABILITY = 0.01  # for each end, on the least favourable spectrum
_MOST_STEPS = 10_000
PARAMETERS = "the model's parameters"


class NoCurvature(ValueError):
    """A product is not finite."""


class End(NamedTuple):
    value: float
    vector: Vector


class Ends(NamedTuple):
    lowest: End
    highest: End
    converged: bool
    exact: bool  # the products were autograd's
    runners_up: list[End]  # the next lowest pairs, of no stated accuracy


def _hessian(setting: Setting, x: Vector) -> tuple[Hessian, bool]:
    """The Hessian, and whether a product of autograd's agrees with a difference of gradients."""
    objective = setting.objective
    hessian = Hessian(setting, objective.begin(x, setting.streams, PARAMETERS), Scheme(objective.source.has_products))
    return hessian, hessian.passes_check()


@contextmanager
def trusted_hessian(setting: Setting, x: Vector) -> Iterator[Hessian]:
    """Autograd's products if they pass the check, else differences.

    In single precision a difference needs a step so long that it crosses the kinks of a ReLU network. So a failed
    check is repeated, and differences are taken, in double precision.
    """
    objective, source = setting.objective, setting.objective.source
    assert isinstance(source, ModelSource)
    hessian, trusted = _hessian(setting, x)
    if not trusted and objective.precision > 1e-10:
        with source.in_double_precision() as wide_source:
            if wide_source is not source:
                wide_setting = make_setting(wide_source, {}, rng=setting.streams)
                wide_setting.objective.spend = objective.spend  # type: ignore[method-assign]
                with trusted_hessian(wide_setting, wide_source.vectors.array(x)) as wide:
                    if not (wide.exact and hessian.exact):
                        yield wide
                        return
                del wide  # and with it its graph
                trusted = True
    if not trusted:
        hessian.sharpen(1.0, None)
    yield hessian


def find_ends(setting: Setting, x: Vector, share: float, floor: float, runners_up: int = 0) -> Ends:
    """The extreme eigenpairs, each value good to `share` of itself or `floor` of the norm.

    A small residual shows only that some eigenvalue is near. The run goes on until the random start would have had to
    be almost orthogonal to any eigenvector beyond that margin.
    """
    with trusted_hessian(setting, x) as hessian:
        objective, vectors = hessian.objective, hessian.objective.vectors
        start = vectors.normal(setting.streams["lanczos"], objective.size)
        lanczos = Lanczos(hessian, start, vectors, costly=True)
        needed = -math.log(overlap_quantile(FAILURE_PROBABILITY, objective.size))
        pairs: dict[int, Ritz] = {}
        open_sides = {1, -1}
        while open_sides and lanczos.steps < _MOST_STEPS and _can_afford(setting, hessian, lanczos):
            lanczos.step()
            if not lanczos.finite:
                raise NoCurvature(f"the gradient is not finite beside {PARAMETERS}, so the loss has no curvature")
            now = {1: lanczos.ritz(0), -1: lanczos.ritz(-1)}
            size = max(-now[1].value, now[-1].value)
            for side, ritz in now.items():
                if side in open_sides or lanczos.all_kept:
                    pairs[side] = ritz
                margin = max(share * abs(ritz.value) / (1 + share), floor * size)
                if lanczos.exhausted or lanczos.evidence(ritz.value - side * margin, side) >= needed:
                    open_sides.discard(side)
        if not pairs:
            raise BudgetSpent
        free = lanczos.steps if lanczos.all_kept else 0  # further vectors would cost products
        wanted = [pairs[1], pairs[-1], *(lanczos.ritz(k) for k in range(1, min(1 + runners_up, free)))]
        lowest, highest, *others = (_end(setting, lanczos, ritz) for ritz in wanted)
    return Ends(lowest, highest, not open_sides, hessian.exact, others)


def _end(setting: Setting, lanczos: Lanczos, ritz: Ritz) -> End:
    vector = lanczos.combine(ritz.coefficients)
    return End(ritz.value, setting.objective.vectors.array(vector / norm(vector)))


def _can_afford(setting: Setting, hessian: Hessian, lanczos: Lanczos) -> bool:
    """Whether the budget covers one more step, and the steps that rebuild the two vectors afterwards."""
    again = 2 * max(lanczos.steps - lanczos.room, 0)
    return setting.objective.evaluations + (1 + again) * (1 if hessian.exact else 2) <= setting.objective.maxfev
