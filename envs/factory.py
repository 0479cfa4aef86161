"""Creates the episode for an environment's arguments."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.envs.calibration import calibrate_episode
from omo_agents.envs.episode import Episode, get_agent_names
from omo_agents.envs.options import EnvOptions
from omo_agents.envs.road_episode import DriverEpisode, build_agent_game, build_small_town
from omo_agents.envs.supply_chain_episode import SupplyChainEpisode
from omo_agents.experiments.scenario import load
from omo_agents.games.base import Game
from omo_agents.games.nature import BatchSelector, Fixed, GameSelector, Nature, NatureContext
from omo_agents.models.supply_model import SupplyChain
from omo_agents.roads.game import RoadGame, TrafficGame
from omo_agents.roads.network import Network
from omo_agents.runtime.group import format_players

type GameLike = Game | Network | str | PathLike[str]

_MODEL_OPTIONS = ("lagrangian", "routes", "drivers", "trips_per_driver")


class _BoundNature(Nature):
    """A nature applied to one game, so that its mean game is built and solved only once.

    It also lets route lists and drivers play under a nature that was built for the plain network.
    """

    def __init__(self, nature: Nature, game: Game) -> None:
        if not isinstance(nature, Nature):
            raise InputError(f"nature must be a nature, such as Noise(0.1); got {nature!r:.60}")
        self._nature, self._game = nature, game
        self._pool, self._mean = nature.get_game_pool(game), nature.get_mean_game(game)

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        return self._pool

    def get_mean_game(self, game: Game) -> Game | None:
        return self._mean

    def create_selector(self, context: NatureContext) -> GameSelector:
        return self._nature.create_selector(context._replace(game=self._game))

    def create_batch_selector(
        self, context: NatureContext, seeds: Sequence[int]
    ) -> BatchSelector | None:
        return self._nature.create_batch_selector(context._replace(game=self._game), seeds)


def create_episode(source: GameLike, agent: str | int | None, options: EnvOptions) -> Episode:
    """Return an episode whose agent has the name or index `agent`. None selects every player."""
    if not isinstance(options.normalize, bool):
        raise InputError(f"normalize must be True or False, got {options.normalize!r:.60}")
    game = _as_game(source)
    nature = _BoundNature(
        game.nature or Fixed() if options.nature is None else options.nature, game
    )
    game, episode_class = game.against(nature), Episode
    if isinstance(game, TrafficGame):
        driver_options = ["trips_per_driver"] if options.drivers else []
        _check_model_options(options, game, "routes", "drivers", *driver_options)
        game = build_agent_game(game, options).against(nature)
        episode_class = DriverEpisode if options.drivers else Episode
    elif isinstance(getattr(game, "base_game", game), SupplyChain):
        _check_model_options(options, game, "lagrangian")
        episode_class = SupplyChainEpisode
    else:
        _check_model_options(options, game)
    all_indices = np.arange(len(game.names))
    indices = all_indices if agent is None else all_indices[[_find_agent(agent, game, options)]]
    episode = episode_class(game, indices, options)
    if options.normalize:
        random_episode = episode_class(game, all_indices, replace(options, observe="payoff"))
        calibrate_episode(episode, random_episode)
    return episode


def _find_agent(agent: object, game: Game, options: EnvOptions) -> int:
    for names in (get_agent_names(game, options), game.names):
        if isinstance(agent, str) and agent in names:
            return names.index(agent)
    if isinstance(agent, int | np.integer) and 0 <= agent < len(game.names):
        return int(agent)
    raise InputError(f"there is no agent {agent!r:.60}; the game has {format_players(game.names)}")


def _as_game(game: GameLike) -> Game:
    if isinstance(game, str | PathLike):
        return RoadGame(build_small_town()) if game == "small-town" else load(game)
    if not isinstance(game, Game | Network):
        raise InputError(
            f'game must be a game, a road network or a scenario, such as "mln"; got {game!r:.60}'
        )
    return RoadGame(game) if isinstance(game, Network) else game


def _check_model_options(options: EnvOptions, game: Game, *supported: str) -> None:
    for name in _MODEL_OPTIONS:
        if name not in supported and (value := getattr(options, name)) is not None:
            raise InputError(
                f"the option {name}={value!r:.60} does not apply to {game.name} in this form; "
                f"it takes {', '.join(['normalize', 'nature', 'observe', 'limit', *supported])}"
            )
