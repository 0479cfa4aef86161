"""The batch benchmark's peers: `omomd` against a random pool, written by hand for NumPy and JAX.

They keep only the running sums from which joint regret follows, and solve for no comparator.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import omo_agents as omo


class Problem(NamedTuple):
    """Dense arrays of a pool of affine games on the orthant, and the default step's constants."""

    matrices: Any  # pool × variable × variable
    offsets: Any  # pool × variable
    ownership: Any  # variable × player
    radius: Any
    squared_norm: Any


def build_problem(pool: list[omo.AffineGame]) -> Problem:
    space = pool[0].space
    coordinator = omo.Coordinator(pool[0], nature=omo.RandomPool(pool))
    constants = space.compute_adagrad_constants(coordinator.evaluator.compute_scales())
    return Problem(
        np.array([game.matrix.toarray() for game in pool]),
        np.array([game.offset for game in pool]),
        np.eye(space.player_count).repeat(space.block_sizes, axis=0),
        *constants,
    )


def play_with_numpy(problem: Problem, seed_count: int, round_count: int) -> Any:
    """Return each replica's Σ⟨g, x⟩. One product for each game was the fastest variant."""
    matrices, offsets, ownership, radius, squared_norm = problem
    pool_size, size = offsets.shape
    transposes, rng = matrices.transpose(0, 2, 1).copy(), np.random.default_rng(0)
    x, scores, gradient = np.zeros((3, seed_count, size))
    squared_norms, cost = np.tile(squared_norm, (seed_count, 1)), np.zeros(seed_count)
    iterate_sums, counts = (
        np.zeros((seed_count, pool_size, size)),
        np.zeros((seed_count, pool_size)),
    )
    rows, spread = np.arange(seed_count), ownership.T.copy()
    for indices in rng.integers(pool_size, size=(round_count, seed_count)):
        for index in range(pool_size):
            replicas = np.flatnonzero(indices == index)
            gradient[replicas] = x[replicas] @ transposes[index] + offsets[index]
        cost += np.vecdot(gradient, x)
        iterate_sums[rows, indices] += x
        counts[rows, indices] += 1
        scores -= gradient
        squared_norms += (gradient * gradient * ((x > 0) | (gradient < 0))) @ ownership
        x = np.maximum((radius / np.sqrt(squared_norms)) @ spread * scores, 0)
    return cost


def compile_jax_job(problem: Problem, seed_count: int, round_count: int) -> Callable[[], Any]:
    """Return a function that plays the same batch with `vmap` over `scan`, in float64."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    matrices, offsets, ownership, radius, squared_norm = map(jnp.asarray, problem)

    def play_round(carry: Any, index: Any) -> Any:
        x, scores, squared_norms, cost, iterate_sums, counts = carry
        gradient = (matrices @ x)[index] + offsets[index]
        sums = cost + gradient @ x, iterate_sums.at[index].add(x), counts.at[index].add(1)
        scores -= gradient
        squared_norms += (gradient * gradient * ((x > 0) | (gradient < 0))) @ ownership
        x = jnp.maximum(ownership @ (radius / jnp.sqrt(squared_norms)) * scores, 0)
        return (x, scores, squared_norms, *sums), None

    def play_seed(key: Any) -> Any:
        indices = jax.random.randint(key, (round_count,), 0, len(offsets))
        zeros = jnp.zeros(offsets.shape[1])
        carry = zeros, zeros, squared_norm, 0.0, jnp.zeros(offsets.shape), jnp.zeros(len(offsets))
        return jax.lax.scan(play_round, carry, indices)[0][3:]

    play_all, keys = jax.jit(jax.vmap(play_seed)), jax.random.split(jax.random.key(0), seed_count)
    return lambda: jax.block_until_ready(play_all(keys))[0]
