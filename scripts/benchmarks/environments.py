"""Times the environments' steps: against the game's own arithmetic, in vectors, and on roads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from timing import Row, measure_min_seconds

import omo_agents as omo
from omo_agents.envs.multi_agent import GameEnv

_ROUND_COUNT = 1000
_COPY_COUNT = 1024


def _build_episode_job(env: GameEnv | omo.VectorGameEnv) -> Callable[[], None]:
    """Return a job that plays a whole episode, including its reset."""
    for seed, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(seed)
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}

    def run_episode() -> None:
        env.reset(seed=0)
        for _ in range(env.max_cycles):
            env.step(actions)

    return run_episode


def _build_arithmetic_jobs(game: omo.AffineGame) -> list[Callable[[], None]]:
    """Return jobs that compute F and the utilities, by compiled code and by dense NumPy."""
    x = np.random.default_rng(0).uniform(0, 10, game.space.dimension)
    matrix, offset = game.matrix.toarray(), game.offset
    half_diagonal, offsets = game.diagonal_blocks.toarray() / 2, game.space.block_offsets[:-1]

    def run_compiled() -> None:
        for _ in range(_ROUND_COUNT):
            game(x)
            game.utilities(x)

    def run_numpy() -> None:
        for _ in range(_ROUND_COUNT):
            gradient = matrix @ x + offset
            np.add.reduceat(x * (half_diagonal @ x - gradient), offsets)

    return [run_compiled, run_numpy]


def _build_gymnasium_job(env: Any) -> Callable[[], None]:
    env.action_space.seed(0)
    action = env.action_space.sample()

    def run_episode() -> None:
        env.reset(seed=0)
        for _ in range(_ROUND_COUNT):
            env.step(action)

    return run_episode


def _measure_vector_rows(repeat_count: int) -> list[Row]:
    single_agent = omo.SingleAgentEnv("mln")
    jobs = [
        _build_episode_job(GameEnv("mln")),
        _build_episode_job(omo.VectorGameEnv("mln", _COPY_COUNT)),
        _build_gymnasium_job(single_agent),
        _build_gymnasium_job(gymnasium.make_vec("omo/mln-v1", _COPY_COUNT)),
        lambda: [single_agent.reset() for _ in range(_ROUND_COUNT)],
    ]
    game_env, vector, single, make_vec, reset = measure_min_seconds(jobs, repeat_count)
    label = f"{_COPY_COUNT:,} MLN copies in {{}}, steps a second over one copy's"
    return [
        (label.format("VectorGameEnv"), _COPY_COUNT * game_env / vector, ">=", 40.0),
        (label.format("make_vec"), _COPY_COUNT * single / make_vec, ">=", 40.0),
        ("SingleAgentEnv reset, in steps", reset / single, "<=", 5.0),
    ]


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    market = GameEnv("mln", max_cycles=_ROUND_COUNT)
    jobs = [_build_episode_job(market), *_build_arithmetic_jobs(market.game)]
    step, compiled, plain = measure_min_seconds(jobs, 10 if quick else 50)
    rows = [
        ("MLN step, over our compiled F and utilities", step / compiled, "<=", 5.0),
        ("MLN step, over F and utilities in plain NumPy", step / plain, "<=", 5.0),
    ]
    rows += _measure_vector_rows(2 if quick else 5)
    if (networks / "SiouxFalls").is_dir():
        roads = GameEnv(networks / "SiouxFalls", max_cycles=_ROUND_COUNT)
        (seconds,) = measure_min_seconds([_build_episode_job(roads)], 1 if quick else 5)
        label = f"Sioux Falls with {roads.max_num_agents} agents, steps a second"
        rows.append((label, _ROUND_COUNT / seconds, ">=", 1000.0))
    return rows
