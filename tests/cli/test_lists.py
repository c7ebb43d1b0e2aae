import contextlib
import re
from math import inf, pi

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsaddle._cli.lists import read_bounds, read_point, read_setting


@pytest.mark.parametrize(
    "text",
    [
        *("1,-2", " 1 , -2 ", "1 -2", "1;-2", "1,-2,", "+1, - 2", "1\n-2", "1, −2", "1e0,-0.2E1", "2/2, 1 - 3"),
        *("[1, -2]", "(1, -2)", "{1, -2}", "[ 1. -2.]", "np.array([1., -2.])", "(1),(-2)", "max(0, 1), -sqrt(4)"),
    ],
)
def test_every_spelling_of_a_point_gives_the_same_array(text):
    assert read_point(text).tolist() == [1, -2]


@pytest.mark.parametrize("text", ["y=-2,x=1", "x = 1, y = -2", "x=1 y=-2", "{'x': 1, 'y': -2}", "(x=1; y=−2)"])
def test_named_points(text):
    assert read_point(text) == {"x": 1, "y": -2}


def test_rows_keep_their_shape():
    assert read_point("[[1, 2], [3, pi]]").tolist() == [[1, 2], [3, pi]]
    assert read_point("[[1 2]\n [3 4]]").tolist() == [[1, 2], [3, 4]]
    assert read_point("[[1, 2]]").shape == (1, 2)
    assert read_point("3").shape == (1,)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("0,5;1,5", "decimals with a point"),
        ("0,5 1,5", "decimals with a point"),
        ("1, 2 -3", "ambiguous"),
        ("1,,2", "missing"),
        ("", "missing"),
        ("x=", "missing"),
        ("x=1,2", "every item or none"),
        ("x=1,x=2", "twice"),
        ("1,a", "not a number"),
        ("1,nan", "undefined"),
        ("[1,2", "brackets"),
        ("[[1,2],[3]]", "different lengths"),
        ("[" * 2000 + "1" + "]" * 2000, "nested"),
        ("start.csv", "numpy.save"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unclear_point_is_refused(text, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        read_point(text)


@pytest.mark.parametrize(
    "text", ["-1:2", "-1,2", "-1 2", "[-1, 2]", "(−1; 2)", "-1..2", "[(-1, 2)]", "-1 : 2", "-1: 2", "-1:2,-1:2"]
)
def test_one_range_serves_all_variables(text):
    assert read_bounds(text, "xy", 2) == [(-1, 2)] * 2


@pytest.mark.parametrize(
    "text",
    [
        *("0:,-1:2", "0: -1:2", "0:inf, -1:2", "0..,-1..2", "[(0, None), (-1, 2)]", "[[0,null],[-1,2]]"),
        *("0,inf;-1,2", "0,np.inf -1,2", "[0, ∞) [-1, 2]", "y=-1:2,x=0:", "x=(0,None), y=[-1,2]", "x=0: y=-1:2"),
        *("x>=0, -1<=y<=2", "0 ≤ x, 2 ≥ y ≥ −1", "x>=0,y>=-1,y<=2"),
    ],
)
def test_every_spelling_of_bounds_gives_the_same_box(text):
    assert read_bounds(text, "xy", 2) == [(0, inf), (-1, 2)]


def test_a_variable_that_is_not_named_is_free():
    assert read_bounds("y<=pi", "xy", 2) == [(-inf, inf), (-inf, pi)]
    assert read_bounds(":,:1", "xy", 2) == [(-inf, inf), (-inf, 1)]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("0,1,0,1", "0:1 for every variable"),
        ("0-1", "not a range"),
        ("0,5:1,5", "not a range"),
        ("0:1:2", "not a range"),
        ("0...5", "not a range"),
        ("0:1,0:1,0:1", "3 ranges for 2 variables"),
        ("z=0:1", "no variable z"),
        ("x=0:1,0:1", "every item or none"),
        ("x=0:1,x=2:3", "twice"),
        ("x+y<=1", "constraint"),
        ("x<=y", "general constraint"),
        ("-1<=x,y<=1", "write -1<=x<=1,-1<=y<=1 for a box"),
        ("1 ≥ x, y ≥ 0", "ambiguous"),
    ],
)
def test_unclear_bounds_are_refused(text, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        read_bounds(text, "xy", 2)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from([",", ", ", " ", ";"]))
def test_printed_floats_are_read_back_exactly(values, separator):
    assert read_point(separator.join(map(repr, values))).tolist() == values


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("xy12.,;:=<>-()[] ", max_size=12))
def test_any_text_is_read_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert np.shape(read_bounds(text, "xy", 2)) == (2, 2)
    with contextlib.suppress(ValueError):
        assert len(read_point(text)) > 0


@pytest.mark.parametrize("point", [np.array([1, -2], np.float32), list(np.array([1.0, -2.0])), list(np.array([1, -2]))])
def test_a_point_may_be_pasted_as_numpy_prints_it(point):
    assert read_point(repr(point)).tolist() == [1, -2]


def test_an_inequality_tells_constants_from_variables():
    assert read_bounds("x>e, Pi<y", ["x", "y"], 2) == [(np.e, inf), (pi, inf)]
    assert read_bounds("e<1", ["e"], 1) == [(-inf, 1)]


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("t-thresh = 1e2", "t_thresh", 100),
        ("rng=12345678901234567891", "rng", 12345678901234567891),
        ("max_step=inf", "max_step", inf),
        ("radius=pi", "radius", pi),
        ("stop=False", "stop", False),
        ("noise_shape=ball", "noise_shape", "ball"),
        ("stages=0.1,1/100", "stages", [0.1, 0.01]),
        ("stages=[(0.1, 5), (0.01, 9)]", "stages", [[0.1, 5], [0.01, 9]]),
    ],
)
def test_a_setting_is_read_as_its_value(text, name, value):
    assert read_setting(text) == (name, value)
