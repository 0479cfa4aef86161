"""Mehrotra's interior-point method, for an affine game on boxes and simplices.

It takes about twenty iterations, whereas active-set steps grow with a degenerate game's size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents.equilibrium.jacobians import Jacobian
from omo_agents.equilibrium.newton.linear_system import factor_newton_system
from omo_agents.games.base import Game
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box
from omo_agents.sets.simplex import Simplex

_DAMPING = 1e-9
_PROXIMAL_WEIGHT = 1e-2
_CROSSOVER_GAP = 1e-12


class BoundConstraints(NamedTuple):
    """The constraints sign·(x[indices] − limit) ≥ 0."""

    indices: Ints
    sign: Floats
    limit: Floats


def is_polyhedral(space: StrategySet) -> bool:
    return all(isinstance(factor, Box | Simplex) for factor in space.factor_sets)


def follow_central_path(
    game: Game, jacobian: Jacobian, diagonal_scaling: Floats
) -> Iterator[Floats]:
    """Yield x − diagonal_scaling·F(x) on the central path, once the active set is identifiable."""
    space, size = game.space, game.space.dimension
    sqrt_scaling = np.sqrt(diagonal_scaling)
    length = float(np.abs(sqrt_scaling * game(space.centre)).max()) or 1.0
    x, (indices, sign, limit) = _find_interior_start(space, length * sqrt_scaling)
    if not len(indices):
        return
    slack = sign * (x[indices] - limit)
    multiplier = (
        np.full(len(indices), float(np.abs(sqrt_scaling * game(x)).max()) or length)
        / sqrt_scaling[indices]
    )
    initial_point, initial_gap, target_gap = x, slack @ multiplier, _CROSSOVER_GAP
    for _ in range(80):
        gap, cost = slack @ multiplier, game(x)
        if gap <= target_gap * initial_gap:
            yield x - diagonal_scaling * cost
            target_gap = gap / initial_gap / 100
        if not 1e-22 * initial_gap < gap < 1e6 * initial_gap:
            return
        barrier_hessian = diagonal_scaling * np.bincount(indices, multiplier / slack, size)
        projector = space.build_tangent_projector(1 / (1 + barrier_hessian))
        # The decaying proximal term keeps the path bounded if the solution set is unbounded.
        proximal_weight = _PROXIMAL_WEIGHT * gap / initial_gap
        solve_system = factor_newton_system(
            jacobian, projector, diagonal_scaling, proximal_weight + _DAMPING
        )
        target_products, step_length, centering_parameter = np.zeros(len(indices)), 1.0, 0.0
        # The predictor pass sets the centering parameter of the corrector pass.
        for _ in range(2):
            regularized_cost = (
                cost
                + centering_parameter * proximal_weight * (x - initial_point) / diagonal_scaling
            )
            right_hand_side = space.project_onto_tangent_space(
                np.bincount(indices, sign * target_products / slack, size) - regularized_cost
            )
            primal_step = projector.multiply_vector(
                solve_system(diagonal_scaling * right_hand_side)
            )
            slack_step = sign * primal_step[indices]
            multiplier_step = (target_products - multiplier * slack_step) / slack - multiplier
            step_length = 1 / max(
                1.0,
                (-slack_step / slack).max() / 0.995,
                (-multiplier_step / multiplier).max() / 0.995,
            )
            gap_ratio = (
                (slack + step_length * slack_step)
                @ (multiplier + step_length * multiplier_step)
                / gap
            )
            centering_parameter = min(1.0, gap_ratio) ** 2
            target_products = (
                centering_parameter * gap / len(indices)
                - step_length * slack_step * multiplier_step
            )
        x, slack, multiplier = (
            x + step_length * primal_step,
            slack + step_length * slack_step,
            multiplier + step_length * multiplier_step,
        )


def _find_interior_start(space: StrategySet, max_margin: Floats) -> tuple[Floats, BoundConstraints]:
    """Return a point up to `max_margin` inside every bound, and the free variables' bounds."""
    x, low, high = space.centre.copy(), np.zeros(len(max_margin)), np.full(len(max_margin), np.inf)
    offsets = compute_offsets([factor.dimension for factor in space.factor_sets])
    for factor, offset in zip(space.factor_sets, offsets, strict=False):
        factor_slice = slice(offset, offset + factor.dimension)
        if isinstance(factor, Box):
            low[factor_slice], high[factor_slice] = factor.low, factor.high
            margin = np.minimum(max_margin[factor_slice], (factor.high - factor.low) / 2)
            x[factor_slice] = np.clip(factor.centre, factor.low + margin, factor.high - margin)
        else:
            x[factor_slice] = factor.inner_ball(1.0)[0]
    lower_indices, upper_indices = (
        np.flatnonzero(np.isfinite(bound) & (low < high)) for bound in (low, high)
    )
    sign = np.repeat([1.0, -1.0], [len(lower_indices), len(upper_indices)])
    return x, BoundConstraints(
        np.r_[lower_indices, upper_indices], sign, np.r_[low[lower_indices], high[upper_indices]]
    )
