"""`Unsaddle` as an ASE optimizer, judged by ASE's own `Vibrations`."""

import io

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixedLine, FixedPlane, Hookean
from ase.filters import FrechetCellFilter
from ase.io import read
from ase.optimize import BFGS
from ase.vibrations import Vibrations

from benchmarks.structures import IMAGINARY, SYSTEMS, CountedEMT, chain, lowest_mode, prepared
from examples import adatom
from unsaddle.ase import Unsaddle


class Altered(EMT):
    """EMT whose energy and forces pass through `alter`."""

    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def calculate(self, *args, **kwargs):
        super().calculate(*args, **kwargs)
        energy, forces = self.alter(self.atoms.positions, self.results["energy"], self.results["forces"])
        self.results |= {"energy": energy, "free_energy": energy, "forces": forces}


def relaxed(atoms, fmax=0.05, **keywords):
    atoms.calc = atoms.calc or EMT()
    log = io.StringIO()
    optimizer = Unsaddle(atoms, logfile=log, **keywords)
    assert optimizer.run(fmax, steps=1000) is True, log.getvalue()
    assert np.linalg.norm(atoms.get_forces(), axis=1).max() < fmax
    assert optimizer.certificate.kind == "minimum" and log.getvalue().count("escape") == len(optimizer.escapes)
    return optimizer


@pytest.mark.parametrize("fmax", [0.05, 1e-3])
@pytest.mark.parametrize("name", ["Cu3, linear", "Au4, square", "Ag5, linear", "Cu7, planar", "Cu13, cuboctahedron"])
def test_symmetric_starts_end_without_an_imaginary_mode(name, fmax):
    atoms = prepared(name, 0)
    optimizer = relaxed(atoms, fmax)
    assert optimizer.escapes and not optimizer.certificate.degenerate
    assert optimizer.certificate.lower_bound - 0.02 < lowest_mode(atoms)[0] > 0.1


def test_an_adatom_leaves_the_top_site(tmp_path):
    slab, stuck = adatom.on_top(), adatom.on_top()
    BFGS(stuck, logfile=None).run(0.05)
    fixed = slab.positions[slab.get_tags() == 3]
    assert relaxed(slab).escapes and slab.get_potential_energy() < stuck.get_potential_energy() - 0.5
    assert (slab.positions[slab.get_tags() == 3] == fixed).all()
    vibrations = Vibrations(slab, np.flatnonzero(slab.get_tags() < 3), tmp_path)
    vibrations.run()
    assert not vibrations.get_energies().imag.any()


def wire():
    return Atoms("Au4", [(0, 0, 2.2 * k) for k in range(4)], cell=[0, 0, 8.8], pbc=[False, False, True])


def pinned(count):
    atoms = SYSTEMS["Au4, square"]()
    atoms.set_constraint(FixAtoms(range(count)))
    return atoms


@pytest.mark.parametrize(
    "build",
    [lambda: bulk("Cu", cubic=True), wire, lambda: molecule("N2"), lambda: pinned(1), lambda: pinned(2)],
    ids=["crystal", "wire", "diatomic", "one atom fixed", "two atoms fixed"],
)
def test_rigid_motions_make_no_minimum_degenerate(build):
    certificate = relaxed(build(), 0.01).certificate
    assert not certificate.degenerate and certificate.lambda_min > 0.01


@pytest.mark.parametrize("build", [lambda: Atoms("Cu"), lambda: bulk("Cu"), lambda: pinned(4)])
def test_nothing_to_relax(build):
    assert relaxed(build()).nsteps == 0


def test_a_field_makes_a_rotation_real():
    def in_field(positions, energy, forces):
        pull = np.array([[0, 0, 0.1], [0, 0, -0.1]])
        return energy - (pull * positions).sum(), forces + pull

    against = Atoms("Cu2", [(0, 0, 0), (0, 0, 2.2)], calculator=Altered(in_field))
    relaxed(against, 0.005)
    assert against.positions[0, 2] - against.positions[1, 2] > 2.1


def test_a_tether_makes_a_translation_real():
    atoms = chain("Cu3")
    atoms.set_constraint(Hookean(0, (0, 2, 0), k=1.0, rt=0.0))
    relaxed(atoms, 0.01)
    assert atoms.positions[0] == pytest.approx([0, 2, 0], abs=0.03)


@pytest.mark.parametrize(
    "constraint",
    [FixedPlane([0, 1, 2], (0, 1, 1)), FixedLine([1], (0, 1, -1)), FixCartesian([0, 1], (True, False, False))],
)
def test_partial_constraints_hold(constraint):
    atoms = chain("Cu3")
    atoms.set_constraint(constraint)
    start = atoms.get_positions()
    assert relaxed(atoms, 0.01).escapes
    moves = atoms.positions - start
    allowed = moves.copy()
    constraint.adjust_forces(atoms, allowed)
    assert moves == pytest.approx(allowed, abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["Cu13, icosahedron", "Cu13, cuboctahedron", "Cu7, planar", "Cu3, linear"])
def test_noisy_forces(name, seed):
    atoms = SYSTEMS[name]()
    atoms.calc = CountedEMT(1e-4, seed)
    relaxed(atoms, [0.05, 0.01, 0.002][seed])
    atoms.calc = EMT()
    assert lowest_mode(atoms)[0] > IMAGINARY


NOISE = np.random.default_rng(0)
FLAWS = {
    "a factor": lambda x, energy, forces: (energy, 1.01 * forces),
    "a ripple": lambda x, energy, forces: (energy, forces + 1e-3 * np.sin(3 * x)),
    "an egg box": lambda x, energy, forces: (energy + 1e-5 * np.sin(30 * x).sum(), forces - 3e-4 * np.cos(30 * x)),
    "rounded output": lambda x, energy, forces: (round(energy, 6), forces.round(4)),
    "single precision": lambda x, energy, forces: (float(np.float32(energy - 300)), np.float32(forces).astype(float)),
    "noise in both": lambda x, energy, forces: (NOISE.normal(energy, 1e-5), NOISE.normal(forces, 1e-4)),
    "a large energy": lambda x, energy, forces: (energy - 1e6, forces),
}


@pytest.mark.parametrize("fmax", [0.05, 0.01])
@pytest.mark.parametrize("flaw", FLAWS)
def test_forces_that_do_not_quite_match_the_energy(flaw, fmax):
    atoms = SYSTEMS["Cu13, cuboctahedron"]()
    atoms.calc = Altered(FLAWS[flaw])
    assert relaxed(atoms, fmax).escapes
    atoms.calc = EMT()
    assert lowest_mode(atoms)[0] > 1.5


def test_noise_above_fmax_is_a_failure():
    atoms = prepared("Cu13, icosahedron", 1e-2)
    assert Unsaddle(atoms, logfile=None).run(1e-3) is False


def test_the_trajectory_log_and_observers_get_the_steps_and_no_probes(tmp_path):
    atoms, seen, every_third = prepared("Cu7, planar", 0), [], []
    with Unsaddle(atoms, trajectory=tmp_path / "run.traj", logfile=tmp_path / "run.log") as optimizer:
        optimizer.attach(lambda: seen.append(atoms.get_positions()))
        optimizer.attach(lambda: every_third.append(optimizer.nsteps), interval=3)
        assert optimizer.run(0.01) and optimizer.converged()
    images, lines = read(tmp_path / "run.traj", ":"), (tmp_path / "run.log").read_text().splitlines()
    assert len(images) == optimizer.get_number_of_steps() + 1 < atoms.calc.calls
    assert (np.array([image.positions for image in images]) == seen).all() and (seen[-1] == atoms.positions).all()
    assert every_third == list(range(0, len(images), 3))
    energies = [image.get_potential_energy() for image in images]
    assert energies == sorted(energies, reverse=True)
    assert [float(line.split()[3]) for line in lines if line.split()[1].isdigit()] == pytest.approx(energies, abs=1e-6)
    assert [energies[escape.nit] for escape in optimizer.escapes] == [escape.fun for escape in optimizer.escapes] != []
    atoms.positions[0, 0] += 1e-4
    assert not optimizer.converged()


@pytest.mark.parametrize(("maxstep", "cap"), [(None, 0.2), (0.05, 0.05)])
def test_no_step_or_probe_moves_an_atom_further_than_maxstep(maxstep, cap):
    atoms, iterates, moves = SYSTEMS["Cu7, planar"](), [], []

    def watch(positions, energy, forces):
        moves.extend(np.linalg.norm(positions - last, axis=1).max() for last in iterates[-1:])
        return energy, forces

    atoms.calc = Altered(watch)
    optimizer = Unsaddle(atoms, logfile=None, maxstep=maxstep)
    optimizer.attach(lambda: iterates.append(atoms.get_positions()))
    assert optimizer.run() and max(moves) == pytest.approx(cap)


def test_a_spent_budget_is_false_and_a_second_run_goes_on():
    atoms = prepared("Cu7, planar", 0)
    optimizer = Unsaddle(atoms, logfile=None)
    assert optimizer.run(steps=5) is False and optimizer.nsteps == 5 and not optimizer.converged()
    assert "steps ran out" in optimizer.certificate.message
    assert list(optimizer.irun()) == [False, True] and optimizer.nsteps > 5


def test_small_forces_at_a_saddle_are_not_convergence():
    atoms = prepared("Cu13, cuboctahedron", 0)
    assert BFGS(atoms, logfile=None).run(1e-4)
    start, optimizer = atoms.get_positions(), Unsaddle(atoms, logfile=None)
    assert optimizer.run(steps=0) is False and (atoms.positions == start).all()
    assert optimizer.run() and Unsaddle(atoms, logfile=None).run(steps=0)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("last_call", [2, 5, 12, 30, 48])
def test_a_failing_calculator_leaves_the_best_point(last_call, error):
    atoms, calls, iterates = SYSTEMS["Cu13, cuboctahedron"](), [], []

    def fail(positions, energy, forces):
        calls.append(energy)
        if len(calls) > last_call:
            raise error
        return energy, forces

    atoms.calc = Altered(fail)
    optimizer = Unsaddle(atoms, logfile=None)
    optimizer.attach(lambda: iterates.append(atoms.get_positions()))
    with pytest.raises(error):
        optimizer.run(0.01)
    assert (atoms.positions == iterates[-1]).all()


def test_the_result_does_not_depend_on_where_the_atoms_sit():
    near, far = prepared("Cu13, cuboctahedron", 0), prepared("Cu13, cuboctahedron", 0)
    far.positions += 500
    assert relaxed(far, 1e-3).nsteps == pytest.approx(relaxed(near, 1e-3).nsteps, abs=3)  # rounding differs
    assert far.positions - 500 == pytest.approx(near.positions, abs=0.02)


def test_it_takes_under_half_the_calls_of_one_vibrational_analysis():
    atoms = prepared("Pd38, rattled", 0)
    relaxed(atoms)
    assert atoms.calc.calls < 6 * len(atoms) / 2


def test_what_it_cannot_do_is_refused_before_a_trajectory_is_lost(tmp_path):
    (old := tmp_path / "old.traj").write_text("precious")
    bonded = chain("Cu3")
    bonded.set_constraint(FixBondLength(0, 1))
    for atoms, keywords, error, words in [
        (bonded, {}, ValueError, "FixBondLength"),
        (FrechetCellFilter(bulk("Cu")), {}, TypeError, "fixed cell"),
        (Atoms(), {}, ValueError, "no atoms"),
        (chain("Cu3"), {"maxstep": 0}, ValueError, "maxstep"),
        (chain("Cu3"), {"restart": "state.json"}, ValueError, "restart"),
        (chain("Cu3"), {"options": {"noise": 1}}, ValueError, "unknown option"),
        (chain("Cu3"), {"options": {"failure_probability": 2}}, ValueError, "failure_probability"),
        (chain("Cu3"), {"options": {"diff_step": 0}}, ValueError, "diff_step"),
        (chain("Cu3"), {"htol": -1}, ValueError, "htol"),
    ]:
        with pytest.raises(error, match=words):
            Unsaddle(atoms, trajectory=old, **keywords)
    assert old.read_text() == "precious"


def test_a_force_that_is_not_finite_at_the_start_is_blamed_on_its_atom():
    atoms = chain("Cu3")
    atoms.calc = Altered(lambda positions, energy, forces: (energy, forces * [[1], [1], [np.nan]]))
    with pytest.raises(ValueError, match="force on atom 2"):
        Unsaddle(atoms, logfile=None).run()


@pytest.mark.parametrize(("atoms", "spacing", "bonds"), [(3, 1.0, 3), (4, 1.2, 6)])
def test_a_steep_start_is_not_taken_for_noise(atoms, spacing, bonds):
    line = np.outer(np.arange(atoms) * spacing, [1, 0, 0])
    argon = Atoms(f"Ar{atoms}", line, calculator=LennardJones(sigma=3.4, epsilon=0.0104, rc=30))
    assert Unsaddle(argon, logfile=None).run(fmax=1e-3)
    assert argon.get_potential_energy() == pytest.approx(-0.0104 * bonds, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_atoms_that_overlap_relax_to_one_cluster(seed, dtype):
    class Rounded(LennardJones):
        def calculate(self, *arguments, **keywords):
            super().calculate(*arguments, **keywords)
            self.results["forces"] = self.results["forces"].astype(dtype).astype(float)

    cluster = Atoms("Ar7", np.random.default_rng(seed).uniform(0, 1.3, (7, 3)), calculator=Rounded(rc=10))
    assert Unsaddle(cluster, logfile=None).run(fmax=0.01, steps=2000)
    assert cluster.get_potential_energy() < -15.5  # the four minima of seven atoms
