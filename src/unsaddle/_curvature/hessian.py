"""Hessian-vector products at one point: the objective's own once they are checked, otherwise differences."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._objective import Array, Operator, Point, Vector, largest, norm
from .second_differences import SecondDifferences
from .setting import Setting

# Steps for differences of gradients are searched from the longest share of the variables' size downward.
_LONGEST_SHARE, _SHORTEST_SHARE, _SHARE_RATIO = 3e-2, 1e-13, 5.0
_MOST_SEARCHES = 2
DIFFERENCE_STEP = 4  # times the share of error that it leaves, which balances rounding against truncation


@dataclass
class Scheme:
    """What a run has learnt about how to form products. It carries over from one point to the next."""

    exact: bool
    share: float | None = None  # the searched step of central differences; forward differences until then


def _square(rows: Array, indices: Array) -> Array:
    return rows if len(indices) == rows.shape[1] else rows[:, indices]


class Hessian:
    def __init__(self, setting: Setting, point: Point, scheme: Scheme) -> None:
        self.setting, self.point, self.scheme = setting, point, scheme
        self.objective = setting.objective
        self.bending = setting.domain.bending(point.x, point.g)
        self.relative_error = 0.0  # known from the search for a step
        self.own_errors: Vector | None = None  # the same for each row, as an error of its diagonal entry
        self.checked = False
        self.searches = 0
        self._last_block: tuple[object, Array] = None, np.empty(0)
        self.resize()

    def resize(self) -> None:
        """Take the steps from the variables' present sizes."""
        objective, scheme, self.own_errors = self.objective, self.scheme, None
        self.lengths = objective.lengths(self.point.x)
        if objective.diff_step is not None:
            self.steps = objective.diff_step * self.lengths
        elif scheme.share is not None:
            self.steps = scheme.share * self.lengths
        elif objective.differences:
            self.steps = np.maximum(objective.differences.steps, 1e-300)
        elif objective.offset:  # x is rounded more coarsely than its size suggests
            self.steps = (
                DIFFERENCE_STEP * (objective.precision * self.lengths * (abs(self.point.x) + self.lengths)) ** 0.5
            )
        else:
            self.steps = DIFFERENCE_STEP * math.sqrt(objective.precision) * self.lengths

    @property
    def careful(self) -> bool:
        return self.searches > 0

    @property
    def can_sharpen(self) -> bool:
        return self.searches < (1 if self.noisy else _MOST_SEARCHES)

    @property
    def noisy(self) -> bool:
        """Whether the products are differences of a gradient with declared noise, which sets a limit to their error."""
        return self.objective.declared[1] > 0 and not (self.exact or self.objective.differences)

    @cached_property
    def _exact(self) -> Operator | None:
        return self.objective.products(self.point.x)

    @cached_property
    def _second_differences(self) -> SecondDifferences | None:
        return SecondDifferences.at(self.objective, self.point)

    @property
    def _from_values(self) -> SecondDifferences | None:
        """Used where there is no gradient, until a doubt calls for a search for steps."""
        searched = self.careful or self.scheme.share is not None or self.objective.diff_step is not None
        return self._second_differences if self.objective.differences and not searched else None

    @property
    def exact(self) -> bool:
        return self.scheme.exact

    @property
    def approximate(self) -> bool:
        return not self.exact or self.objective.single or self.relative_error > 0

    def __call__(self, u: Vector) -> Vector:
        product = self.plain(u)
        return product if self.bending is None else product + self.bending * u

    def plain(self, u: Vector) -> Vector:
        if self.scheme.exact:
            product = self._exact(u) if self._exact else None
            if product is not None and math.isfinite(float(product.dot(u))):
                return product
            self.scheme.exact = False
        return self.difference(u, central=self.scheme.share is not None)

    def difference(self, u: Vector, stretch: float = 1.0, *, central: bool) -> Vector:
        """The change in gradient along `u`, over a step that moves no variable by more than its own step."""
        if self._from_values and math.isfinite(largest(product := self._from_values.product(u, stretch))):
            return product
        size = largest(u / self.steps)
        if not size > 0:
            return u
        h = min(stretch / size, self.setting.domain.reach(u) / 4)
        return self.objective.vectors.scaled(1 / h, self._quotient(h * u, central))

    def _quotient(self, step: Vector, central: bool) -> Vector:
        objective, (x, _, g) = self.objective, self.point
        limits = objective.limits
        if not central:
            for sign in (1, -1):
                moved = x + step if sign == 1 else x - step
                if limits is None or bool(((moved >= limits[0]) & (moved <= limits[1])).all()):
                    change = objective.gradient(moved) - g
                    if math.isfinite(objective.vectors.dot(change, step)):
                        return change if sign == 1 else -change
            if limits is None:
                return change
        if limits is not None:  # difference about a point just inside
            shrink = min(1.0, 0.5 / max(largest(step / (limits[1] - limits[0]).clip(min=1e-30)), 1e-300))
            if shrink < 1:
                return self._quotient(0.99 * shrink * step, central) / (0.99 * shrink)
            x = x.clip(limits[0] + abs(step), limits[1] - abs(step))
        return (objective.gradient(x + step) - objective.gradient(x - step)) / 2

    def matrix(self, indices: Array) -> Array:
        """The block of the variables `indices`, not made symmetric: its asymmetry shows its error."""
        objective, vectors = self.objective, self.objective.vectors
        rows = objective.columns(self.point.x, indices) if self.exact else None
        if rows is not None and np.isfinite(rows).all():
            block = _square(rows, indices)
        else:
            self.scheme.exact = False
            from_values = self._block_from_values(indices)
            block = self._block_from_gradients(indices) if from_values is None else from_values
        return block if self.bending is None else block + np.diag(vectors.host(self.bending)[indices])

    def _block_from_values(self, indices: Array) -> Array | None:
        """It is symmetric whatever its error, so one more product measures that."""
        if not (source := self._from_values) or not np.isfinite(block := source.matrix(indices)).all():
            return None
        signs, u = self.setting.signs()[indices], np.zeros(self.objective.size)
        u[indices] = signs * source.steps[indices]
        misses = source.product(u, 0.6)[indices] - block @ u[indices]
        if not np.isfinite(misses).all():
            return None
        self.own_errors = np.zeros(len(u))
        self.own_errors[indices] = abs(misses) / source.steps[indices] * (math.sqrt(len(indices)) / norm(signs))
        return block

    def _block_from_gradients(self, indices: Array) -> Array:
        objective, vectors = self.objective, self.objective.vectors
        steps = np.minimum(vectors.host(self.steps)[indices], objective.max_step / 4)
        x = vectors.host(self.point.x)[indices]
        steps = (x + np.maximum(steps, 4 * np.spacing(abs(x)))) - x
        recipe = indices.tobytes(), steps.tobytes(), self.scheme.share is None, objective.measured_at is None
        if self._last_block[0] == recipe:  # a second search often ends on the same steps
            return self._last_block[1].copy()
        rows, step = np.empty((len(indices), objective.size)), np.zeros(objective.size)
        for row, index in enumerate(indices.tolist()):
            step[index] = steps[row]
            rows[row] = vectors.host(self._quotient(vectors.array(step), self.scheme.share is not None))
            step[index] = 0
        self._last_block = recipe, _square(rows, indices) / steps[:, None]
        return self._last_block[1].copy()

    def entry_noise(self, indices: Array) -> Array:
        """What the gradient's noise can add to each entry of `matrix`."""
        host = self.objective.vectors.host
        noise = np.outer(1 / host(self.steps)[indices], host(self.objective.g_noise + 0 * self.steps)[indices])
        return noise + noise.T

    def error(self, u: Vector, product: Vector) -> Vector:
        """An estimate of the error in `product`, which is this Hessian's product with `u`.

        An exact product is first compared with a difference of gradients: autograd's second derivatives can be
        silently wrong. A large result then calls for `sharpen`, which settles whose fault it is.
        """
        if self.bending is not None:
            product = product - self.bending * u
        if not self.exact:
            # Under noise a shorter step would show its own error rather than the product's.
            stretch = -0.6 if self.scheme.share is None else -1.5 if self.noisy else -0.43
            return self.difference(u, stretch, central=self.scheme.share is not None) - product
        if self.checked:
            return self.plain(1.7 * u) / 1.7 - product
        return self.difference(u, central=self.objective.single) - product

    def accepts_exact(self, mismatch: float, size: float) -> bool:
        """Whether a first comparison of an exact product with a difference is as close as differences allow."""
        self.checked = self.checked or mismatch <= (3e-3 if self.objective.single else 3e-5) * size
        return self.checked

    def passes_check(self) -> bool:
        """Whether the products are exact, and a random one agrees with a difference of gradients."""
        if not self.exact:
            return False
        u = self.lengths * self.setting.signs()
        product = self(u)
        return self.exact and self.accepts_exact(norm(self.error(u, product)), norm(product))

    def noise_swamps(self, scale: Vector, size: float) -> bool:
        """Whether the measured noise in the gradient is too large for the steps, given the scaled Hessian's `size`."""
        if self.exact or self.scheme.share is not None or self.objective.diff_step is not None:
            return False
        longer = self.objective.differences.second_share if self.objective.differences and self._from_values else 1.0
        return largest(self.objective.g_noise * scale * scale / self.steps) > 1e-4 * size * longer**2

    def sharpen(self, scale: Vector, movable: Vector | None) -> None:
        """Search for the step at which central differences agree best, and test the exact products against them.

        Errors are compared in the coordinates x / `scale`.
        """
        self.searches += 1
        objective, mask = self.objective, 1.0 if movable is None else movable
        if objective.diff_step is None:
            self.steps = self.lengths
        u = self.steps * self.setting.signs() * mask
        if objective.diff_step is None:
            share, product, error = self._best_share(u, scale * mask)
            self.scheme.share, self.steps = share, share * self.steps
        else:
            self.scheme.share, product = 1.0, self.difference(u, central=True)
            error = norm(scale * mask * (self.difference(u, 0.43, central=True) - product))
        if self.exact:
            mismatch = norm(scale * mask * (self.plain(u) - product))
            self.scheme.exact &= not mismatch > 10 * error + 1e-6 * norm(scale * mask * product)
            self.checked = True
        if not self.exact:
            self.relative_error = error / max(norm(scale * mask * product), 1e-300)
            if not self.noisy:
                rows = self.difference(u, 0.43, central=True) - self.difference(u, central=True)
                self.own_errors = abs(rows) / scale * (math.sqrt(objective.size) / norm(u / scale))

    def _best_share(self, u: Vector, weights: Vector) -> tuple[float, Vector, float]:
        share = _LONGEST_SHARE
        longer = self.difference(u, share, central=True)
        best, best_rank, worse = (share, longer, math.inf), (True, math.inf), 0
        while share > _SHORTEST_SHARE:
            shorter = self.difference(u, share / _SHARE_RATIO, central=True)
            error, size = norm(weights * (longer - shorter)), norm(weights * shorter)
            if self.noisy and error < 0.1 * size:
                # The noise is known, and the error of truncation is at most the disagreement: balance the two.
                noise = norm(weights * self.objective.g_noise) / (math.sqrt(2) * share)
                factor = min(1.0, (noise / (2 * max(error, noise))) ** (1 / 3))
                return share * factor, longer, 1.5 * noise / factor
            # Products that agree beat those that are merely small, as they are where the Hessian vanishes.
            rank = (not error < 0.3 * size, error if size > 0 or math.isinf(best_rank[1]) else math.inf)
            if rank < best_rank:
                best, best_rank, worse = (share / math.sqrt(_SHARE_RATIO), longer, error), rank, 0
            elif math.isfinite(best_rank[1]) and (not best_rank[0] or size == 0):
                worse += 1
            if worse == 1 + best_rank[0] or error < 1e-8 * size:
                break
            share, longer = share / _SHARE_RATIO, shorter
        return best
