"""Translates between agents and the round evaluator. Every environment class wraps an episode."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.envs.actions import ContinuousActionCodec, DiscreteActionCodec
from omo_agents.envs.bounds import ActionBounds
from omo_agents.envs.columns import copy_columns, select_columns
from omo_agents.envs.observations import ObservationEncoder, SignalSlices, scale_and_clip
from omo_agents.envs.options import EnvOptions
from omo_agents.games.aggregative import compute_point
from omo_agents.games.base import Game
from omo_agents.learners.base import Feedback
from omo_agents.roads.game import TrafficGame
from omo_agents.runtime.batch.evaluator import BatchEvaluator, LoopEvaluator
from omo_agents.runtime.batch.factory import stack_evaluators
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.sets.base import StrategySet

#: The maximum number of variables and observed values in all replicas together.
MAX_VECTOR_SIZE = 50_000_000


class Episode:
    """Plays `game` with the players at `agent_indices` as agents.

    Arrays are flat. In a vector environment they hold one replica after another.

    Attributes:
        names: The agents' names.
        all_names: Every player's name as an agent, which on roads can differ from the game's.
        evaluator: Plays the rounds, or in a vector environment is the template of the replicas.
        action_coordinates: The coordinates of the joint strategy that the agents choose.
        is_padded: Whether all agents' actions and observations are padded to the same size.
        feedback: The last step's feedback for all players, as the coordinator would send it.
        signals: The last step's signals for all players, by name.
        raw_observations: The last step's observations, concatenated and in the game's units.
        rewards: The last step's reward of each agent.
        reward_scales: Each agent's utility per unit of reward.
        is_mid_round: Whether the last step was a probe.
    """

    seeds: Sequence[int]
    feedback: Feedback
    signals: dict[str, Floats]
    raw_observations: Floats
    rewards: Floats
    batch_evaluator: BatchEvaluator | None = None
    batch_shape: tuple[int, ...] = ()
    replica_count = 1
    #: Whether the rewards equal the payoffs in `feedback`.
    rewards_are_payoffs = True
    #: Whether `_complete_strategies` needs an ordinary evaluator for each replica.
    needs_replica_evaluators = False
    codec_class = ContinuousActionCodec

    def __init__(self, game: Game, agent_indices: Ints, options: EnvOptions) -> None:
        self.game, self.agent_indices, self.is_normalized = game, agent_indices, options.normalize
        self.all_names = get_agent_names(game, options)
        self.names = [self.all_names[index] for index in agent_indices]
        self.is_padded = options.normalize and isinstance(game, TrafficGame)
        self.bounds = bounds = ActionBounds(game, options.limit, options.normalize)
        self.action_coordinates, space = self._select_action_set()
        box = np.array([bounds.low, game.space.centre, bounds.high]).take(
            self.action_coordinates, 1
        )
        self.codec = self.codec_class(self.names, space, box, options.normalize, self.is_padded)
        self._agent_columns = np.arange(space.dimension)
        self._has_all_coordinates = space.dimension == game.space.dimension
        self.point_size = len(compute_point(game, game.space.centre))
        self.signal_slices = self._get_signal_slices()
        self.encoder = ObservationEncoder(options.observe, self.signal_slices, self.is_padded)
        self.observes_prices = "prices" in self.encoder.signal_names
        self.reward_scales: Floats = np.ones(len(agent_indices))
        self.evaluator = RoundEvaluator(game, None, 0)
        self.evaluator.has_payoff_feedback = True
        self.step_count, self.is_mid_round = 0, False
        #: The replicas' ordinary evaluators. A compiled batch has none.
        self._replicas: Sequence[RoundEvaluator] = [self.evaluator]

    @property
    def has_action_masks(self) -> bool:
        """Whether infos mask the padding. Trainers reject a mask on a continuous space."""
        return self.is_padded and isinstance(self.codec, DiscreteActionCodec)

    def _select_action_set(self) -> tuple[Ints, StrategySet]:
        """Return the coordinates that the agents choose, and the agents' sets in them."""
        space, agents = self.game.space, self.agent_indices
        return space.get_coordinate_indices(agents), space.select_players(agents)

    def _get_signal_slices(self) -> dict[str, SignalSlices]:
        space, ones = self.codec.space, np.ones(len(self.agent_indices), np.int64)
        blocks = SignalSlices(self.action_coordinates, space.block_offsets[:-1], space.block_sizes)
        slices = {
            "strategy": blocks,
            "payoff": SignalSlices(self.agent_indices, np.arange(len(ones)), ones),
            "gradient": blocks,
            "public": SignalSlices(np.arange(self.point_size), 0 * ones, self.point_size * ones),
        }
        if hasattr(self.game, "compute_demand_prices"):
            price_count = len(_compute_prices(self.game, self.game.space.centre))
            slices["prices"] = SignalSlices(np.arange(price_count), 0 * ones, price_count * ones)
        return slices

    def set_scales(self, signal_scales: Mapping[str, Floats], state_scales: Floats) -> None:
        """Set each agent's divisor for each signal, and the divisors of x and F in the state."""
        self.encoder.set_scales(signal_scales)
        self.reward_scales, self._state_scales = signal_scales["payoff"], state_scales

    def create_replicas(self, replica_count: int) -> None:
        """Make this episode play `replica_count` copies of the game at once."""
        value_count = replica_count * (self.game.space.dimension + self.encoder.size)
        if value_count > MAX_VECTOR_SIZE:
            raise InputError(
                f"num_envs={replica_count:,} gives {value_count:,} variables and observed values, "
                f"but the limit is {MAX_VECTOR_SIZE:,}; lower num_envs"
            )
        self.batch_shape, self.replica_count = (replica_count,), replica_count
        create_evaluator = LoopEvaluator if self.needs_replica_evaluators else stack_evaluators
        batch = create_evaluator([self.evaluator] * replica_count, range(replica_count))
        self.batch_evaluator, batch.has_payoff_feedback = batch, True

    @property
    def active_evaluator(self) -> RoundEvaluator | BatchEvaluator:
        """The evaluator that plays the rounds."""
        return self.batch_evaluator or self.evaluator

    @property
    def round(self) -> int:
        """The number of completed rounds."""
        return self.active_evaluator.round

    def reset(self, seeds: Sequence[int]) -> list[Floats]:
        """Start an episode and return its observations. The previous evaluator is unchanged."""
        if self.batch_evaluator:
            batch = self.batch_evaluator = copy(self.batch_evaluator)
            batch.reset(seeds)
            self._replicas = batch.replicas if isinstance(batch, LoopEvaluator) else []
        else:
            self.evaluator = copy(self.evaluator)
            self.evaluator.reset(seeds[0])
            self._replicas = [self.evaluator]
        self.seeds, self.step_count, self.is_mid_round = seeds, 0, False
        zeros = np.zeros(self.replica_count * self.encoder.size)
        return self.encoder.split_observations(zeros, self.batch_shape)

    def step(
        self, actions: Sequence[Any], is_probe: bool = False, strategies: Floats | None = None
    ) -> list[Floats]:
        """Evaluate a probe or a round, and return each agent's observation.

        Args:
            actions: One action for each agent.
            is_probe: Whether this is a round's first query, which does not count as play.
            strategies: A joint strategy with the other players' blocks. It is overwritten.
        """
        evaluator, count = self.batch_evaluator or self.evaluator, self.replica_count
        values = self.codec.decode_actions(actions, self.batch_shape)
        if self._has_all_coordinates:
            strategies = values
        else:
            if strategies is None:
                strategies = np.zeros(count * self.game.space.dimension)
            copy_columns(values, self._agent_columns, strategies, self.action_coordinates, count)
            strategies = self._complete_strategies(strategies)
        evaluate = evaluator.evaluate_query if is_probe else evaluator.evaluate_round
        self.feedback = evaluate(strategies)
        self.step_count, self.is_mid_round = self.step_count + 1, is_probe
        for replica in self._replicas:
            game, pool_index, _, nominal_game = replica.round_game
            if pool_index is None and not is_probe:
                self.bounds.check_equilibrium_in_bounds(nominal_game or game)
        payoffs, gradient = self._compute_payoffs(), self.feedback.gradient
        x = evaluator.x.ravel()
        self.signals = {
            "strategy": strategies,
            "payoff": payoffs,
            "gradient": gradient,
            "public": x,
        }
        if self.observes_prices:
            self.signals["prices"] = self._compute_round_prices()
        self.rewards = self._compute_rewards(payoffs, is_probe)
        self.raw_observations = self.encoder.gather_signals(self.signals, count)
        return self.encoder.split_observations(self.raw_observations, self.batch_shape)

    def _complete_strategies(self, strategies: Floats) -> Floats:
        """Return `strategies` with values for the coordinates that no player chooses."""
        return strategies

    def _compute_payoffs(self) -> Floats:
        assert self.feedback.payoff is not None
        return self.feedback.payoff

    def _compute_round_prices(self) -> Floats:
        if (batch := self.batch_evaluator) is None:
            return _compute_prices(self.evaluator.round_game.game, self.evaluator.x)
        games = (batch.get_round_game(index).game for index in range(self.replica_count))
        return np.concatenate(list(map(_compute_prices, games, batch.x, strict=True)))

    def _compute_rewards(self, payoffs: Floats, is_probe: bool) -> Floats:
        if not self._has_all_coordinates:
            payoffs = select_columns(payoffs, self.agent_indices, self.replica_count)
        if self.batch_shape:
            payoffs = payoffs.reshape(self.replica_count, -1)
        if is_probe:
            return np.zeros_like(payoffs)
        return payoffs / self.reward_scales if self.is_normalized else payoffs

    def get_state(self, horizon: int) -> Floats:
        """Return the last point, F at that point, and the number of completed rounds."""
        state, evaluator = np.zeros(2 * self.point_size + 1), self.evaluator
        if self.step_count:
            state = np.concatenate([evaluator.x, evaluator.gradient, [evaluator.round]])
        if self.is_normalized:
            state = scale_and_clip(state, 1 / np.append(self._state_scales, horizon))
        return state


def get_agent_names(game: Game, options: EnvOptions) -> Sequence[str]:
    """Return each player's name as an agent. Trainers group names of the form `role_index`."""
    if options.normalize and isinstance(game, TrafficGame):
        role = "driver" if options.drivers else "pair"
        return [f"{role}_{index}" for index in range(len(game.names))]
    return game.names


def _compute_prices(game: Game, x: Floats) -> Floats:
    if not hasattr(game, "compute_demand_prices"):
        raise InputError(
            f'observe includes "prices", but nature selected {game.name}, which has no demand '
            'prices; observe "public" instead'
        )
    prices: Floats = game.compute_demand_prices(x)
    return prices
