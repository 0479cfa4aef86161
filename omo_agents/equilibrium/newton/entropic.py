"""The entropic proximal point method, for maps that are infinite on the boundary of the set.

A logit equilibrium has entries such as 1e-40, which no Euclidean projection can produce. This
method solves for scores θ instead, with x = mirror(θ) strictly inside boxes and simplices.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import expit

from omo_agents._support.arrays import Floats, compute_offsets
from omo_agents.equilibrium.elimination import factor_dense, solve_gmres
from omo_agents.games.base import Game
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box
from omo_agents.sets.simplex import Simplex
from omo_agents.sets.spectrahedron import Spectrahedron

type VectorFunction = Callable[[Floats], Floats]

_MIN_ENTRY = 1e-280
_MAX_DENSE_SIZE = 500
#: Scores of zero entries fall in proportion to the step size, which costs the others precision.
_MAX_STEP_SIZE = 1e4


def has_infinite_boundary(game: Game) -> bool:
    """Return True if F is not finite at one of two opposite extreme points of the set."""
    space = game.space
    direction = np.random.default_rng(0).normal(size=space.dimension)
    offset = 10 * (np.abs(space.centre).max() or 1.0) * (direction + np.sign(direction))
    points = (space.project(space.centre + sign * offset) for sign in (1, -1))
    return not all(np.isfinite(game(point)).all() for point in points)


def iterate_entropic_proximal_points(game: Game) -> Iterator[Floats]:
    """Yield mirror(θ) for the solutions of θ = previous θ − step_size·F(mirror(θ))."""
    factors = game.space.factor_sets
    offsets = compute_offsets([factor.dimension for factor in factors])[1:-1]
    mirrors = [_build_mirror_map(factor) for factor in factors]

    def apply_mirrors(scores: Floats) -> tuple[Floats, Floats]:
        blocks = np.split(scores, offsets)
        points, duals = zip(
            *(m(block) for m, block in zip(mirrors, blocks, strict=True)), strict=True
        )
        return np.concatenate(points), np.concatenate(duals)

    def compute_cost(scores: Floats) -> Floats:
        return game.space.project_onto_tangent_space(game(apply_mirrors(scores)[0]))

    scores: Floats = np.zeros(game.space.dimension)
    cost_scale = float(np.abs(compute_cost(scores)).max()) or 1.0
    step_size = 1.0
    for _ in range(200):
        candidate = _solve_proximal_step(
            compute_cost, scores, step_size / cost_scale, game.precision
        )
        if candidate is None:
            step_size /= 4
            if step_size < 1e-12:
                return
            continue
        x, scores = apply_mirrors(candidate)
        yield x
        step_size = min(4 * step_size, _MAX_STEP_SIZE)


def _solve_proximal_step(
    compute_cost: VectorFunction, center: Floats, step_size: float, precision: float
) -> Floats | None:
    """Solve θ − `center` + `step_size`·cost(θ) = 0 by damped Newton steps, or return None."""

    def evaluate_equation(scores: Floats) -> Floats:
        return scores - center + step_size * compute_cost(scores)

    scores, value = center, evaluate_equation(center)
    initial_norm = float(np.linalg.norm(value))
    rounding_error = 16 * precision * step_size * len(center) ** 0.5
    for _ in range(15):
        norm = np.linalg.norm(value)
        if norm <= rounding_error:
            break
        step = _compute_newton_step(evaluate_equation, scores, value, 10 * precision**0.5)
        for step_length in 0.5 ** np.arange(10):
            trial_value = evaluate_equation(scores + step_length * step)
            if np.linalg.norm(trial_value) < norm:
                scores, value = scores + step_length * step, trial_value
                break
        else:
            break
    return (
        scores if np.linalg.norm(value) <= 1e-3 * min(1.0, initial_norm) + 1e3 * precision else None
    )


def _compute_newton_step(
    function: VectorFunction, point: Floats, value: Floats, spacing: float
) -> Floats:
    def multiply_jacobian(vector: Floats) -> Floats:
        step_length = spacing / (np.abs(vector).max() or 1.0)
        return np.asarray((function(point + step_length * vector) - value) / step_length)

    if len(point) > _MAX_DENSE_SIZE:
        return solve_gmres(multiply_jacobian, -value, 100, 2, 1e-4)[0]
    jacobian = np.column_stack([multiply_jacobian(unit) for unit in np.eye(len(point))])
    return factor_dense(jacobian)(-value)


def _build_mirror_map(factor: StrategySet) -> Callable[[Floats], tuple[Floats, Floats]]:
    """Return a function from scores to a point of `factor` and that point's own scores."""
    if isinstance(factor, Box):
        return partial(_mirror_box, factor)
    if isinstance(factor, Simplex):
        return partial(_mirror_simplex, Simplex.from_block_sizes(factor.block_sizes, factor.total))
    if isinstance(factor, Spectrahedron):
        factor = factor.with_geometry("entropy")
    return factor.normalize_scores


def _mirror_simplex(simplex: Simplex, scores: Floats) -> tuple[Floats, Floats]:
    x, scores = simplex.normalize_scores(scores)
    return np.maximum(x, _MIN_ENTRY), np.maximum(scores, np.log(_MIN_ENTRY))


def _mirror_box(box: Box, scores: Floats) -> tuple[Floats, Floats]:
    has_low, has_high = np.isfinite(box.low), np.isfinite(box.high)
    limit = np.where(has_low | has_high, -np.log(_MIN_ENTRY), np.inf)
    scores = np.clip(scores, -limit, limit)
    x = np.select(
        [has_low & has_high, has_low, has_high],
        [
            box.low + (box.high - box.low) * expit(scores),
            box.low + np.exp(scores),
            box.high - np.exp(-scores),
        ],
        scores,
    )
    return np.clip(x, np.nextafter(box.low, box.high), np.nextafter(box.high, box.low)), scores
