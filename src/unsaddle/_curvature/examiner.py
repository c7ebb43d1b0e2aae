"""Chooses how to look at the curvature of a point, and looks again more carefully when in doubt."""

import math
from typing import NamedTuple

import numpy as np

from .._objective import Array, Point, Vector, largest, ratio
from .certificate import Kind
from .dense import DenseHessian
from .face import Face, face_at, unfixed
from .finding import Finding
from .frame import Frame, frame_of
from .hessian import Hessian, Scheme
from .inquiry import Course, Doubt, Inquiry
from .invariance import confirm_invariance
from .krylov import KrylovHessian
from .large_units import lengthen_sizes
from .offset import is_outsize, shorten_lengths
from .scaling import UNIT_MISMATCH, balance, mild_scale, natural_sizes, slopes_show_units, trusted_scale
from .setting import Setting
from .spectrum import Spectrum
from .verdict import reach_verdict

# Lanczos needs about this many products anyway.
ALWAYS_DENSE = 20
# Beyond this the eigendecomposition and the memory of a matrix outweigh any saving in products.
_NEVER_DENSE = 500
_DENSE_IN_DOUBT = 200
_MOST_RESIZINGS = 4


class Survey(NamedTuple):
    source: DenseHessian | KrylovHessian
    face: Face
    spectrum: Spectrum


class Examiner:
    """`doubt` is the share of the variables' size by which the points may be off, as a descent's are."""

    def __init__(self, setting: Setting, doubt: float = 0.0) -> None:
        self.setting, self._doubt, objective = setting, doubt, setting.objective
        self.scheme = Scheme(exact=objective.source.has_products)
        self.size = objective.size
        if objective.limits is not None:
            self.size = int((objective.limits[1] > objective.limits[0]).sum())
        self._unfixed: Vector | None = None
        self._resizes, self._shortenings, self._lengthenings = True, 0, 0
        self._lengths_checked_at: Vector = None

    def _select(self, point: Point) -> None:
        """Choose the variables whose curvature matters."""
        objective = self.setting.objective
        self._unfixed = unfixed(objective, point)
        self.size = objective.size if self._unfixed is None else round(float(self._unfixed.sum()))

    @property
    def _indices(self) -> Array:
        if self._unfixed is None:
            return np.arange(self.size)
        return np.flatnonzero(self.setting.objective.vectors.host(self._unfixed))

    @property
    def is_large(self) -> bool:
        """Whether doubts must be settled without a matrix, and L-BFGS remembers far fewer steps than variables."""
        return self.size > _DENSE_IN_DOUBT

    def goes_dense(self, steps_taken: int) -> bool:
        """A matrix is formed where Lanczos would save little, or where a slow descent has cost several already."""
        if self.setting.objective.source.has_matrix:
            return self.size <= _NEVER_DENSE
        if self.setting.objective.scale is not self.setting.objective.x_scale:
            return self.size <= max(_DENSE_IN_DOUBT, min(steps_taken // 4, _NEVER_DENSE))
        return self.size <= min(max(ALWAYS_DENSE, steps_taken // 4), _NEVER_DENSE)

    def _survey(self, hessian: Hessian, dense: bool, budget: float, frame: Frame) -> Survey:
        setting, point = self.setting, hessian.point
        if hessian.noisy and (self.scheme.share is None or (math.isinf(budget) and not hessian.careful)):
            hessian.sharpen(hessian.lengths, self._unfixed)  # the usual steps would show nothing but noise
        source: DenseHessian | KrylovHessian
        source = DenseHessian(hessian, self._indices) if dense else KrylovHessian(hessian, self._unfixed, budget, frame)
        find_scale = source.slope_scale if isinstance(source, DenseHessian) else lambda: source.scale
        face = face_at(setting.objective, point, setting.gradient(point), find_scale, self._doubt)
        if isinstance(source, KrylovHessian) and face.inward is not None:
            # Any other change of coordinates would bend the feasible cone.
            source.frame = Frame(frame.scale, final=frame.final)
        return Survey(source, face, source.spectrum(face.movable))

    def _survey_in_natural_units(self, hessian: Hessian, dense: bool, budget: float, frame: Frame) -> Survey:
        """Survey, and again with other steps for as long as the result says that the variables' sizes were off."""
        objective = self.setting.objective
        for _ in range(_MOST_RESIZINGS):
            survey = self._survey(hessian, dense, budget, frame)
            if isinstance(survey.spectrum.scale, float) or not self._resizes or not survey.spectrum.size > 0:
                return survey
            sizes = natural_sizes(objective, hessian.point, survey.spectrum.unit_scale)
            if sizes is not None and isinstance(survey.source, DenseHessian):
                sizes = natural_sizes(objective, hessian.point, survey.source.face_value_scale())
            if sizes is None:
                return survey
            objective.scale, self.scheme.share = sizes, None
            if not objective.differences:
                objective.forget_noise()
            hessian.resize()
            if hessian.exact or objective.differences:  # their products do not depend on the sizes
                return survey
        # Curvature that grows as the steps shrink is a kink's, and says nothing about size.
        objective.scale, self._resizes = objective.x_scale, False
        hessian.resize()
        return self._survey(hessian, dense, budget, frame)

    def _hessian_on_the_way(self, point: Point) -> Hessian:
        """The Hessian where no slope holds a variable at its bound."""
        self._select(point._replace(g=0 * point.x))
        return Hessian(self.setting, point, self.scheme)

    def look(self, point: Point, dense: bool, budget: float, scale: Vector = 1.0) -> Survey:
        """The curvature at a point on the way, for a step or a better `scale`.

        It takes at most `budget` steps of Lanczos, and gives no verdict.
        """
        hessian, frame = self._hessian_on_the_way(point), Frame(scale)
        survey = self._survey_in_natural_units(hessian, dense, budget, frame)
        if hessian.noise_swamps(survey.spectrum.scale, survey.spectrum.size):
            hessian.sharpen(survey.spectrum.unit_scale, self._unfixed)
            survey = self._survey(hessian, dense, budget, frame)
        return survey

    def mild_scale(self, point: Point) -> Vector | None:
        """A scale for a descent from a few plain products; None where that takes a proper `look`."""
        objective = self.setting.objective
        hessian = self._hessian_on_the_way(point)
        if hessian.noisy or objective.scale is not objective.x_scale or not isinstance(objective.scale, float):
            return None
        return mild_scale(hessian, self._unfixed)

    def first_scale(self, point: Point) -> Vector | None:
        """A scale for the variables at a start whose slopes differ widely; None if the curvature shows none.

        The slopes size the steps. The scale must be accurate: one that broke a symmetry would change the path.
        """
        objective, (x, f, g) = self.setting.objective, point
        hessian = self._hessian_on_the_way(point)
        if f and objective.diff_step is None and not objective.differences:
            shares = objective.vectors.xp.where(g == 0, 1.0, abs(f) / (abs(g) * hessian.lengths))
            hessian.steps = hessian.steps * shares.clip(1e-3 * abs(x) / hessian.lengths + 1e-20, 0 * x + 1e5)
        if self.size > 4 and not slopes_show_units(hessian, self.setting.gradient(point), self._unfixed):
            return None
        if self.size > ALWAYS_DENSE:
            scale, uneven = balance(hessian, self._unfixed)
            uneven = uneven and ratio(scale) > UNIT_MISMATCH
            if not uneven or self.is_large:
                return scale if uneven else None
        dense = DenseHessian(hessian, self._indices)
        if not dense.matrix.any():
            return None
        if (sizes := natural_sizes(objective, point, scale := dense.face_value_scale())) is not None:
            objective.scale = sizes
        # A variable without slope may be flat rather than soft, and a long step would strand it.
        pull = abs(g) * scale
        return scale.clip(max=largest(scale * (pull >= 1e-3 * largest(pull))))

    def finds_offset(self, point: Point) -> bool:
        """Whether the variables' size was far too long for the objective, and has now been shortened."""
        objective = self.setting.objective
        if self._shortenings == _MOST_RESIZINGS or any(objective.declared) or objective.diff_step is not None:
            return False
        if point.x is self._lengths_checked_at or not shorten_lengths(self.setting, point):
            self._lengths_checked_at = point.x
            return False
        self.scheme, self._shortenings = Scheme(exact=objective.source.has_products), self._shortenings + 1
        return True

    def _finds_large_units(self, finding: Finding) -> bool:
        """Whether variables only looked flat because their size was far too short, and it has now been lengthened."""
        if not (finding.rests_on_flats and finding.spectrum) or self._lengthenings == _MOST_RESIZINGS:
            return False
        if found := lengthen_sizes(finding.spectrum):
            self.scheme.share, self._lengthenings = None, self._lengthenings + 1
        return found

    def examine(self, point: Point, course: Course | None = None, dense: bool | None = None) -> Finding:
        """The verdict on `point`. A descent passes its `course`; without one the point is judged on its own."""
        setting, objective = self.setting, self.setting.objective
        self._select(point)
        if not self.size:
            return Finding.all_fixed(point)
        if objective.differences or objective.measured_at is not None:
            point = setting.refine(point)
        dense = self.goes_dense(0) if dense is None else dense
        frame = frame_of(course.metric) if course and not dense else Frame()
        hessian = Hessian(setting, point, self.scheme)
        while True:
            survey = self._survey_in_natural_units(hessian, dense, math.inf, frame)
            radius = largest(hessian.lengths / survey.spectrum.scale)
            if is_outsize(objective, point.f, survey.spectrum.size * radius * radius) and self.finds_offset(point):
                return self.examine(point, course, dense)
            if not dense and not isinstance(survey.spectrum.scale, float) and not self.is_large:
                dense = True  # a scale estimated from a few products can mistake a flat variable for a soft one
                hessian.resize()
                continue
            try:
                inquiry = Inquiry(survey.source.spectrum, survey.face, survey.spectrum, course)
                finding = confirm_invariance(setting, reach_verdict(inquiry))
                if finding.kind is Kind.MINIMUM and survey.spectrum.hides_units and self.size <= _NEVER_DENSE:
                    return self.examine(point, course, dense=True)
                return self.examine(point, course, dense) if self._finds_large_units(finding) else finding
            except Doubt as doubt:
                dense = dense or self.size <= (_NEVER_DENSE if doubt.about_scale else _DENSE_IN_DOUBT)
                if doubt.about_scale:
                    scale = survey.spectrum.scale
                    frame = Frame(
                        scale if isinstance(scale, float) else trusted_scale(hessian, survey.spectrum.unit_scale),
                        final=True,
                    )
                    hessian.resize()
                    continue
            if self.finds_offset(point):
                return self.examine(point, course, dense)
            setting.refine(point)
            hessian.sharpen(survey.spectrum.unit_scale, self._unfixed)
