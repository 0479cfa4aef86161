"""`omo/congestion`: a road network as an environment, for O/D pairs or single drivers."""

from functools import partial

from omo_agents.envs.multi_agent import GameEnv, create_aec_env
from omo_agents.envs.registration import DEFAULT_GAMES

parallel_env = partial(GameEnv, game=DEFAULT_GAMES["congestion"])
env = partial(create_aec_env, game=DEFAULT_GAMES["congestion"])
