"""Verdicts against closed forms and planted spectra."""

import dataclasses
import pickle
import zlib

import numpy as np
import pytest
from scipy.stats import binom, ortho_group

import unsaddle
from tests.core.frameworks import WAYS, classify
from tests.core.test_hard_inputs import among, corner_minimum, edge_saddle, ring
from unsaddle._curvature.lanczos import Lanczos, overlap_quantile
from unsaddle._curvature.probes import Outcome, Prober
from unsaddle._inputs import make_setting
from unsaddle._objective import Layout, Vectors, make_source
from unsaddle._random import Streams


def quadratic(matrix):
    product = matrix.__mul__ if matrix.ndim == 1 else matrix.__matmul__
    return lambda x: (x @ product(x) / 2, product(x))


def rotated(eigenvalues, seed=1):
    basis = ortho_group.rvs(len(eigenvalues), random_state=seed)
    return (basis * eigenvalues) @ basis.T


VERDICTS = {
    "bowl": (lambda xp, x: x @ x, [0, 0], "minimum", False),
    "saddle": (lambda xp, p: p[0] * p[1], [0, 0], "saddle", False),
    "cap": (lambda xp, x: -x @ x, [0, 0], "maximum", False),
    "cap in 50": (lambda xp, x: -xp.asarray(np.arange(1.0, 51)) @ x**2, np.zeros(50), "maximum", False),
    "slope": (lambda xp, x: x @ x, [0.1, 0], "not stationary", False),
    "slope in 50": (lambda xp, x: x @ x, np.eye(50)[3] / 100, "not stationary", False),
    "faint slope": (lambda xp, x: 1e-12 * x @ x, [0.1, 0], "not stationary", False),
    "plane": (lambda xp, p: 1e-7 * p[0] + p[1] ** 2, [0, 0], "not stationary", False),
    "sloping inflection": (lambda xp, x: x[0] ** 3 + x[0], [0], "not stationary", False),
    "cubic": (lambda xp, x: x[0] ** 3, [0], "saddle", True),
    "raised cubic": (lambda xp, x: 1 + (x[0] - 2) ** 3, [2], "saddle", True),
    "monkey saddle": (lambda xp, p: p[0] ** 3 - 3 * p[0] * p[1] ** 2, [0, 0], "saddle", True),
    "three factors": (lambda xp, x: x.prod(), [0, 0, 0], "saddle", True),
    "quartic": (lambda xp, x: x[0] ** 4, [0], "minimum", True),
    "quartic cap": (lambda xp, x: -(x[0] ** 4), [0], "maximum", True),
    "quartic saddle": (lambda xp, p: p[0] ** 4 - p[1] ** 4, [0, 0], "saddle", True),
    "cap with a rising quartic": (lambda xp, p: p[0] ** 4 - p[1] ** 2, [0, 0], "saddle", False),
    "ring": (ring, [0.6, 0.8], "minimum", True),
    "just inside a ring": (ring, [1 - 1e-6, 0], "minimum", True),
    "just outside a ring": (ring, [1 + 1e-6, 0], "minimum", True),
    "just inside a ring among many": (among(300, ring, 2), np.eye(302)[0] * (1 - 1e-6), "minimum", True),
    "stiff saddle": (lambda xp, p: 1e12 * p[0] ** 2 - p[1] ** 2, [0, 0], "saddle", False),
    "plateau": (lambda xp, x: 0 * x.sum(), [0, 0], "undecided", False),
    "far out on a bell": (lambda xp, x: 1 - xp.exp(-x @ x), [30, 30], "undecided", False),
    "minimum beside a deeper one": (lambda xp, x: x[0] ** 2 - 200 * x[0] ** 3, [0], "minimum", False),
    "flat minimum beside a deeper one": (lambda xp, x: x[0] ** 4 - 500 * x[0] ** 5, [0], "minimum", True),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", VERDICTS)
def test_verdicts_match_closed_forms(name, way):
    formula, x, kind, degenerate = VERDICTS[name]
    certificate = classify(way, formula, x)
    assert (certificate.kind, certificate.degenerate) == (kind, degenerate), certificate
    if kind in ("saddle", "maximum"):
        x, direction = np.array(x, dtype=float), np.asarray(certificate.direction)
        assert np.linalg.norm(direction) == pytest.approx(1)
        assert formula(np, x + 1e-2 * direction) < formula(np, x)


@pytest.mark.parametrize("way", WAYS)
def test_rounding_that_hides_the_answer_is_no_minimum(way):
    assert classify(way, lambda xp, p: 1e20 + p[0] ** 2 - p[1] ** 2 + p[1] ** 4, [0, 0]).kind in ("undecided", "saddle")


@pytest.mark.parametrize("way", WAYS)
def test_the_dense_path_reports_the_true_spectrum(way):
    matrix = rotated([-3.0, -1e-3, 0.5, 2.0, 40.0])
    certificate = classify(way, lambda xp, x: x @ (xp.asarray(matrix) @ x) / 2, np.zeros(5))
    assert (certificate.kind, certificate.index, certificate.failure_probability) == ("saddle", 2, 0)
    assert (certificate.lambda_min, certificate.lambda_max) == pytest.approx((-3, 40), rel=1e-5)
    assert -3.01 < certificate.lower_bound <= -3
    assert certificate.approximate == (way in ("values", "jac"))


@pytest.mark.parametrize("lowest", [-0.5, -0.01, 0.0, 0.02])
def test_the_matrix_free_path_brackets_the_lowest_eigenvalue(lowest):
    matrix = rotated(np.r_[lowest, np.linspace(0.3, 2, 299)])
    certificate = unsaddle.classify(quadratic(matrix), np.zeros(300), jac=True)
    assert certificate.kind == ("saddle" if lowest < 0 else "minimum")
    assert certificate.index is None and certificate.failure_probability == 1e-3
    assert certificate.lower_bound <= lowest
    assert certificate.lambda_min == pytest.approx(lowest, rel=0.02, abs=1e-6)
    assert certificate.nfev < 150
    if lowest >= 0:
        assert certificate.lower_bound >= -1e-4 * 2


def test_a_flat_direction_is_named():
    certificate = unsaddle.classify(lambda p: (p["a"] + 2 * p["b"][1]) ** 2 + p["b"][0] ** 2, {"a": 0.0, "b": [0, 0]})
    direction = certificate.direction
    assert abs(2 * direction["a"] - direction["b"][1]) == pytest.approx(5**0.5)
    assert "0.894 x['a']" in str(certificate) and "0.447 x['b'][1]" in str(certificate)


def test_a_certificate_is_frozen_plain_data():
    certificate = unsaddle.classify(lambda p: p[0] * p[1], [0.0, 0.0])
    assert repr(pickle.loads(pickle.dumps(certificate))) == repr(certificate)
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.kind = "minimum"


def test_a_spent_budget_is_undecided():
    certificate = unsaddle.classify(quadratic(np.linspace(0.01, 1, 500)), np.zeros(500), jac=True, maxfev=10)
    assert (certificate.kind, certificate.nfev) == ("undecided", 10)
    assert "maxfev" in certificate.message


def test_a_given_gtol_is_absolute():
    bowl = quadratic(np.ones(2))
    assert unsaddle.classify(bowl, [0.01, 0], jac=True, gtol=0.02).kind == "minimum"
    assert unsaddle.classify(bowl, [1e-8, 0], jac=True, gtol=1e-9).kind == "not stationary"


def test_a_witness_beats_a_given_htol():
    assert unsaddle.classify(quadratic(rotated([-1e-3, 1.0])), [0.0, 0.0], jac=True, htol=0.1).kind == "saddle"


SPECTRA = {
    "even": lambda n: np.linspace(0, 1, n),
    "gap": lambda n: np.linspace(0.1, 1, n),
    "geometric": lambda n: np.geomspace(1e-3, 1, n),
    "outliers": lambda n: np.r_[np.linspace(0.01, 0.03, n - 3), 0.1, 0.3, 1],
    "two clusters": lambda n: np.r_[np.full(n // 2, 0.02), np.ones(n - n // 2)],
    "half flat": lambda n: np.r_[np.zeros(n // 2), np.linspace(0.2, 1, n - n // 2)],
}


def too_many(misses, trials, probability):
    return misses > binom.isf(1e-4, trials, probability)


@pytest.mark.parametrize("orthogonal", [True, False])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_bound_fails_only_when_the_start_misses_the_eigenvector(spectrum, orthogonal, monkeypatch):
    monkeypatch.setattr("unsaddle._curvature.lanczos._OUTLIERS_UP_TO", 1000 * orthogonal)
    eigenvalues, rng = np.r_[-0.0101, SPECTRA[spectrum](99)], np.random.default_rng(5)
    overlap, misses = overlap_quantile(0.1, 100), 0
    for _ in range(400):
        lanczos = Lanczos(eigenvalues.__mul__, rng.standard_normal(100), Vectors())
        lanczos.step()
        while -np.inf < lanczos.evidence(-0.01) < -np.log(overlap):
            lanczos.step()
        if lanczos.evidence(-0.01) > -np.inf:
            misses += 1
            assert abs(lanczos.start[0]) < overlap
    assert not too_many(misses, 400, 0.1)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_false_certificates_stay_within_the_stated_probability(spectrum, exact):
    matrix = rotated(np.r_[-0.0105, SPECTRA[spectrum](59)])
    keywords = {
        "htol": 0.01,
        "options": {"failure_probability": 0.05},
        "hessp": (lambda x, v: matrix @ v) if exact else None,
    }
    kinds = [
        unsaddle.classify(quadratic(matrix), np.zeros(60), jac=True, rng=seed, **keywords).kind for seed in range(250)
    ]
    assert not too_many(len(kinds) - kinds.count("saddle"), 250, 0.05)


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_an_eigenvalue_just_past_the_default_tolerance_is_found(spectrum):
    matrix = rotated(np.r_[-1.1e-4, SPECTRA[spectrum](249)])
    for seed in range(12):
        assert unsaddle.classify(quadratic(matrix), np.zeros(250), jac=True, rng=seed).kind == "saddle"


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_a_hessian_built_from_the_users_own_first_draws_fools_nothing(draw):
    size = 300
    first = getattr(np.random.default_rng(0), draw)((size, size))
    basis = np.linalg.qr(first.T)[0]  # the first draws are an eigenvector of positive curvature
    matrix = (basis * np.r_[np.ones(size - 1), -0.1]) @ basis.T
    assert unsaddle.classify(quadratic(matrix), np.zeros(size), jac=True).kind == "saddle"


def test_shares_of_the_failure_probability_add_up_to_no_more_than_it():
    setting = make_setting(make_source(sum, Layout([0.0])), {})
    assert 0.99e-3 < sum(setting.next_failure_share() for _ in range(1000)) <= 1e-3


def after_fifty_steps(eigenvalues):
    lanczos = Lanczos(eigenvalues.__mul__, np.random.default_rng(1).standard_normal(len(eigenvalues)), Vectors())
    for _ in range(50):
        lanczos.step()
    return lanczos


def test_a_ritz_vector_is_rebuilt_past_the_kept_basis(monkeypatch):
    monkeypatch.setattr("unsaddle._curvature.lanczos._KEPT_ENTRIES", 0)
    lanczos = after_fifty_steps(np.r_[-0.05, np.linspace(0, 1, 6999)])
    assert not lanczos.all_kept
    assert abs(lanczos.combine(lanczos.ritz(0).coefficients)[0]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_only_feasible_directions_count(way):
    saddle = classify(way, edge_saddle, [0, 0], bounds=(0, 1))
    assert saddle.kind == "saddle" and np.allclose(saddle.direction, [1, 0])
    minimum = classify(way, corner_minimum, [0, 0], bounds=(0, 1))
    assert (minimum.kind, minimum.degenerate) == ("minimum", False) and minimum.lambda_min > 0


def horn(size):
    """Copositive, but neither semidefinite nor a sum of such a matrix and a non-negative one."""
    distance = abs(np.subtract.outer(np.arange(size), np.arange(size)))
    return np.where((distance == 1) | (distance == size - 1), -1.0, 1.0)


@pytest.mark.parametrize("free", [0, 3, 250])
@pytest.mark.parametrize("corner", [5, 12])
@pytest.mark.parametrize(("margin", "kind"), [(0.02, "minimum"), (-0.02, "saddle")])
def test_the_corner_test_is_exact_up_to_twelve_variables(margin, kind, corner, free):
    # The free variables follow the others, which leaves exactly Horn's matrix plus the margin.
    follow = np.random.default_rng(2).standard_normal((free, corner)) / 8
    reduced = horn(corner) + margin * np.eye(corner)
    matrix = np.block([[reduced + follow.T @ follow, follow.T], [follow, np.eye(free)]])
    bounds = [(0, None)] * corner + [(None, None)] * free
    certificate = unsaddle.classify(quadratic(matrix), np.zeros(corner + free), jac=True, bounds=bounds)
    assert (certificate.kind, certificate.degenerate) == (kind, False)


@pytest.mark.parametrize(
    ("matrix", "kind", "degenerate"),
    [
        (np.eye(30) + 0.1, "minimum", False),
        (np.ones((30, 30)) - 0.5 * np.eye(30), "minimum", True),
        (horn(30) - 0.1 * np.eye(30), "saddle", False),
    ],
)
def test_a_larger_corner_is_searched(matrix, kind, degenerate):
    certificate = unsaddle.classify(quadratic(matrix), np.zeros(30), jac=True, bounds=(0, None))
    assert (certificate.kind, certificate.degenerate) == (kind, degenerate)


@pytest.mark.parametrize("size", [4, 60])
@pytest.mark.parametrize("way", WAYS)
def test_on_a_sphere_eigenvectors_are_the_stationary_points(way, size):
    eigenvalues = np.linspace(-2, 3, size)
    verdicts = [
        classify(way, lambda xp, x: xp.asarray(eigenvalues) @ x**2 / 2, np.eye(size)[k], manifold=unsaddle.Sphere())
        for k in (0, 1, -1)
    ]
    assert [(c.kind, c.degenerate) for c in verdicts] == [("minimum", False), ("saddle", False), ("maximum", False)]
    assert verdicts[0].lower_bound <= eigenvalues[1] - eigenvalues[0] <= verdicts[0].lambda_min * 1.001


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("power", [3, 4])
def test_a_fall_in_tiny_units_under_a_constant_is_found(power, way):
    certificate = classify(way, lambda xp, p: 1e3 - (1e-6 * p[0]) ** power + p[1] ** 4, [0, 0])
    assert certificate.kind == "saddle" or (way == "values" and certificate.kind == "undecided")


@pytest.mark.parametrize("way", WAYS)
def test_a_cap_with_one_cubic_variable_is_no_maximum(way):
    assert classify(way, lambda xp, p: -(p[0] ** 4) - p[1] ** 2 + p[2] ** 3 - p[3] ** 4, [0] * 4).kind == "saddle"


def test_a_tilt_below_the_rounding_of_float32_is_no_minimum():
    result = unsaddle.minimize(lambda x: 1 + (x[0] - 1) ** 2 + 1e-9 * x[1], np.zeros(2, "f4"))
    assert not result.success


def test_a_rise_that_the_slope_explains_is_a_barrier():
    def hump(x):
        return 0.02 * x[0] - x[0] ** 5 + x[0] ** 6, 0.02 - 5 * x**4 + 6 * x**5

    setting = make_setting(make_source(hump, Layout([0.0]), jac=True), {"f_noise": 1e-6})
    point = setting.objective.evaluate(np.zeros(1))
    careful, hasty = (Prober(setting, point, 0.0, 0.0, hasty).ray(np.ones(1)) for hasty in (False, True))
    assert (careful.outcome, hasty.outcome) == (Outcome.RISES, Outcome.FALLS)


def test_one_valley_stands_for_all_where_the_value_is_exactly_zero():
    matrix = rotated(np.r_[0, 0, np.linspace(0.3, 2, 298)])
    costs = [unsaddle.classify(quadratic(matrix), np.zeros(300), jac=True, rng=seed).nfev for seed in range(5)]
    assert max(costs) < 130


def test_streams_are_those_of_a_seed_sequence_and_can_spawn():
    key = (0x756E7361646C65, zlib.crc32(b"probes"), 3)
    for _ in range(2):  # the second time the words are remembered
        ours, plain = Streams(7, 3)["probes"], np.random.default_rng(np.random.SeedSequence(7, spawn_key=key))
        assert ours.random() == plain.random() and ours.spawn(2)[1].random() == plain.spawn(2)[1].random()
        assert pickle.loads(pickle.dumps(ours)).random() == plain.random()


@pytest.mark.parametrize("outliers", [[], [30, 100, 1000]])
def test_large_eigenvalues_are_found_once_and_the_lowest_vector_is_right_either_way(outliers):
    lanczos = after_fifty_steps(np.r_[-0.05, np.linspace(0, 1, 3000), outliers])
    assert [lanczos.ritz(k).value for k in range(50 - len(outliers), 50)] == pytest.approx(outliers)
    assert abs(lanczos.combine(lanczos.ritz(0).coefficients)[0]) == pytest.approx(1, abs=1e-5)


def test_a_ritz_vector_is_rebuilt_after_its_basis_has_made_room(monkeypatch):
    monkeypatch.setattr("unsaddle._curvature.lanczos._KEPT_ENTRIES", 0)
    lanczos = after_fifty_steps(np.r_[-0.05, np.linspace(0, 1, 6999)])
    before = lanczos.combine(lanczos.ritz(0).coefficients)
    lanczos.make_room()
    assert lanczos.room == 0 and lanczos.combine(lanczos.ritz(0).coefficients) == pytest.approx(before, abs=1e-6)


def test_an_eigensolver_that_does_not_converge_is_replaced(monkeypatch):
    def fails(matrix):
        raise np.linalg.LinAlgError("Eigenvalues did not converge")

    monkeypatch.setattr(np.linalg, "eigh", fails)
    certificate = unsaddle.classify(lambda x: x[0] ** 2 + 3 * x[1] ** 2, [0, 0])
    assert certificate.kind == "minimum" and certificate.lambda_min == pytest.approx(2, rel=1e-4)
