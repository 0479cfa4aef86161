"""`omo/game`: any game as an environment. The default is the five-firm Cournot oligopoly."""

from functools import partial

from omo_agents.envs.multi_agent import GameEnv, create_aec_env
from omo_agents.envs.registration import DEFAULT_GAMES

parallel_env = partial(GameEnv, game=DEFAULT_GAMES["game"])
env = partial(create_aec_env, game=DEFAULT_GAMES["game"])
