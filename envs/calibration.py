"""Measures the scales by which a normalized environment divides its observations and rewards."""

from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.envs.episode import Episode

_ROUND_COUNT = 32


def calibrate_episode(episode: Episode, random_episode: Episode) -> None:
    """Set the scales of `episode` to the signals' magnitudes under uniformly random actions.

    A scale is a root mean square, rounded to a power of 2 so that division by it is exact.

    Args:
        episode: The episode to normalize.
        random_episode: An episode of the same game in which every player is an agent, so that the
            scales depend on neither the choice of agents nor the other players' learners.
    """
    rng, squares = np.random.default_rng(0), dict[str, Floats]()
    random_episode.observes_prices = episode.observes_prices
    for _ in range(_ROUND_COUNT):
        random_episode.step(random_episode.codec.sample_actions(rng))
        signals = random_episode.signals | {"map": random_episode.evaluator.gradient}
        for name, values in signals.items():
            squares[name] = squares.get(name, 0) + values**2 / _ROUND_COUNT
    scales = {}
    for name in {"payoff", *episode.encoder.signal_names}:
        columns, starts, sizes = episode.signal_slices[name]
        if starts.any():
            mean_squares = np.add.reduceat(squares[name][columns], starts) / sizes
        else:
            mean_squares = np.full(len(sizes), squares[name][columns].mean())
        scales[name] = _round_root(mean_squares)
    state_scales = [_round_root(squares[name].mean()) for name in ("public", "map")]
    episode.set_scales(scales, np.repeat(state_scales, episode.point_size))


def _round_root(mean_squares: Any) -> Floats:
    return np.exp2(np.round(np.log2(np.where(mean_squares > 0, mean_squares, 1)) / 2))
