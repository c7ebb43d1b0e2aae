import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsaddle._methods.rules import (
    Memory,
    Readings,
    Thresholds,
    count_since_kick,
    pgd_decision,
    review,
    stall_schedule,
    usual_size,
)


def papers_events(grad_norms, values, thresholds):
    """Algorithm 2's two tests with the paper's own bookkeeping."""
    g_thresh, t_thresh, f_thresh = thresholds
    t_noise, anchor_value, events = -t_thresh - 1, None, []
    for t, (grad_norm, value) in enumerate(zip(grad_norms, values, strict=True)):
        kick = grad_norm <= g_thresh and t - t_noise > t_thresh
        if kick:
            anchor_value, t_noise = value, t
        events.append((kick, t - t_noise == t_thresh and value - anchor_value > -f_thresh))
    return events


def advance(carry, observed, thresholds):
    (since_kick, anchor_value), (grad_norm, value) = carry, observed
    kick, stop = pgd_decision(grad_norm, value, anchor_value, since_kick, thresholds)
    anchor_value = kick * value + (1 - kick) * anchor_value
    return (count_since_kick(since_kick, kick, thresholds.t_thresh), anchor_value), (kick, stop)


def our_events(grad_norms, values, thresholds):
    carry, events = (thresholds.t_thresh + 1, 0.0), []
    for observed in zip(grad_norms, values, strict=True):
        carry, event = advance(carry, observed, thresholds)
        events.append(event)
    return events


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-3, 3)), min_size=1, max_size=40), st.integers(1, 5))
def test_the_decision_is_the_papers(observations, t_thresh):
    grad_norms, values = zip(*observations, strict=True)
    thresholds = Thresholds(1, t_thresh, 1)
    assert our_events(grad_norms, values, thresholds) == papers_events(grad_norms, values, thresholds)


def test_a_batch_and_a_trace_decide_like_scalars():
    grad_norms, values = np.random.default_rng(0).integers(0, 4, (2, 50, 6)).astype(np.float32)
    thresholds = Thresholds(1.0, 3, 1.0)
    expected = np.stack([papers_events(g, f, thresholds) for g, f in zip(grad_norms.T, values.T, strict=True)], -1)
    assert expected.any(axis=(0, 2)).all()

    start = (np.full(6, 4), np.zeros(6, np.float32))
    carry, batched = start, []
    for observed in zip(grad_norms, values, strict=True):
        carry, event = advance(carry, observed, thresholds)
        batched.append(event)
    np.testing.assert_array_equal(batched, expected)

    _, traced = jax.lax.scan(lambda carry, observed: advance(carry, observed, thresholds), start, (grad_norms, values))
    np.testing.assert_array_equal(jnp.stack(traced, 1), expected)


def test_the_return_test_can_be_switched_off():
    assert pgd_decision(0.0, 1e300, 0.0, 3, Thresholds(1.0, 3, -np.inf)) == (False, False)


def test_the_counter_stops_growing():
    assert count_since_kick(4, False, 3) == 4


def readings(**given):
    """Two trained 10 × 10 layers, unless told otherwise."""
    usual = {"entries": 100, "is_layer": 1, "usual_size": 3, "epsilon": 1e-16, "size": 3, "gradient": 1}
    fields = usual | {"spread": given.get("size", 3)} | given
    return Readings(**{name: np.full(2, value, float) for name, value in fields.items()})


def kicks(windows, rule=review):
    memory, lengths = Memory(np.zeros(2), np.zeros(2), np.zeros(2, bool), 0.0, 0, 0), []
    for now in windows:
        length, memory = rule(now, memory, False)
        lengths.append(length)
    return np.array(lengths)


def test_a_window_is_a_long_leg_and_a_last_quarter():
    steps = np.arange(1, 130)
    assert [steps[due].tolist() for due in stall_schedule(steps, 64)] == [[48, 112], [1, 64, 128]]


def test_steady_or_gathering_descent_is_never_kicked():
    assert not kicks([readings(drift=0.3, motion=0.1)] * 20).any()
    assert not kicks([readings(drift=1.5**window, motion=1.5**window) for window in range(20)]).any()


@pytest.mark.parametrize(("drift", "motion"), [(0.1 * np.sqrt(3), 0.1), (0.04, 0.005), (0.06, 0.02)])
def test_a_walk_a_fade_and_a_crawl_get_ever_rarer_kicks_below_their_own_motion(drift, motion):
    lengths = kicks([readings(drift=0.3, motion=0.1)] + [readings(drift=drift, motion=motion)] * 40)
    assert np.flatnonzero(lengths[:, 0]).tolist() == [1, 2, 4, 8, 16, 32]
    assert lengths.max() == motion / 4


def test_zero_layers_are_grown_until_they_move_or_have_a_usual_size():
    def at(size, motion=0.0):
        return readings(size=size, gradient=size, drift=0, motion=motion)

    sizes = [0, 3e-5, 3e-4, 3e-3, 0.03, 0.3, 3]
    assert kicks([at(size) for size in sizes])[:, 0] == pytest.approx([*sizes[1:], 0], abs=1e-6)
    assert kicks([at(0), at(0.03, motion=0.01)])[1, 0] < 0.01


def test_a_small_layer_is_grown_only_if_the_loss_hardly_feels_it():
    for gradient, grown in ((1e-6, True), (1.0, False), (1e6, False)):
        lengths = kicks([readings(size=[1e-3, 3], gradient=[gradient, 1], drift=1e-6, motion=1e-6)] * 2)
        assert (lengths[1, 0] > 1e-3) == grown


def test_the_usual_size_is_the_same_in_torchs_and_jaxs_layouts():
    assert usual_size((32, 64)) == usual_size((64, 32)) == np.sqrt(32)
    assert usual_size((64, 32, 3, 3)) == usual_size((3, 3, 32, 64)) == 8


def test_a_diverged_run_gets_no_kick():
    assert not kicks([readings(size=np.nan, gradient=np.nan, drift=np.nan, motion=np.nan)] * 3).any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1e-3, 0.037, 1.1])] * 4), min_size=1, max_size=8))
def test_a_trace_and_other_units_of_the_loss_review_alike(windows):
    def history(unit):
        return [readings(size=[a, 3], gradient=[unit * b, unit], drift=c, motion=d) for a, b, c, d in windows]

    np.testing.assert_array_equal(kicks(history(2.0**-60)), kicks(history(1)))
    np.testing.assert_allclose(kicks(history(1), jax.jit(review)), kicks(history(1)), rtol=1e-5)
