"""Both ends of the spectrum of a model's Hessian, to a stated accuracy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from unsaddle._curvature import Setting
from unsaddle._curvature.hessian import Hessian, Scheme
from unsaddle._curvature.lanczos import Lanczos, Ritz, overlap_quantile
from unsaddle._inputs import make_setting
from unsaddle._objective import BudgetSpent, Vector, Vectors, norm
from unsaddle.torch._source import ModelSource

ACCURACY, FLOOR = 0.01, 1e-5  # shares of the eigenvalue, and of the norm
FAILURE_PROBABILITY = 0.01  # for each end, on the least favourable spectrum
_MOST_STEPS = 10_000
_BASIS_ENTRIES, _FEWEST_ROWS = 2**26, 24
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


class _Basis:
    """The first Lanczos vectors, to which all later ones are held orthogonal.

    A network has a few large eigenvalues. The plain recurrence finds them over and over, which doubles its products.
    """

    def __init__(self, hessian: Hessian, vectors: Vectors, size: int) -> None:
        room = min(_BASIS_ENTRIES // size, size, _MOST_STEPS)
        self.room = room if room >= min(size, _FEWEST_ROWS) else 0
        self._hessian, self._vectors = hessian, vectors
        self._rows = vectors.zeros((min(self.room, 64), size))
        self._steps = 0

    def product(self, v: Vector) -> Vector:
        if self._steps == len(self._rows) < self.room:
            self._rows = self._vectors.xp.concatenate([self._rows, self._rows[: self.room - self._steps]])
        if self._steps < self.room:
            self._rows[self._steps] = v
        self._steps += 1
        return self._hessian(v)

    def project(self, v: Vector) -> Vector:
        rows = self._rows[: self._steps]
        return v - (rows @ v) @ rows if self.room else v

    def vector(self, lanczos: Lanczos, ritz: Ritz) -> Vector:
        if len(ritz.coefficients) <= self.room:
            vector = self._vectors.array(ritz.coefficients) @ self._rows[: len(ritz.coefficients)]
        else:
            self._steps = lanczos.kept  # from there on, the recurrence is run again
            vector = lanczos.combine(ritz.coefficients)
        return vector / norm(vector)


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
        basis = _Basis(hessian, vectors, objective.size)
        start = vectors.normal(setting.streams["lanczos"], objective.size)
        lanczos = Lanczos(basis.product, start, vectors, basis.project)
        needed = -math.log(overlap_quantile(FAILURE_PROBABILITY, objective.size))
        pairs: dict[int, Ritz] = {}
        open_sides = {1, -1}
        while open_sides and lanczos.steps < _MOST_STEPS and _can_afford(setting, hessian, lanczos, basis):
            lanczos.step()
            if not lanczos.finite:
                raise NoCurvature(f"the gradient is not finite beside {PARAMETERS}, so the loss has no curvature")
            now = {1: lanczos.ritz(0), -1: lanczos.ritz(-1)}
            size = max(-now[1].value, now[-1].value)
            for side, ritz in now.items():
                if side in open_sides or lanczos.steps <= basis.room:
                    pairs[side] = ritz
                margin = max(share * abs(ritz.value) / (1 + share), floor * size)
                if lanczos.exhausted or lanczos.evidence(ritz.value - side * margin, side) >= needed:
                    open_sides.discard(side)
        if not pairs:
            raise BudgetSpent
        free = lanczos.steps if lanczos.steps <= basis.room else 0  # further vectors would cost products
        wanted = [pairs[1], pairs[-1], *(lanczos.ritz(k) for k in range(1, min(1 + runners_up, free)))]
        lowest, highest, *others = (
            End(ritz.value, setting.objective.vectors.array(basis.vector(lanczos, ritz))) for ritz in wanted
        )
    return Ends(lowest, highest, not open_sides, hessian.exact, others)


def _can_afford(setting: Setting, hessian: Hessian, lanczos: Lanczos, basis: _Basis) -> bool:
    """Whether the budget covers one more step, and the steps that rebuild the two vectors afterwards."""
    again = 2 * (lanczos.steps - lanczos.kept) if lanczos.steps >= basis.room else 0
    return setting.objective.evaluations + (1 + again) * (1 if hessian.exact else 2) <= setting.objective.maxfev
