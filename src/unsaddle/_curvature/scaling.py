"""A scale for each variable, from a few Hessian-vector products."""

import math

from .._objective import Objective, Point, Vector, Vectors, largest, norm, ratio
from .hessian import Hessian

_PROBES, _MOST_PROBES, _MOST_ROUNDS = 5, 9, 10
# Row norms from a few products scatter. Within this factor of the median they count as equal.
_SCATTER = 3.0
UNEVEN = 20.0
UNIT_MISMATCH = 100.0
SCALING_FAILED = 1e3  # a balanced Hessian has a norm near one
# Logs of the factors by which rows differ from the median.
_ALIKE, _MILD = 0.3, math.log(UNIT_MISMATCH)


def spread(squares: Vector, vectors: Vectors) -> tuple[float, float]:
    """By what factors the entries that are not zero reach below and above their median, given their squares."""
    if not 0 < (typical := vectors.median(squares)) < math.inf:
        return 1.0, 1.0
    squares = vectors.xp.where(squares > 0, squares, typical)
    return math.sqrt(typical / float(squares.min())), math.sqrt(float(squares.max()) / typical)


def natural_sizes(objective: Objective, point: Point, scale: Vector) -> Vector | None:
    """The size of each variable as its curvature `scale` shows it; None if that is about what is assumed already.

    A variable in large units changes the objective within a tiny distance, and steps of the usual length would
    pass over everything. Sizes only shrink: a variable without curvature is not therefore a large one.
    """
    x, f, _ = point
    assumed = objective.lengths(x, objective.x_scale)
    # In scaled coordinates all variables have one size. The point and the value show it, unless they are zero.
    scaled = assumed / scale
    if ratio(scaled) < UNIT_MISMATCH and objective.scale is objective.x_scale:
        return None
    least, typical = float(scaled.min()), objective.vectors.median(scaled)
    by_value = min(math.sqrt(max(abs(f), objective.first_value - f)), typical)
    shown = max(largest(objective.lengths(x, 0.0) / scale), by_value)
    sizes = scale * (max(least, shown) if shown > 1e-3 * least else typical)
    sizes = objective.vectors.xp.where(sizes < assumed / UNIT_MISMATCH, sizes, objective.x_scale)
    change = objective.lengths(x, sizes) / objective.lengths(x)
    return sizes if float(change.min()) < 3 / UNIT_MISMATCH or float(change.max()) > 10 * UNIT_MISMATCH else None


def trusted_scale(hessian: Hessian, scale: Vector) -> Vector:
    """`scale`, cut down for the variables whose curvature is slight enough to be a by-product of the gradient.

    Dropping the scale altogether would hide all that happens among variables in small units.
    """
    point, lengths = hessian.point, hessian.lengths
    residual = hessian.setting.domain.residual(point.x, hessian.setting.gradient(point))
    explained = 30 * (float(abs(residual) @ lengths) + hessian.objective.noise(point.f))
    return scale.clip(max=(lengths / math.sqrt(explained or 1e-300)).clip(min=float(scale.min())))


def _feasible_signs(hessian: Hessian, movable: Vector | None) -> Vector:
    """Random entries of size 0.5 to 1 that point away from the nearest bounds."""
    signs, tiny, x = hessian.setting.signs(), 1e-9 * hessian.lengths, hessian.point.x
    if (limits := hessian.objective.limits) is not None:
        signs = signs * (1 - 2 * ((x + tiny * signs > limits[1]) | (x + tiny * signs < limits[0])))
    return signs if movable is None else signs * movable


def slopes_show_units(hessian: Hessian, gradient: Vector, movable: Vector | None) -> bool:
    """Whether the variables with by far the largest slopes are also far stiffer than the typical ones.

    Units make them so, by the square of the slopes' ratio. Many terms in a sum, a factor that starts small, or a steep
    wall such as two atoms that overlap, do so by about that ratio at most. Each group is judged by its own block of the
    Hessian: the block between two groups says nothing of which is the stiffer.
    """
    sizes, signs, stiffness, slopes = abs(gradient), _feasible_signs(hessian, movable), [], []
    for group in (sizes > largest(sizes) / 3, (sizes <= hessian.objective.vectors.median(sizes)) & (sizes > 0)):
        u = signs * group
        stiffness.append(norm(hessian(u) * group) / (norm(u) or 1.0))
        slopes.append(norm(gradient * u) / (norm(u) or 1.0))
    return not stiffness[0] < UNEVEN * max(UNEVEN, slopes[0] / (slopes[1] or math.inf)) * stiffness[1]


def mild_scale(hessian: Hessian, movable: Vector | None) -> Vector | None:
    """A scale from the norms of the Hessian's rows that speeds a descent up; 1 if the rows are alike.

    None if they differ as widely as units do, which takes `balance`.
    """
    vectors, mask = hessian.objective.vectors, 1.0 if movable is None else movable

    def sample(probes: int) -> Vector:
        return sum((hessian(_feasible_signs(hessian, movable)) * mask) ** 2 for _ in range(probes))

    def logs(squares: Vector) -> Vector:
        """The log of each row's norm over the median's; 0 for a row of zeros."""
        typical = vectors.median(squares) or 1.0
        return vectors.xp.log(vectors.xp.where(squares == 0, typical, squares) / typical) / 2

    halves = sample(2), sample(2)
    first, second = map(logs, halves)
    # What two independent estimates share is the rows' own spread; the rest is chance.
    shared = float((first * second).mean() - first.mean() * second.mean())
    rows = logs(total := sum(halves))
    if shared < _ALIKE**2 and float(rows.max()) < math.log(UNEVEN / _SCATTER) and float(rows.min()) > -_MILD:
        return 1.0
    rows = logs(total + sample(4))
    return vectors.xp.exp((rows.clip(-_ALIKE, _ALIKE) - rows) / 2) if largest(rows) < _MILD else None


def balance(hessian: Hessian, movable: Vector | None, known: Vector = 1.0) -> tuple[Vector, bool]:
    """The scale that brings the norm of each row of the Hessian near one, and whether the `known` one was uneven.

    This is Ruiz's iteration with the row norms estimated from random products. A row that is only the error of the
    differences is left as it is: scaled up, it would pass for curvature.
    """
    vectors, mask = hessian.objective.vectors, 1.0 if movable is None else movable
    scale, uneven = 0 * hessian.point.x + known, False
    first_rows, even = None, scale
    for _ in range(_MOST_ROUNDS):
        squares = 0 * scale
        for probes in range(1, _MOST_PROBES + 1):
            signs = _feasible_signs(hessian, movable)
            u = signs * scale / max(largest(signs), 1e-300)
            product = hessian(u)
            squares += (scale * product * mask) ** 2
            rows = (squares / probes) ** 0.5
            typical = vectors.median(rows)
            if not 0 < typical < math.inf:
                return scale, uneven
            ratios = vectors.xp.where(rows > 0, rows / typical, 1.0)
            # Among many rows some come out small by chance, so a near miss gets more probes.
            least = float(ratios.min())
            if (probes > 1 and least > 1 / UNEVEN) or (probes >= _PROBES and least < 1 / (_SCATTER * UNEVEN)):
                break
        if not hessian.exact and (least <= 1 / UNEVEN or uneven):
            errors = abs(scale * hessian.error(u, product)) / typical
            # Only an error beyond the usual one holds a row back, and none makes a row look large.
            padded = ratios + 1e4 * errors
            trusted = vectors.xp.minimum(padded / (vectors.median(padded) or 1.0), ratios.clip(min=1.0))
            ratios = vectors.xp.where(errors > 0.1 * ratios, ratios.clip(min=1.0), trusted)
        scale = scale / math.sqrt(typical)
        if first_rows is None:
            first_rows, even = rows / typical, scale
        elif largest(first_rows * scale / even) * float((scale / even).min()) > SCALING_FAILED:
            return even, False  # rows of mere rounding have taken over, and the steps of the real ones are lost
        if float(ratios.min()) > 1 / UNEVEN and float(ratios.max()) < UNEVEN:
            break
        scale, uneven = scale * (ratios.clip(1 / _SCATTER, _SCATTER) / ratios) ** 0.5, True
    return scale, uneven
