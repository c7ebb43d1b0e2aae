"""The rows of `interfaces` for `landscape`, `plot`, `ase` and the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.optimize import LBFGS
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.linalg import eigh_tridiagonal

import unsaddle
from unsaddle import landscape, plot
from unsaddle.ase import Unsaddle

from .interface_problem import Contest, Job, draw, draw_minimum, gradient, value

SIZE = 10  # variables, where the size of a row counts points
BATCHED = {"jac": gradient, "vectorized": True}
LR, RADIUS, DROP = 0.02, 0.1, 0.01  # about the saddle that the chain has at zero without a load


def _in_ball(rng: np.random.Generator, count: int) -> np.ndarray:
    draws = rng.standard_normal((count, SIZE))
    return draws * (RADIUS * rng.random(count) ** (1 / SIZE) / np.sqrt(np.einsum("ij,ij->i", draws, draws)))[:, None]


def _smooth(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    points, load = rng.uniform(0.5, 1.5, (count, SIZE)), draw(SIZE, rng)[1]

    def bare() -> float:
        moved = points[:, None] + _in_ball(rng, 256)
        return (value(moved, load).mean(1), gradient(moved, load).mean(1))[0].mean()

    return lambda: landscape.smooth(value, RADIUS, (load,), **BATCHED).at(points).value.mean(), bare


def _convexity(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw_minimum(SIZE, rng)

    def bare() -> float:
        away = _in_ball(rng, count)
        return (np.einsum("ij,ij->i", gradient(x + away, load), away) / np.einsum("ij,ij->i", away, away)).min()

    return lambda: landscape.one_point_convexity(value, x, (load,), radius=RADIUS, samples=count, **BATCHED).c, bare


def _strict_saddle(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    points, (x, load) = rng.uniform(-1, 1, (count, SIZE)), draw_minimum(SIZE, rng)

    def bare() -> float:
        columns = [gradient(points + h, load) - gradient(points - h, load) for h in 1e-5 * np.eye(SIZE)]
        np.linalg.norm([gradient(points, load), points - x], axis=-1)
        return np.linalg.eigvalsh(np.stack(columns, 1))[:, 0].min() / 2e-5

    return lambda: landscape.strict_saddle(value, points, (load,), minima=x[None], **BATCHED).lambda_min.min(), bare


def _bare_escapes(count: int, rng: np.random.Generator, steps: int) -> np.ndarray:
    x, alive, times = _in_ball(rng, count), np.arange(count), np.full(count, np.inf)
    for step in range(steps + 1):
        if (out := value(x, 0.0) <= SIZE / 4 - DROP).any():
            times[alive[out]], x, alive = step, x[~out], alive[~out]
        if not len(x):
            break
        x = x - LR * gradient(x, 0.0)
    return times


def _stuck_region(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    settings = {"radius": RADIUS, "lr": LR, "steps": 150, "f_thresh": DROP, "trials": count, "rng": rng}
    ours = partial(landscape.stuck_region, value, np.zeros(SIZE), (0.0,), **settings, **BATCHED)
    return ours, partial(_bare_escapes, count, rng, 150)


def _escape_time(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    settings = {"method": "gd", "options": {"lr": LR}, "spread": RADIUS, "drop": DROP, "trials": count, "rng": rng}
    ours = partial(landscape.escape_time, value, np.zeros(SIZE), (0.0,), maxiter=300, **settings, **BATCHED)
    return ours, partial(_bare_escapes, count, rng, 300)


def _spectrum(size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw(size, rng)

    def highest_node(here: np.ndarray) -> float:
        v, last, alphas, betas = rng.standard_normal(size), 0.0, [], [0.0]
        v /= np.linalg.norm(v)
        for _ in range(64):
            image = (gradient(x + 1e-6 * v, load) - here) / 1e-6 - betas[-1] * last
            alphas.append(v @ image)
            image -= alphas[-1] * v
            betas.append(np.linalg.norm(image))
            last, v = v, image / betas[-1]
        return eigh_tridiagonal(alphas, betas[1:-1])[0][-1]

    ours = partial(landscape.spectrum, value, x, (load,), jac=gradient)
    return lambda: ours().lambda_max, lambda: max(map(highest_node, [gradient(x, load)] * 8))


def _plane(size: int, rng: np.random.Generator) -> tuple[Job, Job]:
    (x, load), axes = draw(size, rng), np.linalg.qr(rng.standard_normal((size, 2)))[0].T
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 41)] * 2), -1).reshape(-1, 2)
    ours = partial(landscape.plane, value, x, (load,), directions=axes, span=1.0, vectorized=True)
    return lambda: ours().values.mean(), lambda: value(x + grid @ axes, load).mean()


def _picture(name: str, _: int, rng: np.random.Generator) -> tuple[Job, Job]:
    x, load = draw(SIZE, rng)
    if name == "history":
        run = unsaddle.minimize(value, x, (load,), jac=gradient, options={"record": True})
        shown, bare = run, lambda ax: ax.plot(run.history.fun)
    elif name == "minima":
        runs = unsaddle.multistart(value, rng.uniform(-2, 2, (100, SIZE)), (0.0,), **BATCHED)
        shown, bare = runs, lambda ax: ax.stem(runs.minima.fun, runs.minima.counts)
    elif name == "plane":
        grid = landscape.plane(value, x, (load,), **BATCHED)
        shown, bare = grid, lambda ax: ax.figure.colorbar(ax.contourf(grid.u, grid.v, grid.values, 16))
    else:
        found = landscape.spectrum(value, x, (load,), jac=gradient)
        shown, bare = found, lambda ax: ax.plot(found.eigenvalues, np.arange(SIZE), "o")

    def render(paint: Callable) -> None:
        paint(ax=(figure := Figure()).subplots())
        FigureCanvasAgg(figure).draw()

    return partial(render, partial(getattr(plot, name), shown)), partial(render, bare)


def _structure(count: int, rng: np.random.Generator) -> tuple[Job, Job]:
    crystal = bulk("Cu", cubic=True) * 6
    distances = np.linalg.norm(crystal.positions - 3 * 3.61 - [0.03, 0.02, 0.01], axis=1)
    cluster = crystal[np.argsort(distances)[:count]]
    cluster.pbc, cluster.positions = False, cluster.positions + rng.normal(0, 0.05, (count, 3))

    def relax(optimizer: type) -> float:
        atoms = cluster.copy()
        atoms.calc = EMT()
        return atoms.get_potential_energy() if optimizer(atoms, logfile=None).run(0.01) else np.nan

    return partial(relax, Unsaddle), partial(relax, LBFGS)


def _python(*words: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, *words], check=True, capture_output=True, cwd=folder)


def _command(words: str, script: str | None, *_: object) -> tuple[Job, ...]:
    ours = partial(_python, "-m", "unsaddle", *words.split())
    if script is None:
        return (ours,)
    imports = "from numpy import *; from scipy.optimize import *; f = lambda p: p[0]**4 - 2*p[0]**2 + p[1]**2"
    return ours, partial(_python, "-c", f"{imports}; print({script})")


_FORMULA = "x^4-2*x^2+y^2"
_COMMANDS = {
    "minimize": (f"minimize {_FORMULA} --x0 2,1", "minimize(f, [2, 1])"),
    "minimize --starts 100": (
        f"minimize {_FORMULA} --starts 100 --bounds -2:2",
        "[minimize(f, x, bounds=[(-2, 2)] * 2).fun for x in random.uniform(-2, 2, (100, 2))]",
    ),
    "classify": (
        f"classify {_FORMULA} --at 1,0",
        "linalg.eigvalsh(approx_fprime([1, 0], lambda p: approx_fprime(p, f, 1e-5), 1e-5))",
    ),
    "demo": ("demo", None),
    "reproduce spiky": ("reproduce spiky --out results", None),
}

CONTESTS = [
    Contest("landscape.smooth, points", "bare NumPy", (1, 100, 1_000), _smooth, 0.1),
    Contest("landscape.one_point_convexity, points", "bare NumPy", (100, 10_000, 100_000), _convexity, None),
    Contest("landscape.strict_saddle, points", "bare NumPy", (10, 1_000, 10_000), _strict_saddle, 1e-4),
    Contest("landscape.stuck_region, trials", "bare NumPy", (100, 1_000, 10_000), _stuck_region, None),
    Contest("landscape.escape_time, trials", "bare NumPy", (100, 1_000, 10_000), _escape_time, None),
    Contest("landscape.spectrum", "bare Lanczos", (100, 5_000, 50_000), _spectrum, 1e-2),
    Contest("landscape.plane", "bare NumPy", (2, 500, 5_000), _plane),
    *(Contest(f"plot.{name}", "bare Matplotlib", (1,), partial(_picture, name), None) for name in plot.__all__),
    Contest("ase.Unsaddle, atoms", "ASE's LBFGS", (8, 80), _structure, 1e-2),
    *(
        Contest(f"unsaddle {name}", "a SciPy script" * bool(script), (1,), partial(_command, words, script), None)
        for name, (words, script) in _COMMANDS.items()
    ),
]
