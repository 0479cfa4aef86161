"""Registers the environment ids with PettingZoo and Gymnasium."""

from itertools import product

import gymnasium
import pettingzoo

#: The default game of each id. The module with the same name has the id's constructors.
DEFAULT_GAMES = {
    "mln": "mln",
    "supply_chain": "supply-chain",
    "congestion": "small-town",
    "game": "cournot",
}


def register_environments() -> None:
    for (name, game), version in product(DEFAULT_GAMES.items(), (0, 1)):
        env_id, module = f"omo/{name}-v{version}", f"omo_agents.envs.{name}"
        options = {"normalize": True} if version else {}
        pettingzoo.register("parallel", env_id, f"{module}:parallel_env", kwargs=options)
        pettingzoo.register("aec", env_id, f"{module}:env", kwargs=options)
        gymnasium.register(
            env_id,
            entry_point="omo_agents.envs.single_agent:SingleAgentEnv",
            vector_entry_point="omo_agents.envs.vector_single_agent:VectorSingleAgentEnv",
            kwargs={"game": game, **options},
        )
