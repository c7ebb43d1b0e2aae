"""Neither an offset nor a tiny unit hides the detail of an objective that looks like a bowl from afar."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unsaddle
from tests.core.frameworks import WAYS, classify, minimize
from unsaddle import problems

BEACONS = np.array([[-10.0, 0], [0, 0], [12, 0]])
RANGES = np.linalg.norm(BEACONS - [3, 4], axis=1)
LINKS = 16
STRAIGHT = np.c_[0.75 * np.arange(1, LINKS), np.zeros(LINKS - 1)]
FRAMES = [(1e4, 1), (5e6, 1), (1.7e9, 1), (5e6, 1e-6), (0, 1e-6), (0, 1e-9)]


def trilateration(xp, point):
    """From the beacons' own line the way leads to a saddle. The two minima, at (3, ±4), are 0."""
    return ((xp.sqrt(((point - xp.asarray(BEACONS)) ** 2).sum(1)) - xp.asarray(RANGES)) ** 2).sum()


def compressed_chain(xp, joints):
    """Unit springs between two pins. Straight it has the energy 1, and buckled 0."""
    joints = xp.concatenate([0 * joints[:1], joints, xp.asarray(np.array([[0.75 * LINKS, 0]]))])
    return ((xp.sqrt(((joints[1:] - joints[:-1]) ** 2).sum(1)) - 1) ** 2).sum()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("offset", "unit"), FRAMES)
@pytest.mark.parametrize(("formula", "start"), [(trilateration, np.array([4.0, 0])), (compressed_chain, STRAIGHT)])
def test_a_saddle_is_left_in_any_frame(formula, start, offset, unit, way):
    def moved(xp, x):
        return formula(xp, (x - offset * unit) / unit)

    x0 = (start + offset) * unit
    assert classify(way, moved, x0).kind in ("saddle", "not stationary")
    result = minimize(way, moved, x0)
    assert result.success and result.fun < 1e-8, result


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.floats(0, 9), st.integers(3, 8), st.floats(1.2, 4))
def test_a_slight_ripple_on_a_bowl_is_seen_at_any_offset(exponent, segments, load):
    beam, offset = problems.buckling_beam(segments, load=load), 10**exponent
    buckled = unsaddle.minimize(beam.value_and_grad, beam.x0, jac=True).fun
    result = unsaddle.minimize(lambda x: beam.value_and_grad(x - offset), beam.x0 + offset, jac=True)
    assert result.success and result.fun == pytest.approx(buckled, abs=1e-8)


@pytest.mark.parametrize("way", WAYS)
def test_a_transit_is_fitted_in_julian_dates(way):
    days = 2459000 + np.linspace(0, 0.3, 60)

    def light(xp, p):
        return 1 - p[0] * xp.exp(-(((xp.asarray(days) - p[1]) / p[2]) ** 2))

    truth = np.array([0.01, 2459000.14, 0.03])
    result = minimize(
        way, lambda xp, p: 1e8 * ((light(xp, p) - xp.asarray(light(np, truth))) ** 2).sum(), [0.005, 2459000.1, 0.05]
    )
    assert result.success and np.asarray(result.x) == pytest.approx(truth, abs=1e-6, rel=0)


def test_a_batch_certifies_no_saddle_under_an_offset():
    def misfit(points):
        arms = points[..., None, :] - 1.7e9 - BEACONS
        lengths = np.linalg.norm(arms, axis=-1)
        return ((lengths - RANGES) ** 2).sum(-1), 2 * ((1 - RANGES / lengths)[..., None] * arms).sum(-2)

    runs = unsaddle.multistart(misfit, np.c_[np.linspace(2, 6, 9), np.zeros(9)] + 1.7e9, jac=True, vectorized=True)
    assert runs.success.all() and runs.fun.max() < 1e-8


@pytest.mark.parametrize("trials", [1e9, 1e10])
@pytest.mark.parametrize("margin", [1e-12, 1e-15])
def test_a_rare_event_is_not_held_on_the_bound_that_guards_its_logarithm(margin, trials):
    def binomial(p):
        return -3 * np.log(p[..., 0]) - (trials - 3) * np.log1p(-p[..., 0])

    bounds = [(margin, 1 - margin)]
    result = unsaddle.minimize(binomial, [0.5], bounds=bounds)
    runs = unsaddle.multistart(binomial, 4, bounds=bounds, vectorized=True)
    assert result.success and runs.success.all()
    assert np.r_[result.x, runs.x[:, 0]] == pytest.approx(3 / trials, rel=1e-3, abs=0)


def ring(d):
    misfit = d @ d - 1
    return misfit**2, 4 * misfit * d


def hyperbola(d):
    misfit = d[0] * d[1] - 1
    return misfit**2 + d[2:] @ d[2:], np.r_[2 * misfit * d[1::-1], 2 * d[2:]]


@pytest.mark.parametrize(("valley", "size"), [(ring, 2), (hyperbola, 4)])
def test_a_curve_of_minima_is_degenerate_at_any_offset(valley, size):
    for seed in range(250):
        rng = np.random.default_rng(seed)
        offset = 10 ** rng.uniform(1, 5)
        result = unsaddle.minimize(lambda x, c=offset: valley(x - c), offset + rng.standard_normal(size), jac=True)
        assert result.success and result.certificate.degenerate, seed
