import itertools
import pickle

import numpy as np
import pytest

from examples.lennard_jones_global import search
from tests.multistart.families import draw, rastrigin, ring, tilted_wells
from unsaddle import multistart

both_ways = pytest.mark.parametrize("vectorized", [False, True])


@both_ways
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-10, 0), (1e10, 0), (1, 1e6)])
def test_every_minimum_is_found_once_and_the_best_comes_first(vectorized, factor, offset):
    def fun(x):
        value, gradient = tilted_wells(x)
        return factor * value + offset, factor * gradient

    wells = [np.sort(np.roots([4, 0, -4, tilt]))[[0, 2]] for tilt in (0.2, 0.1, 0.05)]
    points = np.array(list(itertools.product(*wells)))
    runs = multistart(fun, 64, bounds=[(-2, 2)] * 3, jac=True, vectorized=vectorized)
    assert np.array([minimum.x for minimum in runs.minima]) == pytest.approx(points, abs=1e-4)
    assert sorted(np.concatenate([minimum.indices for minimum in runs.minima])) == list(range(64))
    for minimum, count in zip(runs.minima, runs.minima.counts, strict=True):
        assert minimum.count == count == (abs(runs.x - minimum.x).max(-1) < 1e-3).sum()
    assert runs.best.fun == runs.minima[0].fun == runs.fun.min()


def himmelblau(x):
    return (x[..., 0] ** 2 + x[..., 1] - 11) ** 2 + (x[..., 0] + x[..., 1] ** 2 - 7) ** 2


def squared(x):
    return (x * x).sum(-1)


@both_ways
@pytest.mark.parametrize(
    ("fun", "distinct"),
    [
        pytest.param(himmelblau, 4, id="one value, four curvatures"),
        pytest.param(lambda x: squared(x * x - 1), 1, id="mirror images"),
        pytest.param(lambda x: ring(x)[0], 1, id="a ring"),
        pytest.param(lambda x: (squared(x) - 1) ** 2 * (squared(x) - 6) ** 2, 2, id="two rings"),
        pytest.param(lambda x: (x.prod(-1) - 1) ** 2, 1, id="a valley of varying curvature"),
        pytest.param(lambda x: x[..., 0] ** 2 + x[..., 1] ** 4, 1, id="a quartic"),
        pytest.param(lambda x: 1 + ((x - 1) ** 4).sum(-1), 1, id="a raised quartic"),
        pytest.param(lambda x: squared(x) + x[..., 0].clip(min=0) ** 2, 1, id="a seam"),
        pytest.param(lambda x: 20 + (x * x / 9 - 10 * np.cos(x / 9)).sum(-1), 1, id="zero by cancellation"),
    ],
)
def test_runs_are_grouped_by_value_and_curvature(fun, distinct, vectorized):
    runs = multistart(fun, draw(24, 2), vectorized=vectorized)
    assert runs.success.all()
    assert len(runs.minima) == distinct


@pytest.mark.parametrize("gtol", [None, 1e-2])
def test_symmetric_copies_are_one_minimum_and_close_values_are_not(gtol):
    runs = multistart(rastrigin, draw(3000, 3, width=1.4), jac=True, vectorized=True, gtol=gtol)
    orbits, counts = np.unique(np.sort(abs(runs.x).round()), axis=0, return_counts=True)
    assert len(runs.minima) == len(orbits)
    assert sorted(runs.minima.counts) == sorted(counts)


@both_ways
def test_each_minimum_names_its_active_bounds(vectorized):
    runs = multistart(lambda x: -(x[..., 0] ** 2) + x[..., 1] ** 2, 16, bounds=[(-1, 2)] * 2, vectorized=vectorized)
    assert [(round(minimum.fun), minimum.active.tolist()) for minimum in runs.minima] == [(-4, [1, 0]), (-1, [-1, 0])]
    assert runs.best.active.tolist() == [1, 0]


def test_the_summary_tells_the_best_the_others_and_the_failures():
    starts = np.array([[-1.0], [-1.2], [-0.8], [1.0], [np.nan]])
    runs = pickle.loads(pickle.dumps(multistart(tilted_wells, starts, jac=True)))
    lines = str(runs).splitlines()
    assert lines[0] == "runs      4 of 5 certified, at 2 distinct minima"
    assert lines[1] == f"best      {runs.best.fun:.10g}, found by 3 (60 %)"
    assert lines[3] == f"next      {runs.fun[3]:.10g}, found by 1 (20 %)"
    assert lines[5].startswith("failures  1 × ValueError: x0 cannot be used")
    assert runs.minima[-1].count == 1


def test_without_a_certified_run_the_best_is_the_lowest():
    runs = multistart(tilted_wells, draw(4, 3), jac=True, maxiter=1)
    assert (len(runs.minima), runs.best.success, runs.best.fun) == (0, False, runs.fun.min())
    assert "4 × maxiter" in str(runs)


def test_the_example_finds_the_known_clusters():
    seven = search(7, 60)
    assert seven.minima.fun == pytest.approx([-16.505384, -15.935043, -15.593211, -15.533060], abs=1e-6)
    assert search(13, 150).best.fun == pytest.approx(-44.326801, abs=1e-6)


@both_ways
def test_wells_far_from_zero_are_counted_once_without_a_gradient(vectorized):
    def wells(x):
        return ((x[..., 0] - 1000) ** 2 - 1) ** 2 + 1e-3 * (x[..., 0] - 1000) + (x[..., 1] - 1000) ** 2

    minima = multistart(wells, draw(24, 2) + 1000, vectorized=vectorized).minima
    assert [minimum.lambda_max for minimum in minima] == pytest.approx([8, 8], rel=1e-3)


@pytest.mark.parametrize(("offset", "unit"), [(1e4, 1), (1e5, 1), (1e6, 1), (0, 1e6)])
def test_rounding_in_a_batch_of_differences_neither_splits_a_minimum_nor_breaks_its_bound(offset, unit):
    def six_hump_camel(points):
        x, y = points[..., 0] / unit, points[..., 1] / unit
        return (4 - 2.1 * x * x + x**4 / 3) * x * x + x * y + (4 * y * y - 4) * y * y + offset

    runs = multistart(six_hump_camel, 60, bounds=unit * np.array([(-3, 3), (-2, 2)]), vectorized=True)
    assert runs.minima.fun - offset == pytest.approx([-1.03163, -0.21546, 2.10425], abs=1e-4)
    assert runs.best.certificate.lower_bound * unit**2 < 7.6823
