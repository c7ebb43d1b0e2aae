"""How the lecture's methods end: what they refuse, when they have gone far enough, and what they say."""

import math

from .._curvature import Examiner, Finding, Kind, Setting
from .._curvature.setting import GTOL
from .._objective import Point, Vector, largest, norm
from .._result import Status
from .run import Outcome, Run
from .stopping import gradient_goal

_GAIN_SHARE = 1e-6

NEEDS_FIXED = (
    "the objective is random, and a certificate needs a fixed objective. Pass the full one as fun and the random "
    "gradient as options['sample'], or call classify on it at x"
)


def refuse_bounds(setting: Setting, name: str) -> None:
    if setting.objective.limits is not None:
        raise ValueError(f"method {name!r} does not support bounds: use method='auto'")


def goal_for(setting: Setting, peak: float, floor: float) -> float:
    """The gradient norm at which to ask for a verdict, given its `peak` and the `floor` that rounding sets."""
    return setting.gtol if setting.gtol is not None else max(float(gradient_goal(peak)), floor)


def gradient_floor(setting: Setting, x: Vector, smoothness: float) -> float:
    """The gradient norm that noise, or the rounding of `x`, explains."""
    objective = setting.objective
    return 4 * objective.precision * smoothness * norm(x) + 4 * norm(objective.g_noise + 0 * x)


def examine(examiner: Examiner, point: Point, converged: bool) -> tuple[Finding, int]:
    """The finding at `point`, and the evaluations made before it.

    A run knows more than a lone point does. Where the gradient is not small, it must have `converged` as far as its
    steps can, and what is left to gain must be little beside what it has gained.
    """
    setting, objective = examiner.setting, examiner.setting.objective
    spent, finding = objective.evaluations, examiner.examine(point)
    if finding.kind is not Kind.MINIMUM or finding.spectrum is None or setting.gtol is not None:
        return finding, spent
    if setting.grad_norm(finding.point) <= GTOL:
        return finding, spent
    point, gain, fault = finding.point, finding.spectrum.newton(None).gain, ""
    enough = max(GTOL, gradient_floor(setting, point.x, finding.certificate(setting).lambda_max))
    if gain > max(objective.noise(point.f), _GAIN_SHARE * (objective.first_value - point.f)):
        fault = f"a Newton step would still gain about {gain:.2g}"
    elif not converged and setting.grad_norm(point) > enough:
        fault = f"the gradient is above {enough:.2g}"
    return Finding(Kind.NOT_STATIONARY, fault, point, finding.spectrum) if fault else finding, spent


def out_of_steps(run: Run, finding: Finding, spent_before: int, advice: str) -> Outcome:
    """The outcome at the last iterate allowed. `advice` is for a point that is not stationary."""
    outcome = run.conclude(finding, spent_before)
    if finding.kind is not Kind.NOT_STATIONARY:
        return outcome
    lowest, highest = outcome.certificate.lambda_min, outcome.certificate.lambda_max
    near = math.isfinite(highest) and lowest >= -1e-2 * highest
    if near and finding.spectrum is not None:
        near = largest(finding.spectrum.newton(None).step / run.setting.objective.lengths(finding.point.x)) <= 0.5
    where = "x seems to be near a minimum but is" if near else "x is"
    message = f"after {run.nit} steps {where} not stationary: {finding.message}. {advice}"
    return outcome._replace(status=Status.BUDGET, message=message)
