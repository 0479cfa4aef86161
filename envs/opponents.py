"""Runs learners for some of a game's players, exactly as the coordinator would."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import batched
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.envs.columns import copy_columns, select_columns
from omo_agents.envs.episode import Episode
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.learners.base import Feedback, Seat
from omo_agents.runtime.batch.groups import replicate_groups
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.group import format_players
from omo_agents.runtime.partition import Learners, group_players


def resolve_learner_keys(episode: Episode, learners: Learners) -> Learners:
    """Return `learners` with the game's own name in place of each agent's name."""
    if not isinstance(learners, Mapping):
        return learners
    names = episode.game.names
    player_names = dict(zip((*episode.all_names, *names, "*"), (*names, *names, "*"), strict=True))
    if unknown := learners.keys() - player_names:
        agents = format_players(episode.all_names)
        raise InputError(f"no agent is named {unknown.pop()!r}; the game has {agents}")
    return {player_names[name]: learner for name, learner in learners.items()}


class SubgameLearners:
    """The learners of `players`, whose strategies and feedback have only those players' blocks.

    Attributes:
        executor: Runs the learners of `replica_count` replicas. Call `reset` before using it.
    """

    def __init__(
        self, episode: Episode, players: Ints, learners: Learners, replica_count: int = 1
    ) -> None:
        subgame = copy(episode.game)
        subgame.names = [subgame.names[index] for index in players]
        space = subgame.space = subgame.space.select_players(players)
        if isinstance(learners, Mapping):
            learners = {name: learners[name] for name in (*subgame.names, "*") if name in learners}
        scales = episode.evaluator.compute_scales().select_players(episode.game.space, players)
        groups = group_players(subgame, learners, scales, 1, 0)
        if replica_count > 1:
            groups = replicate_groups(groups, space, range(replica_count))
        self.executor = LocalExecutor()
        self.executor.assign_shards([groups], replica_count * space.dimension)
        #: For each group, the replica of all its players, or of each one.
        self._replica_indices = [group.context.seed for group in groups]

    def reset(self, seeds: Sequence[int], horizon: int) -> None:
        """Restart the learners, with one of `seeds` for each replica."""
        for group, indices in zip(self.executor.learner_groups, self._replica_indices, strict=True):
            seed = seeds[indices] if isinstance(indices, int) else [seeds[i] for i in indices]
            context = group.context
            group.context = Seat(context.names, context.space, context.scales, horizon, seed)
        self.executor.load_states()


class Opponents:
    """Plays the rounds of an episode with one agent, using `learners` for the other players."""

    def __init__(self, episode: Episode, learners: Learners) -> None:
        learners = resolve_learner_keys(episode, learners)
        self._episode, space = episode, episode.game.space
        self._players = np.delete(np.arange(space.player_count), episode.agent_indices)
        self._coordinates = space.get_coordinate_indices(self._players)
        self._columns = np.arange(len(self._coordinates))
        # Stacked learners share one public signal, but on roads each replica has its own.
        count = episode.replica_count
        self._stack_size = 1 if isinstance(episode.game, AggregativeGame) else count
        self._stacks = [
            SubgameLearners(episode, self._players, learners, self._stack_size)
            for _ in range(count // self._stack_size if len(self._players) else 0)
        ]
        groups = self._stacks[0].executor.learner_groups if self._stacks else []
        self._has_probes = any(group.learner.has_extrapolation_step for group in groups)
        self._reads_payoffs = any(group.learner.reads_payoff for group in groups)

    def reset(self, horizon: int) -> None:
        """Restart the learners for the episode that has just been reset."""
        seeds = batched(self._episode.seeds, self._stack_size, strict=True)
        for stack, stack_seeds in zip(self._stacks, seeds, strict=False):
            stack.reset(stack_seeds, horizon)

    def play_round(self, action: Any) -> Floats:
        """Play a round with the agent's `action` in each of its queries. Return the observation."""
        if self._has_probes:
            self._evaluate_action(action, is_probe=True)
        return self._evaluate_action(action, is_probe=False)

    def _evaluate_action(self, action: Any, is_probe: bool) -> Floats:
        episode, size = self._episode, self._stack_size
        if not self._stacks:
            return episode.step([action])[0]
        rows = np.zeros((len(self._stacks), size * episode.game.space.dimension))
        for index, stack in enumerate(self._stacks):
            strategies = stack.executor.joint_strategy
            copy_columns(strategies, self._columns, rows[index], self._coordinates, size)
        (observation,) = episode.step([action], is_probe, rows.ravel())
        for index, stack in enumerate(self._stacks):
            stack.executor.send_feedback(self._select_feedback(index), is_probe)
        return observation

    def _select_feedback(self, stack_index: int) -> Feedback:
        """Return the part of the last step's feedback that is for one stack of opponents."""
        round_number, gradient, public, payoffs, *_ = self._episode.feedback
        assert payoffs is not None
        if self._episode.batch_shape:
            gradient = gradient.reshape(len(self._stacks), -1)[stack_index]
            payoffs = payoffs.reshape(len(self._stacks), -1)[stack_index]
            public = None if public is None else public[stack_index]
        size = self._stack_size
        payoffs = select_columns(payoffs, self._players, size) if self._reads_payoffs else None
        gradient = select_columns(gradient, self._coordinates, size)
        return Feedback(round_number, gradient, public, payoffs)
