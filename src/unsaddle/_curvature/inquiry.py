"""The state of one pass at a verdict, and the findings that any of its questions may end in."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._descent import InverseHessian
from .._objective import Vector, largest, norm
from .certificate import Kind
from .face import Face
from .faults import roughness, wrong_gradient
from .finding import HIDDEN, PLATEAU, Finding
from .flats import rises_somewhere
from .probes import FEW_VARIABLES, Outcome, Prober, Ray
from .spectrum import Newton, Spectrum


class Course(NamedTuple):
    """What a descent knows when it asks for a verdict."""

    origin: Vector
    drift: Vector  # the way that it went after the gradient had become small
    metric: InverseHessian
    allowed_gain: float  # what may be left, given how far the value has come
    estimate: Newton | None  # its own idea of the Newton step
    stalled: bool  # it can go no further
    may_polish: bool  # it would rather converge further than settle for a degenerate verdict


class Doubt(Exception):
    """The products are not good enough for a verdict. Another pass follows, with measured noise and searched steps."""

    def __init__(self, about_scale: bool = False) -> None:
        self.about_scale = about_scale


class Inquiry:
    """`restrict` gives the spectrum of fewer variables. Without a `course` the point is judged on its own."""

    def __init__(
        self, restrict: Callable[[Vector], Spectrum], face: Face, spectrum: Spectrum, course: Course | None
    ) -> None:
        self.restrict, self.face, self.spectrum, self.course = restrict, face, spectrum, course
        self.setting, self.objective, self.point = spectrum.setting, spectrum.objective, spectrum.point
        self.hessian = spectrum.hessian
        self.figures: dict[str, Any] = {}  # those that differ from the spectrum's
        self.edges: list[Vector] = []  # directions to probe besides the spectrum's flat ones
        self.well_in_noise = False  # slopes confirm negative curvature, but the value cannot

    def find_newton_step(self) -> None:
        """The step, its share of the variables' size, and a prober that allows for its gain."""
        spectrum, course = self.spectrum, self.course
        step, gain = spectrum.newton(course.estimate if course else None)
        self.newton = Newton(self.setting.domain.feasible(self.point.x, step) + self.face.step, gain + self.face.gain)
        self.step_share = largest(self.newton.step / self.hessian.lengths)
        slide = math.inf if self.setting.gtol is not None else course.allowed_gain if course else 0.0
        noise = spectrum.slope_noise()  # slopes lost in it have a gain too
        unseen = spectrum.dimension * noise * noise / spectrum.size if spectrum.size else 0.0
        unseen = min(unseen, 100 * max(self.newton.gain, self.objective.noise(self.point.f)))
        self.prober = Prober(self.setting, self.point, self.newton.gain + unseen, slide, hasty=course is not None)
        self.prober.spectrum = spectrum

    def finding(self, kind: Kind, message: str, **details: Any) -> Finding:
        return Finding(kind, message, self.point, self.spectrum, figures=self.figures, **details)

    def doubt(self) -> None:
        if not self.hessian.careful:
            raise Doubt

    def measure_noise(self) -> None:
        self.setting.refine(self.point)
        if self.hessian.noise_swamps(self.spectrum.scale, self.spectrum.size):
            self.doubt()

    def fault(self, *, kinks: bool = True) -> Finding | None:
        """The finding if the objective is not smooth here, or disagrees with its gradient."""
        self.measure_noise()
        if kinks and (message := roughness(self.setting, self.point)):
            return Finding(Kind.UNDECIDED, message, self.point)
        if message := wrong_gradient(self.setting, self.point):
            return Finding(Kind.UNDECIDED, message, self.point, bad_derivatives=True)
        return None

    def unresolved(self, message: str = HIDDEN) -> Finding:
        self.doubt()
        return self.fault() or self.finding(Kind.UNDECIDED, message)

    def would_polish(self) -> bool:
        """Whether the descent would go on if asked, and has something left to gain."""
        objective = self.objective
        if not (self.course and self.course.may_polish):
            return False
        if any(objective.declared):  # slopes still guide a descent where values no longer do
            return self.setting.grad_norm(self.point) > 12 * largest(objective.g_noise + 0 * self.point.x)
        return self.newton.gain > 100 * objective.noise(self.point.f)

    def _beyond_tolerance(self) -> bool:
        return self.spectrum.lowest < -self.spectrum.tolerance * self.spectrum.size

    def witness(self, direction: Vector, curvature: float, sides: tuple[float, ...] = (1.0, -1.0)) -> Finding | None:
        """Confirm negative curvature by a real fall."""
        prober, (x, f, _) = self.prober, self.point
        if len(sides) == 2 and float(prober.gradient @ direction) > 0:
            direction = -direction
        if self.setting.gtol is not None and not self.spectrum.within_tolerance():
            # A loose gtol leaves a large gain, which must not excuse curvature below the tolerance.
            prober = Prober(self.setting, self.point, 0.0, math.inf, hasty=self.course is not None)
        visible = math.sqrt(200 * prober.threshold / max(-curvature, 1e-300)) * largest(direction / prober.lengths)
        for side in sides:
            ray = prober.ray(side * direction, max(visible, 1e-6))
            if ray.outcome in (Outcome.RISES, Outcome.LEVEL) and self.hessian.careful and not self.well_in_noise:
                self.well_in_noise = self._beyond_tolerance() and prober.slopes_show_well(ray)
            if ray.outcome is not Outcome.FALLS:
                continue
            self.measure_noise()
            if ray.point.f < f - prober.threshold or prober.ray(ray.point.x - x).goes_down:
                # Differences find some curvature even where there is none; then the fall does not match it.
                fall, expected = f - ray.point.f, -curvature * norm(ray.point.x - x) ** 2 / 2
                return self._saddle(ray, curvature, degenerate=not 0.1 * expected < fall < 4 * expected)
        return None

    def lower_ground(self, ray: Ray) -> Finding:
        """The finding once a probe along a flat direction has gone down."""
        spectrum = self.spectrum
        if fault := self.fault(kinks=False):
            return fault
        if ray.outcome is Outcome.SLIDES:
            lower = self.prober.stride(ray.point) if self.course else None
            return self.finding(Kind.NOT_STATIONARY, "the objective still slopes along a flat direction", lower=lower)
        level_nearby = spectrum.all_flat and not (spectrum.negative and spectrum.rescaled)
        if not self.course and ray.distance > 0.1 and level_nearby and not self.prober.starts_here(ray):
            return self.finding(Kind.UNDECIDED, PLATEAU)
        return self._saddle(ray, min(0.0, spectrum.lowest_direction()[1]) if spectrum.dimension else 0.0, True)

    def _saddle(self, ray: Ray, curvature: float, degenerate: bool) -> Finding:
        spectrum, face = self.spectrum, self.face
        kind, way = Kind.SADDLE, "along a flat direction" if degenerate else "along a direction of negative curvature"
        if not (self.course or face.holds_any or face.inward is not None or spectrum.curves_up()):
            unsettled, others = spectrum.unsettled_near_maximum(), [spectrum.scale * self.setting.signs()]
            # Differences can lend a variable curvature that it does not have, so a few are each tried alone.
            if self.objective.differences and self.objective.size <= FEW_VARIABLES:
                others.extend(np.eye(self.objective.size))
            tangents = [self.setting.domain.tangent(self.point.x, direction) for direction in others]
            if not rises_somewhere(self.prober, [*unsettled, *tangents]):
                kind, way, degenerate = Kind.MAXIMUM, "in every direction", degenerate or bool(unsettled)
        return self.finding(
            kind,
            f"the objective falls {way}",
            degenerate=degenerate,
            direction=ray.point.x - self.point.x,
            curvature=curvature,
            lower=self.prober.stride(ray.point) if self.course else None,
        )
