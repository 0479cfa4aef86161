"""Times game design beside NashOpt, and toll design beside a cold solve."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter

import instances
import jax
import jax.numpy as jnp
import numpy as np
from nashopt import ParametricGNEP
from timing import Row, measure_min_seconds

import omo_agents as omo
from omo_agents.models import mln

jax.config.update("jax_enable_x64", True)

#: The calibrated demand intercepts lie within this fraction of the market's own.
_RANGE = 0.2


def _calibrate_with_nashopt(
    market: omo.MachineLearningNetwork, observed: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return NashOpt's demand intercepts and its seconds, from the market's own equilibrium."""
    intercepts, offsets = market.parameters.demand_intercept, market.space.block_offsets
    volume_indices = market.model_to_joint_index[: len(intercepts)]
    matrix = jnp.asarray(market.matrix.toarray())

    def build_cost(block: slice):
        def compute_cost(x, p):
            offset = jnp.asarray(market.offset).at[volume_indices].add(intercepts - p)
            own = x[block]
            return own @ (matrix[block] @ x + offset[block] - matrix[block, block] @ own / 2)

        return compute_cost

    costs = [build_cost(slice(*offsets[i : i + 2])) for i in range(len(market.names))]
    problem = ParametricGNEP(
        market.space.block_sizes.tolist(), costs, lb=np.zeros(offsets[-1]), npar=len(intercepts)
    )
    x0, start_time = omo.solve(market).x, perf_counter()
    solution = problem.solve(
        lambda x, p: jnp.sum((x[volume_indices] - observed) ** 2),
        (1 - _RANGE) * intercepts,
        (1 + _RANGE) * intercepts,
        p0=intercepts,
        x0=x0,
        verbose=False,
    )
    return np.asarray(solution.p), perf_counter() - start_time


def _measure_calibration() -> list[Row]:
    """Fit 200 demand intercepts to observed volumes. A new solve evaluates both results."""
    market = mln.random_network(10, 4, 5)
    intercepts = market.parameters.demand_intercept
    volume_indices = market.model_to_joint_index[: len(intercepts)]

    def compute_volumes(intercepts: np.ndarray) -> np.ndarray:
        return omo.solve(market.with_parameters(demand_intercept=intercepts)).x[volume_indices]

    factors = np.random.default_rng(0).uniform(0.98, 1.02, len(intercepts))
    observed = compute_volumes(factors * intercepts)

    def compute_gradient(x: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, float]:
        return np.bincount(volume_indices, 2 * (x[volume_indices] - observed), len(x)), 0.0

    def calibrate_market() -> np.ndarray:
        return omo.optimize_parameters(
            market,
            "demand_intercept",
            lambda x, _: np.sum((x[volume_indices] - observed) ** 2),
            ((1 - _RANGE) * intercepts, (1 + _RANGE) * intercepts),
            gradient=compute_gradient,
        ).parameters

    (own_seconds,) = measure_min_seconds([calibrate_market], 2)
    peer_result, peer_seconds = _calibrate_with_nashopt(market, observed)
    own_error, peer_error = (
        float(np.sum((compute_volumes(result) - observed) ** 2))
        for result in (calibrate_market(), peer_result)
    )
    subject = "Calibrating an MLN of 600 variables"
    return [
        (
            f"{subject}: NashOpt's time ({peer_seconds:.3g} s) over ours ({own_seconds:.3g} s)",
            peer_seconds / own_seconds,
            ">=",
            20.0,
        ),
        (f"{subject}: our squared error, against NashOpt's", own_error, "<=", peer_error),
    ]


def _measure_tolls(name: str, network: omo.Network) -> list[Row]:
    """The tollable links are the 100 with the largest congestion externality."""
    equilibrium = omo.solve(network)
    externality = equilibrium.x * network.costs.compute_derivative(equilibrium.x)
    jobs = [
        lambda: omo.solve(instances.copy_without_caches(network)),
        # A copy of the equilibrium has not cached its segment pairs.
        lambda: omo.compute_toll_gradient(replace(equilibrium)),
        lambda: omo.optimize_tolls(network, externality.argsort()[-100:]),
    ]
    solve_seconds, gradient_seconds, design_seconds = measure_min_seconds(jobs, 1)
    return [
        (
            f"{name}: the toll gradient, over a cold solve",
            gradient_seconds / solve_seconds,
            "<=",
            1,
        ),
        (
            f"{name}: tolls on 100 links, over a cold solve",
            design_seconds / solve_seconds,
            "<=",
            200,
        ),
    ]


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    rows = [] if quick else _measure_calibration()
    for name, network in instances.load_networks(networks, quick=True):
        if name == "Chicago-Sketch":
            rows += _measure_tolls(name, network)
    return rows
