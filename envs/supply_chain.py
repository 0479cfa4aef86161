"""`omo/supply_chain`: the supply chain as an environment, and the builders of its games."""

from functools import partial

from omo_agents.envs.multi_agent import GameEnv, create_aec_env
from omo_agents.envs.registration import DEFAULT_GAMES
from omo_agents.models.supply_chain import (
    Link,
    SupplyChain,
    average,
    build_tiered_links,
    example,
    paper_network,
    paper_pool,
    random_network,
)

__all__ = [
    "Link",
    "SupplyChain",
    "average",
    "build_tiered_links",
    "env",
    "example",
    "paper_network",
    "paper_pool",
    "parallel_env",
    "random_network",
]

parallel_env = partial(GameEnv, game=DEFAULT_GAMES["supply_chain"])
env = partial(create_aec_env, game=DEFAULT_GAMES["supply_chain"])
