"""PettingZoo and Gymnasium environments. Importing this package registers their ids."""

from omo_agents.envs.registration import register_environments

register_environments()
