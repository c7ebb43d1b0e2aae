"""The outcome of examining a point, and the certificate made from it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._objective import Point, Vector, norm
from .certificate import Certificate, Kind
from .setting import Setting
from .spectrum import Spectrum

LEADS_UP = "the point is stationary and every feasible direction leads up"
LEVELS_OFF = (
    "the objective only levels off and does not rise again, so its minimum may lie at infinity, as with separable "
    "data. Add a penalty or bounds"
)
RAN_AWAY = (
    "rounding stopped the descent far along a nearly flat valley: the problem is badly conditioned, or its minimum "
    "lies at infinity. Centre and scale the data, give jac, or add a penalty"
)
LOST_PRECISION = (
    "the objective loses precision fast on the way here, and its rounding now hides any slope, so the minimum may lie "
    "at infinity. Add a penalty or bounds, or use a formula that cancels less"
)
PLATEAU = "the objective is flat in every direction, as far as probed: a plateau. Start elsewhere, or set x_scale"
HIDDEN = (
    "rounding or noise hides the answer: a way down cannot be ruled out, yet no step "
    "gains more than the noise. Use float64, remove a large constant, or loosen htol"
)
NO_CURVATURE = "the gradient is not finite beside this point, so the objective is not smooth there"


@dataclass
class Finding:
    kind: Kind
    message: str
    point: Point
    spectrum: Spectrum | None = None
    degenerate: bool = False
    direction: Vector | None = None
    curvature: float = 0.0  # along `direction`
    lower: Point | None = None  # a lower point that a probe came upon
    bad_derivatives: bool = False
    figures: dict[str, Any] = field(default_factory=dict)  # those that differ from the spectrum's

    @property
    def may_be_stranded(self) -> bool:
        """Whether the verdict is one that a descent earns by stepping too far, onto level ground."""
        return self.message is LEVELS_OFF or self.message is PLATEAU

    @property
    def rests_on_flats(self) -> bool:
        """Whether the verdict is that flat directions showed nothing."""
        return self.message is PLATEAU or (self.kind is Kind.MINIMUM and self.degenerate)

    @classmethod
    def all_fixed(cls, point: Point) -> Finding:
        return cls(Kind.MINIMUM, "the bounds hold every variable", point)

    def certificate(self, setting: Setting, spent_before: int = 0) -> Certificate:
        objective, spectrum = setting.objective, self.spectrum
        fields: dict[str, Any] = {}
        if spectrum is not None and spectrum.finite:
            fields = spectrum.figures() | {"approximate": spectrum.hessian.approximate} | self.figures
        if self.direction is not None and 0 < norm(self.direction) < math.inf:
            unit = self.direction / norm(self.direction)
            entries = objective.vectors.host(unit)
            order = np.argpartition(-abs(entries), min(3, len(entries) - 1))[:4]
            order = order[np.argsort(-abs(entries[order]), kind="stable")]
            shown = order[abs(entries[order]) >= 0.1 * abs(entries[order[0]])]
            fields["dominant"] = tuple((objective.layout.name(index), float(entries[index])) for index in shown)
            fields["direction"] = objective.source.unflatten(unit)
        grad_norm = math.nan if self.point.g is None else setting.grad_norm(self.point)
        spent = objective.evaluations - spent_before
        return Certificate(self.kind, self.message, self.degenerate, grad_norm, nfev=spent, **fields)
