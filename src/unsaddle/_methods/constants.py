"""The constants with which perturbed gradient descent was proved to work."""

import math

from .._inputs import finite, whole


def pgd_constants(
    d: int, ell: float, rho: float, epsilon: float, c: float, delta: float, delta_f: float
) -> dict[str, float]:
    """The `options` of Algorithm 2 in Jin, Ge, Netrapalli, Kakade and Jordan (2017), for ``method="pgd"``.

    With χ = 3·max(log(dℓΔ / (cε²δ)), 4) they are ``lr`` = c/ℓ, ``g_thresh`` = ε√c/χ², ``radius`` = g_thresh/ℓ,
    ``f_thresh`` = c√(ε³/ρ)/χ³ and ``t_thresh`` = ⌈χℓ / (c²√(ρε))⌉. They are made for the proof: the defaults of
    `minimize` are far quicker, and ``f_thresh`` can be smaller than the objective's rounding error.

    Parameters
    ----------
    d
        The number of variables.
    ell, rho
        ℓ and ρ, the Lipschitz constants of the gradient and of the Hessian.
    epsilon
        ε, at most ℓ²/ρ. The aim is a gradient norm up to ε and no curvature below −√(ρε).
    c
        A constant that the proof needs to be small enough.
    delta
        δ, the probability of failure.
    delta_f
        Δ, at least the fall from the start to the lowest value.

    Examples
    --------
    >>> pgd_constants(100, ell=1, rho=1, epsilon=1e-3, c=1, delta=0.1, delta_f=1)["t_thresh"]
    1966
    """
    given = {"d": d, "ell": ell, "rho": rho, "epsilon": epsilon, "c": c, "delta": delta, "delta_f": delta_f}
    for name, value in given.items():
        finite(value, name, positive=True)
    if delta >= 1:
        raise ValueError(f"delta is a probability and must be below 1, got {delta}")
    if epsilon > ell**2 / rho:
        raise ValueError(f"epsilon must be at most ell**2 / rho = {ell**2 / rho:g}, got {epsilon}")
    chi = 3 * max(math.log(whole(d, "d") * ell * delta_f / (c * epsilon**2 * delta)), 4)
    g_thresh = math.sqrt(c) / chi**2 * epsilon
    return {
        "lr": c / ell,
        "radius": g_thresh / ell,
        "g_thresh": g_thresh,
        "f_thresh": c / chi**3 * math.sqrt(epsilon**3 / rho),
        "t_thresh": math.ceil(chi / c**2 * ell / math.sqrt(rho * epsilon)),
    }
