"""An ASE optimizer that ends at a certified minimum."""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ._curvature import Certificate, Kind
from ._curvature.invariance import NotInvariant
from ._domain import Quotient
from ._extras import needs_extra
from ._inputs import count, make_setting, number, read_options
from ._methods import Method
from ._methods.auto import Auto
from ._methods.run import Outcome, Run
from ._minimize import solve
from ._objective import Array, Layout, make_source
from ._random import Streams
from ._result import Result, Status

with needs_extra("ase"):
    from ase import Atoms, constraints
    from ase.optimize.optimize import DEFAULT_MAX_STEPS, Optimizer

__all__ = ["Unsaddle"]

_PER_ATOM = (constraints.FixAtoms, constraints.FixCartesian, constraints.FixedLine, constraints.FixedPlane)
_ADDED_FORCES = (constraints.Hookean, constraints.ExternalForce)
_OPTIONS = ("failure_probability", "f_noise", "g_noise", "diff_step")
# Over this distance, in Å, smooth forces depart from a straight line by less than the exact ones' noise, in eV/Å.
_TINY_MOVE, _EXACT_FORCES = 3e-7, 1e-9
# In eV. Where forces and energy do not match, changes of the energy this small prove nothing.
_MISMATCH = 3e-7
_STEEP = 100.0  # eV/Å


def _free_axes(atoms: Atoms) -> sparse.csr_array:
    """Orthonormal columns that span the displacements which the constraints allow."""
    projectors = np.tile(np.eye(3), (len(atoms), 1, 1))
    for constraint in atoms.constraints:
        if isinstance(constraint, _PER_ATOM):
            for axis in range(3):
                constraint.adjust_forces(atoms, projectors[:, axis])
        elif not isinstance(constraint, _ADDED_FORCES):
            known = ", ".join(kind.__name__ for kind in _PER_ATOM + _ADDED_FORCES)
            raise ValueError(f"Unsaddle cannot certify a structure under {type(constraint).__name__}; it takes {known}")
    weights, axes = np.linalg.eigh(projectors @ projectors.mT)
    if (abs(weights * (1 - weights)) > 1e-9).any():
        raise ValueError("two constraints on one atom are at an angle: join them into one FixedLine or FixAtoms")
    blocks = sparse.bsr_array((axes, np.arange(len(axes)), np.arange(len(axes) + 1)))
    return sparse.csr_array(blocks.tocsc()[:, weights.ravel() > 0.5])


class _Structure:
    """The energy as a function of the free displacements from the start, so that the origin of space plays no part."""

    def __init__(self, optimizable: Any, atoms: Atoms) -> None:
        self.optimizable, self.origin, self.axes = optimizable, optimizable.get_x(), _free_axes(atoms)
        periodic = np.array(atoms.cell)[atoms.pbc]
        # A molecule can turn freely, a wire about its own axis, and a slab or a crystal not at all.
        self._rotation_axes = {0: np.eye(3), 1: periodic}.get(len(periodic), ())
        self._at_start = self._read()

    def place(self, x: Array) -> None:
        self.optimizable.set_x(self.origin + self.axes @ x)

    def energy_and_gradient(self, x: Array) -> tuple[float, Array]:
        if not x.any():
            return self._at_start
        self.place(x)
        return self._read()

    def _read(self) -> tuple[float, Array]:
        gradient = self.optimizable.get_gradient()  # first, since a calculator gets the energy on the way
        return self.optimizable.get_value(), gradient @ self.axes

    def noise(self, signs: Array) -> dict[str, float]:
        """The options that declare the calculator's noise, from two calls beside the present positions."""
        energy, gradient = self._at_start
        try:
            for step in (_TINY_MOVE * signs, 300 * _TINY_MOVE * signs):  # rounded output shows only over the second
                (ahead, first), (behind, second) = self.energy_and_gradient(step), self.energy_and_gradient(-step)
                if (first != second).mean() > 0.3:
                    break
        finally:
            self.place(0 * signs)
        in_forces = float(np.sqrt(np.mean((first + second - 2 * gradient) ** 2) / 6))
        misses = ahead - energy - (gradient + first) @ step / 2, behind - energy + (gradient + second) @ step / 2
        in_energy = float(np.abs(misses).max())
        if not math.isfinite(in_forces + in_energy):
            return {}
        rounding = 1e-12 + 1e-14 * (abs(energy) + abs(self.origin).max() * abs(gradient).sum())
        # Between atoms that overlap, smooth forces bend visibly even here, but far less than they change.
        exact = in_forces < max(_EXACT_FORCES, 1e-3 * float(np.std(first - second)))
        if exact and in_energy < rounding:
            return {}
        return {"f_noise": max(in_energy, _MISMATCH), "g_noise": 0.0 if exact else in_forces}

    @property
    def largest_force(self) -> float:
        return self.longest_move(self._at_start[1])

    def longest_move(self, vector: Array) -> float:
        return float(np.linalg.norm((self.axes @ vector).reshape(-1, 3), axis=1).max())

    def rigid_motions(self, x: Array, *, rotations: bool) -> list[Array]:
        """The translations and rotations that the cell and the constraints allow."""
        positions = (self.origin + self.axes @ x).reshape(-1, 3)
        motions = [np.broadcast_to(axis, positions.shape) for axis in np.eye(3)]
        if rotations:
            motions += [np.cross(axis, positions - positions.mean(0)) for axis in self._rotation_axes]
        rows = np.reshape(motions, (len(motions), -1))
        forbidden = rows - rows @ self.axes @ self.axes.T
        squares, mixtures = np.linalg.eigh(forbidden @ forbidden.T)
        allowed = mixtures[:, squares < 1e-14 * (rows * rows).sum()].T @ rows @ self.axes
        return list(allowed[np.linalg.norm(allowed, axis=1) > 1e-6])


class Unsaddle(Optimizer):
    """Relax a structure to a certified local minimum, leaving any saddle on the way.

    Use it as `ase.optimize.BFGS`. Once the forces are below `fmax`, it looks for negative curvature with differences
    of forces, leaving out the rigid motions. It moves along any that it finds, and relaxes again.

    Parameters
    ----------
    atoms
        `ase.Atoms` with a calculator. The cell stays fixed. `FixAtoms`, `FixCartesian`, `FixedLine`, `FixedPlane`,
        `Hookean` and `ExternalForce` are honoured; any other constraint is an error.
    trajectory, logfile
        As for ASE's optimizers. They get the steps, and none of the probes.
    maxstep
        The furthest that an atom moves in one step or probe, in Å.
    htol
        The most negative curvature allowed, as a share of the highest. By default 1e-4, or more under noise.
    rng
        A seed or a generator. It decides which way a symmetry is broken.
    options
        As in `minimize`: `failure_probability`, `f_noise` (eV), `g_noise` (eV/Å) and `diff_step` (Å). Noise is
        measured where it matters, so declare it only if the calculator hides it over short distances.
    **kwargs
        `append_trajectory`, `loginterval`, `master` and `comm`, as for ASE's optimizers.

    Attributes
    ----------
    certificate
        The `Certificate` of the positions at which the last run ended, in eV and Å. Its `direction` has a row for
        each atom.
    escapes
        One record for each saddle left, with its energy `fun`, the `curvature` along the way out, and the step `nit`.

    Examples
    --------
    >>> from ase.calculators.emt import EMT
    >>> chain = Atoms("Cu3", [(0, 0, 0), (2.2, 0, 0), (4.4, 0, 0)], calculator=EMT())
    >>> Unsaddle(chain, logfile=None).run(fmax=0.01), round(chain.get_angle(0, 1, 2))
    (True, 60)
    """

    fmax: Any
    max_steps: Any

    def __init__(
        self,
        atoms: Atoms,
        trajectory: Any = None,
        logfile: Any = "-",
        *,
        maxstep: float | None = None,
        htol: float | None = None,
        rng: Any = 0,
        options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        # All checks come first, since ASE's constructor deletes an old trajectory.
        if not isinstance(atoms, Atoms):
            raise TypeError(f"Unsaddle relaxes ase.Atoms in a fixed cell, got {type(atoms).__name__}")
        if kwargs.pop("restart", None) is not None:
            raise ValueError("Unsaddle keeps no restart file: go on from the last image of the trajectory")
        if not len(atoms):
            raise ValueError("there are no atoms to relax")
        _free_axes(atoms)
        self.maxstep = self.defaults["maxstep"] if maxstep is None else number(maxstep, "maxstep", positive=True)
        self._htol, self._options = htol, read_options(options, _OPTIONS)
        make_setting(make_source(np.sum, Layout([0.0])), self._options, htol=htol)  # checks both, on a stand-in
        self._streams = Streams(rng)
        self._noise: dict[str, float] = {}  # as measured at the start
        self.certificate: Certificate | None = None
        self.escapes: list[Any] = []
        self._certified: Atoms | None = None
        super().__init__(atoms, logfile=logfile, trajectory=trajectory, **kwargs)

    def run(self, fmax: float = 0.05, steps: int = DEFAULT_MAX_STEPS) -> bool:  # type: ignore[override]
        """Relax for at most `steps` steps. True only at a certified minimum with every force below `fmax`.

        The atoms are left at the best point, also if the calculator raises.
        """
        *_, converged = self.irun(fmax, steps)
        return converged

    def irun(self, fmax: float = 0.05, steps: int = DEFAULT_MAX_STEPS) -> Iterator[bool]:  # type: ignore[override]
        """Yields at the start and at the end only, since a run needs the atoms to itself. `attach` sees each step."""
        self.fmax = number(fmax, "fmax", positive=True)
        self.max_steps = self.nsteps + count(steps, "steps", DEFAULT_MAX_STEPS)
        self.certificate = self._certified = None
        gradient = self.optimizable.get_gradient()
        if len(faulty := np.flatnonzero(~np.isfinite(gradient))):
            raise ValueError(f"the force on atom {faulty[0] // 3} is not finite: check the positions and the cell")
        if self.nsteps == 0:
            self.log(gradient)
            if self.trajectory is None or self._traj_is_empty():
                self.call_observers()
        yield False
        converged = self._relax()
        self._certified = self.atoms.copy() if converged else None
        yield converged

    def gradient_converged(self, gradient: Array) -> bool:
        """Small forces are not enough: the atoms must be where a run certified them."""
        return bool(self._certified == self.atoms and super().gradient_converged(gradient))

    def _relax(self) -> bool:
        # An outside field or a real-space grid breaks a symmetry. The check of `invariant` notices that.
        for symmetry in ("rotations", "translations", None):
            structure = _Structure(self.optimizable, self.atoms)
            if not structure.axes.shape[1]:
                self.certificate = Certificate(Kind.MINIMUM, "the constraints fix every atom")
                return True
            try:
                result = self._minimize(structure, symmetry)
                if self._noise and structure.largest_force > _STEEP and result.status is not Status.BUDGET:
                    structure = _Structure(self.optimizable, self.atoms)  # the noise may have fallen with the forces
                    result = self._minimize(structure, symmetry)
                break
            except NotInvariant:
                self._note(f"the energy changes under rigid {symmetry}, so they count as real motions")
        self.certificate = _per_atom(result.certificate, structure)
        if result.status is Status.BUDGET:  # `minimize` would speak of its own keywords
            result.message = "the steps ran out before a verdict: run again to go on from here"
            self.certificate = replace(self.certificate, message=result.message)
        force = self.optimizable.gradient_norm(structure.axes @ result.jac)
        if result.success and not force < self.fmax:
            self._note(f"noise in the forces keeps them above fmax = {self.fmax:g}")
            return False
        self._note(result.message + f", lowest curvature {result.certificate.lambda_min:.3g} eV/Ang^2" * result.success)
        return result.success

    def _minimize(self, structure: _Structure, symmetry: str | None) -> Result:
        start = np.zeros(structure.axes.shape[1])
        source = make_source(structure.energy_and_gradient, Layout(start), jac=True)
        self._noise = structure.noise(source.vectors.signs(self._streams["calculator"], len(start)))
        options = self._noise | self._options | {"max_step": self.maxstep}
        # ASE limits the length of each atom's force, and `gtol` each of its three entries.
        setting = make_setting(source, options, gtol=self.fmax / math.sqrt(3), htol=self._htol, rng=self._streams)
        setting.domain.step_length = structure.longest_move
        if symmetry is not None:
            motions = partial(structure.rigid_motions, rotations=symmetry == "rotations")
            setting.domain = Quotient(setting.domain, source, motions, 1.0)
        runs: list[Run] = []

        def descend(run: Run, _: Any) -> Outcome:
            runs.append(run)
            return Auto(run).solve()

        try:
            steps = self.max_steps - self.nsteps
            return solve(setting, start, Method(descend, steps), {}, callback=lambda _: self._step(structure, runs[0]))
        finally:
            structure.place(runs[0].point.x if runs else start)

    def _step(self, structure: _Structure, run: Run) -> None:
        if run.escapes and (escape := run.escapes[-1]).nit == run.nit - 1:
            self.escapes.append(copy(escape))
            self.escapes[-1].nit = self.nsteps
            self._note(f"escape from a saddle at {escape.fun:.6f} eV, curvature {escape.curvature:.3g} eV/Ang^2")
        structure.place(run.point.x)
        self.nsteps += 1
        self.log(self.optimizable.get_gradient())
        self.call_observers()

    def _note(self, text: str) -> None:
        self.logfile.write(f"{type(self).__name__}:  {text}\n")


def _per_atom(certificate: Certificate, structure: _Structure) -> Certificate:
    if certificate.direction is None:
        return certificate
    direction = (structure.axes @ certificate.direction).reshape(-1, 3)
    moves = np.linalg.norm(direction, axis=1)
    dominant = tuple((f"atom {index}", float(moves[index])) for index in np.argsort(-moves)[:4] if moves[index] > 0)
    return replace(certificate, direction=direction, dominant=dominant)
