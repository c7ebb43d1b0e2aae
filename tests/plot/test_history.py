import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import unsaddle
from unsaddle import plot


def wells(x):
    return (x[0] ** 2 - 1) ** 2 + x[1] ** 2


def marks(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata()


@pytest.mark.parametrize("method", ["auto", "pgd", "saddle-free-newton"])
def test_the_mark_lies_on_the_saddle(method):
    result = unsaddle.minimize(wells, [0.0, 1.0], method=method, options={"record": True})
    ax = plot.history(result)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.history.fun)
    ((step, value),) = marks(ax, "saddle left")
    assert value == pytest.approx(1, abs=1e-3)
    assert result.history.x[int(step)] == pytest.approx([0, 0], abs=0.05)


def test_a_perturbation_that_found_nothing_is_no_escape():
    result = unsaddle.minimize(wells, [0.9, 0.1], method="pgd", options={"record": True})
    ax = plot.history(result)
    assert marks(ax, "perturbation")[:, 0].tolist() == result.history.kicks.tolist()
    assert [text.get_text() for text in ax.get_legend().texts] == ["perturbation"]


def test_a_gradient_of_exactly_zero_stays_in_view():
    result = unsaddle.minimize(lambda x: wells(x) + x[0] ** 6, [0.0, 0.0], options={"record": True})
    ax = plot.history(result, quantity="grad_norm")
    assert result.history.grad_norm[0] == 0
    assert ax.get_ylim()[0] <= 0 < result.history.grad_norm.max() <= ax.get_ylim()[1]


def test_given_axes_are_used_and_no_figure_is_opened():
    ax = Figure().add_subplot()
    assert plot.history(unsaddle.minimize(wells, [1.0, 0.0], options={"record": True}), ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel(), pyplot.get_fignums()) == ("step", "objective", [])


def test_a_result_without_history_says_how_to_get_one():
    with pytest.raises(ValueError, match="record"):
        plot.history(unsaddle.minimize(wells, [0.0, 0.0]))


def test_of_many_runs_only_one_can_be_drawn():
    runs = unsaddle.multistart(wells, [[2.0, 1.0], [-2.0, 1.0]], options={"record": True})
    with pytest.raises(TypeError, match=r"runs\.best"):
        plot.history(runs)
    assert plot.history(runs.best).lines[0].get_ydata().tolist() == runs.best.history.fun.tolist()
