"""The supply chain for agents, who must not profit from ignoring capacity or from multipliers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.envs.episode import Episode
from omo_agents.envs.options import EnvOptions
from omo_agents.games.base import Game
from omo_agents.games.nature import RoundGame
from omo_agents.models.supply_model import SupplyChain
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Orthant


class SupplyChainEpisode(Episode):
    """An agent chooses path flows, and gets the minimal frequencies and matching multipliers.

    A firm in `options.lagrangian` also sets its frequencies and multipliers, as learners do. Its
    reward still excludes the multipliers, and charges for the frequencies that its flows need.

    Capacities and multipliers are computed from F, so they are also right in mixtures of chains.
    """

    rewards_are_payoffs = False
    needs_replica_evaluators = True

    def __init__(self, game: Game, agent_indices: Ints, options: EnvOptions) -> None:
        chain: Any = getattr(game, "base_game", game)
        firms = [game.names.index(firm) for firm in _parse_lagrangian(options.lagrangian, chain)]
        self._frequencies, self._multipliers = chain.frequency_index, chain.multiplier_index
        #: Whether each link's frequency and multiplier are derived from the flows.
        self._is_derived = np.isin(chain.link_firm, np.setdiff1d(agent_indices, firms))
        self._is_agent_link = np.isin(chain.link_firm, agent_indices)
        self._reward_games: dict[int, RoundGame] = {}
        super().__init__(game, agent_indices, options)
        self._has_all_coordinates = False  # so that every step calls `_complete_strategies`

    def _select_action_set(self) -> tuple[Ints, StrategySet]:
        space, is_derived = self.game.space, self._is_derived
        derived = np.concatenate([self._frequencies[is_derived], self._multipliers[is_derived]])
        coordinates = np.setdiff1d(space.get_coordinate_indices(self.agent_indices), derived)
        sizes = np.diff(coordinates.searchsorted(space.block_offsets))[self.agent_indices]
        return coordinates, Orthant(len(coordinates)).split_into_players(sizes)

    def _compute_capacities(self, game: Game) -> Floats:
        """F's entry for a multiplier is the link's slack: capacity × frequency − flow."""
        unit_frequencies = np.zeros(self.game.space.dimension)
        unit_frequencies[self._frequencies] = 1
        return np.asarray(game(unit_frequencies)[self._multipliers])

    def _complete_strategies(self, strategies: Floats) -> Floats:
        rows = strategies.reshape(self.replica_count, -1)
        return np.concatenate([self._complete_replica(*entry) for entry in enumerate(rows)])

    def _complete_replica(self, index: int, strategies: Floats) -> Floats:
        evaluator = self._replicas[index]
        if not self.is_mid_round:
            # An adversary selects the chain from the whole point, so multipliers could steer it.
            # Rewards come from the chain that it selects for the agents' flows alone.
            canonical_point = self._derive_frequencies(self.game, strategies, self._is_agent_link)
            self._reward_games[index] = evaluator.select_game(evaluator.round + 1, canonical_point)
        if not self._is_derived.any():
            return strategies
        # Nature selects the chain from the point, and the point depends on the chain's capacities.
        evaluator.evaluate_query(self._derive_frequencies(self.game, strategies, self._is_derived))
        return self._derive_frequencies(evaluator.round_game.game, strategies, self._is_derived)

    def _derive_frequencies(self, game: Game, strategies: Floats, links: Bools) -> Floats:
        """Return `strategies` with minimal frequencies and matching multipliers on `links`."""
        frequencies, multipliers = self._frequencies[links], self._multipliers[links]
        x, capacities = strategies.copy(), self._compute_capacities(game)[links]
        x[frequencies] = x[multipliers] = 0
        x[frequencies] = -game(x)[multipliers] / capacities
        x[multipliers] = np.maximum(game(x)[frequencies], 0) / capacities
        return x

    def _compute_payoffs(self) -> Floats:
        return np.concatenate(list(map(self._compute_replica_payoffs, range(self.replica_count))))

    def _compute_replica_payoffs(self, index: int) -> Floats:
        (game, _, noise, _), x = self._reward_games[index], self._replicas[index].x.copy()
        x[self._frequencies[self._is_derived]] = 0
        excess_flow = np.maximum(-game(x)[self._multipliers], 0)
        x[self._frequencies] += excess_flow / self._compute_capacities(game)
        x[self._multipliers] = 0
        utilities = game.utilities(x)
        return utilities if noise is None else utilities - self.game.space.inner(x, noise)


def _parse_lagrangian(lagrangian: bool | Sequence[str] | None, chain: SupplyChain) -> Sequence[str]:
    if isinstance(lagrangian, bool | None):
        return chain.firms if lagrangian else ()
    if not isinstance(lagrangian, list | tuple) or not all(f in chain.firms for f in lagrangian):
        raise InputError(
            f"lagrangian must be True, False or a list of firms, such as [{chain.firms[0]!r}]; "
            f"got {lagrangian!r:.60}"
        )
    return lagrangian
