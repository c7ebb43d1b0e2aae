"""The rows of `interfaces` for `minimize`, `classify`, `covariance` and `multistart`."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import optimistix
import torch
from iminuit import Minuit
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, eigsh

import unsaddle

from . import lecture
from .frameworks import torch_lbfgs
from .interface_problem import Contest, Job, both, certified, draw, draw_minimum, gradient, value
from .peers import GRADIENT_TOLERANCE, LBFGSB_OPTIONS, Differences

jax.config.update("jax_enable_x64", True)

# For each way to write the objective: the function, its keywords, and what makes an array of its kind.
WAYS: dict[str, tuple[Callable, dict, Callable]] = {
    "NumPy": (both, {"jac": True}, np.asarray),
    "NumPy, no jac": (value, {}, np.asarray),
    "torch": (value, {}, torch.asarray),
    "JAX": (value, {}, jax.numpy.asarray),
}
STEPS = 200  # of the lecture's methods


def _call(door: Callable, way: str, x: np.ndarray, load: np.ndarray, **keywords: Any) -> Job:
    fun, derivatives, array = WAYS[way]
    return partial(door, fun, array(x), (array(load),), **derivatives, **keywords)


def _lbfgsb(way: str, x: np.ndarray, load: np.ndarray, **keywords: Any) -> float:
    return _call(optimize.minimize, way, x, load, method="L-BFGS-B", options=LBFGSB_OPTIONS, **keywords)().fun


@cache
def _optimistix(many: bool) -> Callable:
    solver = optimistix.BFGS(rtol=0, atol=1e-6) if many else optimistix.LBFGS(rtol=0, atol=1e-6, history_length=10)

    def solve(x: jax.Array, load: jax.Array) -> jax.Array:
        return value(optimistix.minimise(value, solver, x, load, max_steps=20_000, throw=False).value, load)

    return jax.jit(jax.vmap(solve, (0, None)) if many else solve)


def _minimize(way: str, size: int, rng: np.random.Generator, **keywords: Any) -> tuple[Job, Job]:
    x, load = draw(size, rng)
    ours, peer = _call(unsaddle.minimize, way, x, load, **keywords), partial(_lbfgsb, way, x, load, **keywords)
    if way == "torch":
        fun = partial(value, load=torch.asarray(load))
        return lambda: certified(ours()), lambda: float(fun(torch_lbfgs(fun, torch.asarray(x))))
    return lambda: certified(ours()), (lambda: float(_optimistix(False)(x, load))) if way == "JAX" else peer


def _through_scipy(size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw(size, rng)
    ours = _call(optimize.minimize, "NumPy", x, load, method=unsaddle.scipy_method)
    return lambda: certified(ours()), partial(_lbfgsb, "NumPy", x, load)


def _on_spheres(size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw(size, rng)

    def of_rows(rows: np.ndarray) -> tuple[float, np.ndarray]:
        f, g = both(rows.ravel(), 10 + load)
        return f, g.reshape(rows.shape)

    def normalized(flat: np.ndarray) -> tuple[float, np.ndarray]:
        rows = flat.reshape(-1, 5)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        f, g = of_rows(units := rows / lengths)
        return f, ((g - units * np.einsum("ij,ij->i", units, g)[:, None]) / lengths).ravel()

    return (
        lambda: certified(unsaddle.minimize(of_rows, x.reshape(-1, 5), jac=True, manifold=unsaddle.Sphere())),
        lambda: optimize.minimize(normalized, x, jac=True, method="L-BFGS-B", options=LBFGSB_OPTIONS).fun,
    )


def _newton(size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw(size, rng)
    ours, fun = _call(unsaddle.minimize, "NumPy", x, load, method="saddle-free-newton"), partial(both, load=load)
    keywords = {"jac": True, "hessp": Differences(fun).product, "method": "trust-ncg", "tol": GRADIENT_TOLERANCE}
    return lambda: certified(ours()), lambda: optimize.minimize(fun, x, **keywords).fun


def _first_order(method: str, size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    (bare, options, calls), x = lecture.RULES[method], draw(size, rng)[0]
    oracle = lecture.chain_sample if "sample" in options else lecture.chain_gradient
    options = options | {"lr": lecture.LR, "stop": False} | ({"sample": oracle} if "sample" in options else {})
    keywords = {"jac": lecture.chain_gradient, "method": method, "maxiter": STEPS, "options": options}
    loop = partial(lecture.step_time, partial(bare, x, rng=rng), oracle, STEPS - lecture.WARM_UP // calls, calls)
    return partial(unsaddle.minimize, lecture.chain, x, **keywords), loop


_jax_hessian = jax.jit(jax.hessian(value))
_jax_product = jax.jit(lambda x, load, v: jax.jvp(lambda y: jax.grad(value)(y, load), (x,), (v,))[1])


def _hessian(way: str, x: np.ndarray, load: np.ndarray) -> np.ndarray:
    if way == "JAX":
        return np.asarray(_jax_hessian(x, load))
    if way == "torch":
        fun = partial(value, load=torch.asarray(load))
        return torch.autograd.functional.hessian(fun, torch.asarray(x), vectorize=True).numpy()
    if way == "NumPy":
        return np.array([gradient(x + h, load) - gradient(x - h, load) for h in 1e-5 * np.eye(len(x))]) / 2e-5
    fit = Minuit(partial(value, load=load), x)
    fit.errordef, fit.strategy = Minuit.LIKELIHOOD, 0
    return np.linalg.inv(np.asarray(fit.hesse().covariance))


def _products(way: str, x: np.ndarray, load: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if way == "JAX":
        return partial(_jax_product, jax.numpy.asarray(x), jax.numpy.asarray(load))
    if way == "NumPy":
        return partial(Differences(lambda y: (None, gradient(y, load))).product, x)
    leaf = torch.tensor(x, requires_grad=True)
    (slopes,) = torch.autograd.grad(value(leaf, torch.asarray(load)), leaf, create_graph=True)
    return lambda v: torch.autograd.grad(slopes, leaf, torch.asarray(v), retain_graph=True)[0].numpy()


def _classify(way: str, size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw_minimum(size, rng)
    ours = _call(unsaddle.classify, way, x, load)

    def curves_up() -> bool:
        if size <= 100:
            return np.linalg.eigvalsh(_hessian(way, x, load))[0] > 0
        # The loosest tolerance that still settles the sign.
        operator = LinearOperator((size, size), _products(way, x, load), dtype=float)
        return eigsh(operator, 1, which="SA", tol=0.5, return_eigenvectors=False)[0] > 0

    return lambda: ours().kind == "minimum", curves_up


def _covariance(way: str, size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw_minimum(size, rng)
    ours = _call(unsaddle.covariance, way, x, load)
    return lambda: ours().matrix.trace(), lambda: np.linalg.inv(_hessian(way, x, load)).trace()


def _multistart(way: str, count: int, rng: np.random.Generator, vectorized: bool = False) -> tuple[Job, Job]:
    starts, load = rng.uniform(0.5, 1.5, (count, 10)), draw(10, rng)[1]
    call = _call(unsaddle.multistart, way, starts, load, vectorized=vectorized)

    def ours() -> float:
        runs = call()
        return runs.fun.mean() if runs.success.all() else math.nan

    if vectorized or way in ("JAX", "torch"):
        return ours, lambda: np.asarray(_optimistix(True)(starts, load)).mean()
    return ours, lambda: np.mean([_lbfgsb(way, start, load) for start in starts])


LONG, DENSE, BY_VALUES, STARTS = (10, 10_000, 100_000), (10, 50, 500), (10, 100), (10, 1_000, 10_000)
_SOLVERS = {"torch": "torch LBFGS", "JAX": "optimistix"}
_HESSIANS = {"NumPy": "differences", "NumPy, no jac": "iminuit", "torch": "torch's Hessian", "JAX": "jax.hessian"}


def _sizes(way: str, usual: tuple[int, ...]) -> tuple[int, ...]:
    return BY_VALUES if way == "NumPy, no jac" else usual


CONTESTS = [
    *(Contest(f"minimize, {w}", _SOLVERS.get(w, "L-BFGS-B"), _sizes(w, LONG), partial(_minimize, w)) for w in WAYS),
    Contest("minimize, bounds", "L-BFGS-B", LONG, partial(_minimize, "NumPy", bounds=optimize.Bounds(0.5, 1.3))),
    Contest("minimize, sphere", "L-BFGS-B on x/‖x‖", LONG, _on_spheres),
    Contest("scipy_method", "L-BFGS-B", LONG, _through_scipy),
    Contest("minimize, saddle-free-newton", "trust-ncg", LONG, _newton),
    *(
        Contest(f"minimize, {STEPS} steps of {method}", "bare loop", LONG, partial(_first_order, method), None)
        for method in ("gd", "sgd", "noisy-sgd", "pgd", "psgd", "pagd")
    ),
    *(
        Contest(f"classify, {way}", peer + ", or eigsh" * (way != "NumPy, no jac"), _sizes(way, LONG), job)
        for way, peer in _HESSIANS.items()
        for job in [partial(_classify, way)]
    ),
    *(Contest(f"covariance, {w}", p, _sizes(w, DENSE), partial(_covariance, w), 1e-3) for w, p in _HESSIANS.items()),
    Contest("multistart, NumPy", "L-BFGS-B loop", (10, 100), partial(_multistart, "NumPy")),
    Contest("multistart, NumPy, no jac", "L-BFGS-B loop", (10, 100), partial(_multistart, "NumPy, no jac")),
    Contest("multistart, vectorized", "optimistix", STARTS, partial(_multistart, "NumPy", vectorized=True)),
    *(Contest(f"multistart, {way}", "optimistix", STARTS, partial(_multistart, way)) for way in ("torch", "JAX")),
]
