"""Configurations of points. Those that start in a plane, on a line or on a ring feel no force out of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial.distance import pdist, squareform

from .._inputs import finite
from .._random import Streams
from ._problem import Array, Problem, ValueAndGrad, check_sizes, from_fused

# The lowest energies known, by the number of points.
_LENNARD_JONES = {2: -1.0, 3: -3.0, 4: -6.0, 5: -9.103852, 6: -12.712062, 7: -16.505384, 13: -44.326801}
_THOMSON = {2: 0.5, 3: 3**0.5, 4: 6 * (3 / 8) ** 0.5, 6: 1.5 + 6 * 2**0.5, 12: 49.165253058}


def _pair_energy(dimensions: int, potential: Callable[[Array], tuple[Array, Array]]) -> ValueAndGrad:
    """Sum over pairs. `potential` maps the distances to the energies and their derivatives."""

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        points = x.reshape(-1, dimensions)
        distances = pdist(points)
        energies, slopes = potential(distances)
        pulls = squareform(slopes / distances, checks=False)
        return energies.sum(), (pulls.sum(axis=1, keepdims=True) * points - pulls @ points).ravel()

    return value_and_grad


def _of_directions(energy: ValueAndGrad, dimensions: int) -> ValueAndGrad:
    """The energy of the rows once they are scaled to unit length, which removes that constraint."""

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        rows = x.reshape(-1, dimensions)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        units = rows / lengths
        value, gradient = energy(units)
        gradient = gradient.reshape(rows.shape)
        return value, ((gradient - np.einsum("ij,ij->i", gradient, units)[:, None] * units) / lengths).ravel()

    return value_and_grad


def _planar_patch(atoms: int, spacing: float, rng: Any) -> Array:
    """The sites of a triangular lattice nearest to the origin, shaken within their plane."""
    reach = int(np.sqrt(atoms)) + 1
    i, j = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    sites = np.column_stack([i + j / 2, j * np.sqrt(0.75)])[np.argsort(i * i + i * j + j * j, kind="stable")[:atoms]]
    sites += 0.02 * Streams(rng)["problem"].standard_normal(sites.shape)
    return spacing * np.column_stack([sites, np.zeros(atoms)]).ravel()


def lennard_jones(atoms: int = 7, *, rng: Any = 0) -> Problem:
    """A cluster with the pair energy 4(r⁻¹² − r⁻⁶), from a planar start. x holds three coordinates for each atom.

    `minimum` is given, to six decimals, for 2 to 7 atoms and for 13. From 6 atoms on there are other local minima.
    """
    check_sizes(2, atoms=atoms)

    def potential(distances: Array) -> tuple[Array, Array]:
        sixth = distances**-6
        return 4 * sixth * (sixth - 1), 24 * sixth * (1 - 2 * sixth) / distances

    start = _planar_patch(atoms, 2 ** (1 / 6), rng)
    return from_fused(f"Lennard-Jones {atoms}", _pair_energy(3, potential), start, minimum=_LENNARD_JONES.get(atoms))


def morse(atoms: int = 7, *, stiffness: float = 6.0, rng: Any = 0) -> Problem:
    """A cluster with the pair energy e(e − 2), where e = exp(stiffness·(1 − r)), from a planar start.

    A stiffer bond has a shorter range, and the cluster then has more local minima.
    """
    check_sizes(2, atoms=atoms)
    stiffness = finite(stiffness, "stiffness", positive=True)

    def potential(distances: Array) -> tuple[Array, Array]:
        decay = np.exp(stiffness * (1 - distances))
        return decay * (decay - 2), 2 * stiffness * decay * (1 - decay)

    # Up to four atoms can all be at the best distance from one another.
    minimum = -atoms * (atoms - 1) / 2 if atoms <= 4 else None
    return from_fused(f"Morse {atoms}", _pair_energy(3, potential), _planar_patch(atoms, 1.0, rng), minimum=minimum)


def thomson(charges: int = 12) -> Problem:
    """The Coulomb energy of charges on the unit sphere, from a ring round the equator.

    x holds a vector for each charge, of which only the direction counts. `minimum` is given for 2, 3, 4, 6 and 12.
    """
    check_sizes(2, charges=charges)
    angles = 2 * np.pi * np.arange(charges) / charges
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(charges)])
    energy = _of_directions(_pair_energy(3, lambda distances: (1 / distances, -1 / distances**2)), 3)
    return from_fused(f"Thomson {charges}", energy, ring.ravel(), minimum=_THOMSON.get(charges))


def multidimensional_scaling(points: int = 20, *, rng: Any = 0) -> Problem:
    """Place points in the plane so that their distances match those of a cloud in five dimensions, from a line.

    The objective is the sum of squared differences between the two sets of distances, over the number of points.
    """
    check_sizes(2, points=points)
    cloud = Streams(rng)["problem"].standard_normal((points, 5)) * [3, 2, 0.5, 0.5, 0.5]
    wanted = pdist(cloud)

    def potential(distances: Array) -> tuple[Array, Array]:
        misfit = distances - wanted
        return misfit * misfit / points, 2 * misfit / points

    line = np.column_stack([cloud[:, 0], np.zeros(points)])
    return from_fused(f"multidimensional scaling {points}", _pair_energy(2, potential), line.ravel())


def max_cut(nodes: int = 30, rank: int = 3, *, degree: int = 6, rng: Any = 0) -> Problem:
    """The low-rank relaxation of the largest cut in a random graph: Σ uᵢ·uⱼ over its edges, from equal unit vectors.

    x holds a vector of length `rank` for each node, of which only the direction counts. `degree` is the mean degree.
    """
    check_sizes(2, nodes=nodes, rank=rank, degree=degree)
    random = Streams(rng)["problem"]
    tails = np.arange(nodes * degree // 2) % nodes
    heads = (tails + random.integers(1, nodes, tails.size)) % nodes
    edges = coo_array((np.ones(tails.size), (tails, heads)), shape=(nodes, nodes))
    adjacency = (edges + edges.T).tocsr()

    def alignment(units: Array) -> tuple[Any, Array]:
        neighbours: Any = adjacency @ units
        return 0.5 * np.vdot(units, neighbours), neighbours

    start = np.tile(np.eye(rank)[0], nodes)
    return from_fused(f"max-cut {nodes}×{rank}", _of_directions(alignment, rank), start)
