"""`omo/mln`: the machine learning network as an environment, and the builders of its games."""

from functools import partial

from omo_agents.envs.multi_agent import GameEnv, create_aec_env
from omo_agents.envs.registration import DEFAULT_GAMES
from omo_agents.models.mln import (
    MachineLearningNetwork,
    Parameters,
    average,
    example,
    monotone_pool,
    paper_network,
    paper_pool,
    random_network,
)

__all__ = [
    "MachineLearningNetwork",
    "Parameters",
    "average",
    "env",
    "example",
    "monotone_pool",
    "paper_network",
    "paper_pool",
    "parallel_env",
    "random_network",
]

parallel_env = partial(GameEnv, game=DEFAULT_GAMES["mln"])
env = partial(create_aec_env, game=DEFAULT_GAMES["mln"])
