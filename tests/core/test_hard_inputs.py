"""The kinds of objective that defeat minimizers, each with its known answer, in every framework."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from sklearn.datasets import load_iris

from tests.core.frameworks import WAYS, classify, minimize
from unsaddle import Status


class Case(NamedTuple):
    formula: Any
    x0: Any
    answer: Any
    tolerance: float = 1e-6
    bounds: Any = None
    degenerate: bool | None = None


def data(xp, *values):
    return xp.asarray(np.array(values, dtype=float))


def single(xp, x):
    return x.float() if xp.__name__ == "torch" else x.astype("float32")


def bent_molecule(xp, x):
    first, second = x[3:6] - x[:3], x[6:] - x[:3]
    lengths = xp.sqrt(first @ first), xp.sqrt(second @ second)
    cosine = first @ second / (lengths[0] * lengths[1])
    return 5 * (lengths[0] - 1) ** 2 + 5 * (lengths[1] - 1) ** 2 + (cosine - np.cos(np.radians(104))) ** 2


def two_means(xp, means):
    points = data(xp, -2.6, -2.0, -1.4, 3.4, 4.0, 4.6)
    return -xp.logaddexp(-((points - means[0]) ** 2) / 2, -((points - means[1]) ** 2) / 2).sum()


def free_mixture(shared_width):
    """Two clusters. From equal means the way down is a curved valley beside the exactly flat weight."""
    points = np.r_[np.linspace(-3.5, -2.5, 20), np.linspace(2.5, 3.5, 20)] + 20

    def formula(xp, p):
        widths = p[3:4] + 0 * p[:2] if shared_width else p[3:]
        densities = -(((xp.asarray(points)[:, None] - p[:2]) / xp.exp(widths)) ** 2) / 2 - widths
        return -(xp.logaddexp(densities[:, 0], densities[:, 1] + p[2]) - softplus(xp, p[2])).mean()

    return Case(formula, np.zeros(5 - shared_width), 0.5 + np.log(2 * points[:20].std()))


TARGET = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 1]])


def weak_mode(xp, x):
    curvatures = np.geomspace(0.01, 100, 100)
    curvatures[37] = -0.01
    return xp.asarray(curvatures) @ x**2 / 2 + x[37] ** 4 / 400


def stiff_with_soft_well(count, stiffness):
    weights = stiffness * np.linspace(1, 3, count)
    return lambda xp, x: xp.asarray(weights) @ x[1:] ** 2 - x[0] ** 2 + x[0] ** 4


def refuses_outside(xp, p):
    if not (0 <= p[0] <= 1 and p[1] == 2):
        raise AssertionError("called outside the bounds")
    return (p[0] - 3) ** 2 + (p[2] - p[1]) ** 2


def edits_its_argument(xp, x):
    x -= data(xp, 1, 2)
    return x @ x


def faint_decay(xp, rate):
    times = xp.asarray(np.linspace(0, 2, 9))
    return ((3e-9 * (xp.exp(-rate[0] * times) - xp.exp(-1.5 * times))) ** 2).sum()


def softplus(xp, z):
    return xp.logaddexp(0 * z, z)


def logistic(features, labels):
    margins = np.asarray(features, dtype=float) * np.asarray(labels)[:, None]
    return lambda xp, w: softplus(xp, -(xp.asarray(margins) @ w)).sum()


def separable(count, size):
    rng = np.random.default_rng(3)
    features = rng.standard_normal((count, size))
    return logistic(features, np.sign(features @ rng.standard_normal(size)))


def partly_separable(size):
    """Overlapping classes, and one indicator that occurs in a single class."""
    rng = np.random.default_rng(4)
    features, labels = rng.standard_normal((8 * size + 20, size)), rng.choice([-1.0, 1.0], 8 * size + 20)
    features[:, 0] = (labels > 0) & (np.arange(len(labels)) < 12)
    return logistic(features, labels)


IRIS = load_iris(return_X_y=True)


def softmax_on_iris(xp, weights):
    features, labels = IRIS
    logits = xp.asarray(np.c_[features, np.ones(150)]) @ weights
    normalizers = xp.logaddexp(xp.logaddexp(logits[:, 0], logits[:, 1]), logits[:, 2])
    return (normalizers - logits[np.arange(150), labels]).mean()


def among(count, formula, width):
    """`formula` of the first `width` variables, beside `count` ordinary ones: the matrix-free path."""
    weights = np.linspace(0.5, 4, count)
    return lambda xp, x: formula(xp, x[:width]) + xp.asarray(weights) @ x[width:] ** 2


def inflection(xp, x):
    return x[0] ** 3 + x[0] ** 4


def ring(xp, x):
    return (x @ x - 1) ** 2


def monkey(xp, p):
    return p[0] ** 3 - 3 * p[0] * p[1] ** 2 + (p @ p) ** 2


def edge_saddle(xp, p):
    return -(p[0] ** 2) / 2 + 6 * p[0] * p[1] + p[1] ** 2


def corner_minimum(xp, p):
    return p[0] ** 2 + 6 * p[0] * p[1] + p[1] ** 2


def rosenbrock(xp, x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def rank_one(xp, x):
    return ((x[:9, None] * x[9:] - xp.asarray(np.outer(np.arange(1, 10), np.arange(1, 8)) / 20)) ** 2).sum()


UNIT_BOX, OPEN = [(0, 1)] * 2, [(None, None)]

MINIMA = {
    "start on a maximum": Case(lambda xp, x: ((x**2 - data(xp, 1, 4, 9)) ** 2).sum(), [0, 0, 0], 0, degenerate=False),
    "descent into a saddle": Case(lambda xp, p: (p[0] - 2) ** 2 + (1 - p[0]) * p[1] ** 2 + p[1] ** 4, [-1, 0], -1 / 3),
    "straight molecule": Case(bent_molecule, [0, 0, 0, 1.2, 0, 0, -1.2, 0, 0], 0, degenerate=True),
    "equal means": Case(two_means, [0, 0], 0.71999885, degenerate=False),
    "equal means and widths": free_mixture(False),
    "equal means, one width": free_mixture(True),
    "zero factors": Case(
        lambda xp, x: ((x[:6].reshape(3, 2) @ x[6:].reshape(3, 2).T - xp.asarray(TARGET)) ** 2).sum(),
        np.zeros(12),
        np.linalg.eigvalsh(TARGET)[0] ** 2,
        degenerate=True,
    ),
    "one weak negative mode": Case(weak_mode, np.zeros(100), -0.0025),
    "matrix start": Case(lambda xp, x: ((x - xp.asarray(np.eye(2))) ** 2).sum(), np.zeros((2, 2)), 0),
    "value zero at the start": Case(lambda xp, x: ((x - 3) ** 2).sum() - 8, [1, 1], -8),
    "edits its argument": Case(edits_its_argument, [5, 5], 0),
    "curved valley": Case(rosenbrock, [-1.2, 1], 0, degenerate=False),
    # Units
    "tiny objective": Case(faint_decay, [0.5], 0, 1e-24),
    "picofarads and megohms": Case(lambda xp, p: (p[0] / 4.7e-12 - 1) ** 2 + (p[1] / 2.2e6 - 1) ** 2, [1e-12, 1e6], 0),
    "logarithms of picofarads": Case(
        lambda xp, p: xp.log(p[0] / 4.7e-12) ** 2 + xp.log(p[1] / 2e6) ** 2, [1e-12, 1e6], 0
    ),
    "stiff beside soft": Case(stiff_with_soft_well(1, 1e8), [0, 0], -0.25),
    "very stiff beside soft": Case(stiff_with_soft_well(3, 1e14), np.zeros(4), -0.25),
    "many stiff beside soft": Case(stiff_with_soft_well(60, 1e8), np.zeros(61), -0.25),
    "far from the origin": Case(lambda xp, x: (((x - 1e6) ** 2 - 1) ** 2).sum(), [1e6, 1e6], 0),
    "large constant": Case(lambda xp, p: 1e9 + p[0] ** 2 - p[1] ** 2 + p[1] ** 4, [0, 0], 1e9 - 0.25, 1e-4),
    "huge start": Case(lambda xp, x: (x**4 - x**2).sum(), [1e5, 0], -0.5),
    "shallow saddle": Case(lambda xp, p: 1 + p[0] ** 2 - 1e-5 * p[1] ** 2 + p[1] ** 4, [0, 0], 1 - 2.5e-11, 1e-12),
    "rotated weak saddle": Case(
        lambda xp, p: 1e4 * (p[0] + p[1]) ** 2 - 0.02 * (p[0] - p[1]) ** 2 + (p[0] - p[1]) ** 4, [0, 0], -1e-4, 1e-9
    ),
    # Degenerate points
    "inflection": Case(among(1, inflection, 1), [0, 1], -27 / 256),
    "inflection from above": Case(inflection, [0.7], -27 / 256),
    "inflection barely above": Case(among(2, inflection, 1), [1e-7, 1, 1], -27 / 256),
    "inflection among many": Case(among(40, inflection, 1), np.zeros(41), -27 / 256),
    "inflection from above among many": Case(among(40, inflection, 1), np.full(41, 0.6), -27 / 256),
    "seam": Case(lambda xp, p: p[0] ** 2 + p[1] * xp.abs(p[1]) + p[1] ** 4, [0, 0], -0.25),
    "monkey saddle": Case(monkey, [0, 0], -27 / 256),
    "monkey saddle among many": Case(among(30, monkey, 2), np.zeros(32), -27 / 256),
    "three zero factors": Case(lambda xp, x: (x.prod() - 1) ** 2, np.zeros(3), 0, degenerate=True),
    "six zero factors": Case(lambda xp, x: (x.prod() - 1) ** 2, np.zeros(6), 0, degenerate=True),
    "quartic maximum": Case(lambda xp, x: x[0] ** 6 - x[0] ** 4, [0], -4 / 27),
    "one falling quartic": Case(lambda xp, x: (x[:4] ** 4).sum() - 0.3 * x[4] ** 4 + x[4] ** 6, np.zeros(5), -0.004),
    "no straight line down": Case(
        lambda xp, p: (p[1] - p[0] ** 2) * (p[1] - 3 * p[0] ** 2) + p[0] ** 6, [0, 0], -4 / 27
    ),
    "quartic minimum": Case(lambda xp, x: x[0] ** 4, [0], 0, degenerate=True),
    "quartic minimum from afar": Case(lambda xp, p: p[0] ** 4 + p[1] ** 2, [1.3, 1], 0, degenerate=True),
    "quartic minimum among many": Case(among(30, lambda xp, x: (x**4).sum(), 2), np.zeros(32), 0, degenerate=True),
    "ring": Case(ring, [0, 0], 0, degenerate=True),
    "ring along an axis": Case(ring, [0.3, 0], 0, degenerate=True),
    "collinear": Case(lambda xp, p: ((p[0] + 2 * p[1] - data(xp, 1, 2, 6)) ** 2).sum(), [0, 0], 14, degenerate=True),
    "unused variable": Case(lambda xp, p: (p[0] - 1) ** 2 + 3, [0, 0], 3, degenerate=True),
    # Bounds
    "saddle in a corner": Case(edge_saddle, [0, 0], -0.5, bounds=UNIT_BOX),
    "saddle in a corner among many": Case(among(30, edge_saddle, 2), np.zeros(32), -0.5, bounds=UNIT_BOX + OPEN * 30),
    "minimum in a corner": Case(corner_minimum, [0.4, 0.7], 0, bounds=UNIT_BOX),
    "minimum in a corner among many": Case(among(30, corner_minimum, 2), np.ones(32), 0, bounds=UNIT_BOX + OPEN * 30),
    "free variable pulls a bound one": Case(
        lambda xp, p: p[0] ** 2 + 4 * p[0] * p[1] + p[1] ** 2, [0, 0], -3, bounds=[(0, 1), (None, None)]
    ),
    "inflection on a bound": Case(lambda xp, x: x[0] ** 4 - x[0] ** 3, [0], -27 / 256, bounds=[(0, None)]),
    "inflection that points outward": Case(lambda xp, x: x[0] ** 3, [0], 0, bounds=[(0, None)]),
    "non-negative factors": Case(rank_one, np.zeros(16), 0, bounds=(0, None)),
    "stays in its box": Case(refuses_outside, [1, 2, 0], 4, bounds=[(0, 1), (2, 2), (None, None)]),
    "linear on a box": Case(lambda xp, p: p[0] - 2 * p[1], [0.5, 0.5], -2, bounds=UNIT_BOX),
    "narrow box": Case(lambda xp, p: -((1e9 * p[0]) ** 2) + p[1] ** 2, [0, 1], -1, bounds=[(0, 1e-9), (None, None)]),
    "start outside the box": Case(lambda xp, x: x @ x, [5, -5], 1, bounds=[(1, 2), (-1, 1)]),
    "steep at its bound": Case(lambda xp, p: xp.sqrt(p[0]) + (p[1] - 1) ** 2, [1, 0], 0, bounds=[(0, 4)] * 2),
    "entropy": Case(lambda xp, x: (x * xp.log(x)).sum(), [0.9, 0.9], -2 / np.e, bounds=UNIT_BOX),
    # Precision
    "float32 inside": Case(lambda xp, x: ((single(xp, x) - single(xp, data(xp, 3, -2))) ** 2).sum(), [1, 1], 0, 1e-4),
    "float32 inside, on a saddle": Case(lambda xp, x: (((single(xp, x) - 1) ** 2 - 1) ** 2).sum() + 1, [1, 1], 1, 1e-4),
    "float32 inside, curved valley": Case(lambda xp, x: rosenbrock(xp, single(xp, x)), [-1.2, 1], 0, 1e-4),
    "float32 inside, among many": Case(
        lambda xp, x: among(30, ring, 2)(xp, single(xp, x - 0.1) + 0 * x), np.full(32, 0.1), 0, 1e-4
    ),
    "a term lost in float32": Case(
        lambda xp, x: (single(xp, x) ** 2 + 10 * (1 - xp.cos(6.28 * single(xp, x)))).sum(), [0.2, -0.1, 0.05], 0, 1e-4
    ),
    "cancellation": Case(lambda xp, x: (1e4 + xp.cosh(x).sum()) - 10_002, [1, -2], 0),
    # NaN and infinity
    "outside the domain": Case(lambda xp, x: 50 * x[0] - xp.log(x[0]) + (x[1] - 1) ** 2, [0.5, 0], 1 + np.log(50)),
    "infinite wall": Case(
        lambda xp, x: np.inf if x[0] + x[1] > 1 else ((x - data(xp, 0.3, 0.4)) ** 2).sum(), [0, 0], 0, bounds=(-5, 5)
    ),
    "overflow": Case(lambda xp, x: xp.exp(x[0] ** 2) + xp.exp(40 * x[1]) - 40 * x[1], [6, -3], 2),
    # Autograd's second derivatives are zero or NaN at these starts.
    "absolute value squared": Case(lambda xp, x: ((xp.abs(x) ** 2 - 1) ** 2).sum(), [0, 0], 0),
}

NO_MINIMUM = {
    "falls ever faster": Case(lambda xp, x: x @ x - (x**4).sum(), [0.9, 0.8], "unbounded"),
    "falls in a line": Case(lambda xp, p: p[0] + p[1] ** 2, [0, 1], "unbounded"),
    "falls ever slower": Case(lambda xp, x: -xp.log(x[0]), [1], "unbounded"),
    "falls from a saddle": Case(lambda xp, p: p[0] * p[1], [0, 0], "unbounded"),
    "falls from an inflection": Case(lambda xp, x: x[0] ** 3, [1], "unbounded"),
    "falls exponentially": Case(lambda xp, x: -xp.exp(x[0]), [0], "unbounded"),
    "falls into a pole": Case(lambda xp, x: xp.log(x[0]), [1], "unbounded", bounds=[(0, 2)]),
    "separable": Case(logistic([[2], [1], [0.5], [3]], np.ones(4)), [0], "infinity"),
    "separable in 5": Case(separable(40, 5), np.zeros(5), "infinity"),
    "separable in 40": Case(separable(100, 40), np.zeros(40), "infinity"),
    "partly separable": Case(partly_separable(4), np.zeros(4), "infinity"),
    "partly separable in 30": Case(partly_separable(30), np.zeros(30), "infinity"),
    "one class of three separable": Case(softmax_on_iris, np.zeros((5, 3)), "infinity"),
    "exponential tail": Case(lambda xp, p: 5 + xp.exp(-p[0]) + p[1] ** 2, [0, 1], "infinity"),
    "power tail": Case(lambda xp, x: 1 / (1 + x[0] ** 2), [1], "infinity"),
    "constant": Case(lambda xp, x: 3 + 0 * x.sum(), [1, 2], "plateau"),
    "constant in 40": Case(lambda xp, x: 0 * x.sum(), np.ones(40), "plateau"),
    "kink": Case(lambda xp, p: xp.abs(p[0] - 1) + p[1] ** 2, [0.2, 1], "not smooth"),
    "kink at the start": Case(lambda xp, p: xp.abs(p[0]) + p[1] ** 2, [0, 0], "not smooth"),
    "cone": Case(lambda xp, x: xp.sqrt(((x - 0.3) ** 2).sum()), [1, 2], "not smooth"),
    "lasso": Case(
        lambda xp, x: ((x - xp.asarray(np.linspace(-1, 1, 30))) ** 2 + xp.abs(x)).sum(), np.ones(30), "not smooth"
    ),
    "pressed against a wall": Case(lambda xp, x: np.inf if x[0] > 1 else (x[0] - 3) ** 2, [0], "not smooth"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MINIMA)
def test_reaches_the_known_minimum_and_classify_agrees(name, way):
    case = MINIMA[name]
    result = minimize(way, case.formula, case.x0, bounds=case.bounds)
    assert result.success, result
    assert abs(result.fun - case.answer) <= case.tolerance, result
    certificate = classify(way, case.formula, np.asarray(result.x), bounds=case.bounds)
    assert certificate.kind == "minimum", certificate
    if case.degenerate is not None:
        assert result.certificate.degenerate == certificate.degenerate == case.degenerate, result


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", NO_MINIMUM)
def test_fails_and_names_the_cause_where_there_is_no_smooth_minimum(name, way):
    case = NO_MINIMUM[name]
    result = minimize(way, case.formula, case.x0, bounds=case.bounds)
    assert not result.success, result
    assert case.answer in result.message, result
    assert result.status == (Status.UNBOUNDED if case.answer == "unbounded" else Status.UNDECIDED)
    assert np.isfinite(result.fun)
    assert classify(way, case.formula, np.asarray(result.x), bounds=case.bounds).kind != "minimum"
