import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsaddle._cli.formula import FUNCTIONS
from unsaddle._cli.parsing import MAX_LENGTH, MAX_NESTING, parse

X, Y = 1.5, 0.25


def slopes_by_differences(formula, point, step=1e-6):
    shifts = step * np.eye(len(point))
    return (formula.value(point + shifts) - formula.value(point - shifts)) / (2 * step)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2*x^2 + y", 2 * X**2 + Y),
        ("-x^2 + y", -(X**2) + Y),
        ("x^y^2", X ** (Y**2)),
        ("2^-x*y", 2**-X * Y),
        ("x - y - 1", X - Y - 1),
        ("x / y / 2", X / Y / 2),
        ("x*-y", -X * Y),
        ("1e-3*x + 2.5E+2*y + .5 + 1.", 1e-3 * X + 250 * Y + 1.5),
        ("ln(x) + pi*e^y", math.log(X) + math.pi * math.e**Y),
        ("np.sin(x) + math.pi*Cos[y] + arctan(y)", math.sin(X) + math.pi * math.cos(Y) + math.atan(Y)),
        ("{[x + 1]*(y\n+ 2)}", (X + 1) * (Y + 2)),
        ("max(x, y, 1) + min(x, y)", X + Y),
        ("x⁴ − 2×x² + y⁻¹", X**4 - 2 * X**2 + 1 / Y),
        ("x¹⁰·y ÷ π", X**10 * Y / math.pi),
        ("x^½ + √(y)", X**0.5 + Y**0.5),
        ("x - √x/2 + √2·√ y", X - X**0.5 / 2 + (2 * Y) ** 0.5),
        ("𝑥\u00a0–\u200b（𝑦）", X - Y),
    ],
)
def test_a_formula_means_what_it_means_on_paper(text, value):
    formula = parse(text)
    assert formula.names == ("x", "y")
    assert formula.value(np.array([X, Y])) == pytest.approx(value, rel=1e-14)


def test_variables_are_in_alphabetical_order_with_numbers_by_size():
    assert parse("x10 + x2 + B + a + x + lambda + x₁").names == ("a", "B", "lambda", "x", "x1", "x2", "x10")
    assert parse("x[10] + x[9]").names == ("x[9]", "x[10]")


def test_a_constant_that_is_given_a_value_is_a_variable():
    assert parse("a*e").names == ("a",)
    assert parse("a*e", {"e"}).names == ("a", "e")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_has_the_right_value_and_slope(name):
    point = np.array([1.3 if name == "acosh" else 0.3, 0.7])[: len(FUNCTIONS[name].slopes)]
    formula = parse(f"{name}({','.join('xy'[: len(point)])})")
    value, gradient = formula.value_and_gradient(point)
    assert value == pytest.approx((getattr(math, name, None) or {"abs": abs, "min": min, "max": max}[name])(*point))
    assert gradient == pytest.approx(slopes_by_differences(formula, point), rel=1e-7)


@pytest.mark.parametrize(
    ("text", "at", "slope"),
    [("x^0", 0, 0), ("x^1", 0, 1), ("x^2", 0, 0), ("x^3", -2, 12), ("x^-2", -1, 2), ("0^x", 2, 0), ("x", 5, 1)],
)
def test_powers_have_slopes_at_zero_and_below(text, at, slope):
    assert parse(text).value_and_gradient(np.array([at], float))[1] == [slope]


formulas = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("{}({})".format, st.sampled_from(["sin", "tanh", "-", "atan"]), inner)
        | st.builds("({})**2".format, inner)
        | st.builds("{} / (2 + cos({}))".format, inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(formulas)
def test_batches_agree_with_python_and_with_the_complex_step(text):
    text += " + x*y"
    points = np.random.default_rng(0).uniform(-1, 1, (3, 2, 2))

    def python(z):
        names = {"x": z[..., 0], "y": z[..., 1], "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "atan": np.arctan}
        return eval(text, names)

    value, gradient = parse(text).value_and_gradient(points)
    np.testing.assert_allclose(value, python(points), rtol=1e-12, atol=1e-12)
    for axis, step in enumerate(1e-30j * np.eye(2)):
        np.testing.assert_allclose(gradient[..., axis], python(points + step).imag * 1e30, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("2x", "write 2*x"),
        ("x y", "write x*y"),
        ("x²y", "write (...)*y"),
        ("2(x+1)", "write 2*(...)"),
        ("(x+1)(x-1)", "write (...)*(...)"),
        ("x(x+1)", "write x*(...)"),
        ("sin x", "write sin(x)"),
        ("sin^2(x)", "sin(x)^2"),
        ("|x|", "abs(x)"),
        ("0,5*x", "decimals with a point"),
        ("f(x) = x^2", "only the expression"),
        (r"\sin(x)", "LaTeX"),
        ("log(x, 2)", "one argument"),
        ("(x + 1", "')', found the end"),
        ("(x + 1]", "')', found ']'"),
        ("x +", "found the end"),
        (" ", "empty"),
        ("9**9**9**9", "beyond 1e308"),
        ("x + 1e999", "beyond 1e308"),
        ("x + log(-1)", "undefined"),
        ("x + nan", "undefined"),
        ("__import__('os')", "not a function"),
        ("x.real", "found '.'"),
        ("'x'", "expected a number"),
        ("[x for x in y]", "an operator is missing"),
        ("x < 1", "found '<'"),
        ("√x²", "write sqrt(x)"),
        ("√2x", "an operator is missing"),
        ("√sin(x)", "write sqrt(x)"),
        ("sin(πx)", "write π*x"),
        ("x+" * MAX_LENGTH + "x", "longer than"),
        ("(" * 3000 + "x" + ")" * 3000, "nested more than"),
        ("-" * 3000 + "x", "nested more than"),
        ("x^" * 3000 + "x", "nested more than"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_mathematics_is_refused_with_advice(text, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        parse(text)


def test_formulas_at_the_limits_work():
    terms = MAX_LENGTH // 2
    assert parse("+".join("x" * terms)).value_and_gradient(np.ones(1)) == (terms, [terms])
    assert parse("abs(" * MAX_NESTING + "x" + ")" * MAX_NESTING).value(-np.ones(1)) == 1


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from([*"xe2.,+-*/^()[] ²½−", "sin", "max"]) | st.characters(), max_size=10).map("".join))
def test_any_text_is_a_formula_or_a_value_error(text):
    try:
        formula = parse(text)
    except ValueError:
        return
    if formula.names:
        assert formula.value_and_gradient(np.ones(len(formula.names)))[1].shape == (len(formula.names),)


@pytest.mark.parametrize("text", ["x + sqrt(max(x, 0))", "x + sqrt(-min(0, -x))"])
def test_the_side_that_min_or_max_leaves_out_has_no_slope(text):
    assert parse(text).value_and_gradient(np.array([[-1.0], [4.0]]))[1].tolist() == [[1.0], [1.25]]
