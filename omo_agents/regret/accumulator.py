"""The interface shared by the affine, potential and history accumulators."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.aggregative import AggregativeGame, compute_point
from omo_agents.games.base import Game
from omo_agents.games.mixture import sum_weighted_games
from omo_agents.games.nature import RoundGame
from omo_agents.regret.continuation import ContinuationSolver
from omo_agents.regret.references import ReferenceSolution, get_reference_solution
from omo_agents.regret.sums import RegretSums

#: "best" minimizes the summed loss and so maximizes regret_s. "worst-case" maximizes regret_n.
type ComparatorKind = Literal["best", "worst-case"]


class Comparator(NamedTuple):
    """The fixed strategy that regret is measured against.

    Attributes:
        x: The point.
        kind: "best", "worst-case", "averaged" or "given".
        is_global: False if `x` is only known to be a local optimum.
        radius: The search radius, if the set is unbounded and `x` lies at that distance.
    """

    x: Floats
    kind: str
    is_global: bool = True
    radius: float | None = None


class IndividualRegret(NamedTuple):
    """Each player's gain from its best fixed strategy, with the others' plays unchanged.

    Attributes:
        values: One regret for each player.
        kind: Whether the values are exact, from a local search, or linearized upper bounds.
        radius: The search radius, if the set is unbounded and the search was limited by it.
    """

    values: Floats
    kind: Literal["exact", "local", "upper bound"]
    radius: float | None = None


class RegretFunction(ABC):
    """The regret of the rounds in `sums`, as a function of the comparator u.

    I_t(a→b) is the integral of F_t from a to b, and o_t the round's reference point.
    """

    #: Whether the "best" comparator is also the "worst-case" one, as when there is a potential.
    has_single_comparator = False

    def __init__(self, game: Game, pool: Sequence[Game], sums: RegretSums) -> None:
        self.game, self.sums = game, sums
        self.pool_games = {
            pool_index: game
            for pool_index, game in enumerate(pool)
            if sums.round_counts[pool_index]
        }

    @abstractmethod
    def compute_regret(self, u: Floats) -> float:
        """Return regret_n = Σ I_t(u→x_t)."""

    @abstractmethod
    def compute_loss(self, u: Floats) -> float:
        """Return Σ I_t(o_t→u), which the "best" comparator minimizes."""

    @abstractmethod
    def compute_dynamic_regret(self) -> float:
        """Return Σ I_t(o_t→x_t)."""

    @abstractmethod
    def _search_comparator(self, target: ComparatorKind) -> Comparator: ...

    def find_comparator(self, target: ComparatorKind) -> Comparator:
        """Return the comparator of the kind `target`."""
        if target == "best" and self.constant_game:
            reference = get_reference_solution(self.constant_game)
            # For a monotone F, the path integral from an equilibrium is non-negative, so the
            # equilibrium minimizes the loss.
            if reference.is_equilibrium:
                return Comparator(reference.x, target)
        return self._search_comparator(target)

    def compute_individual_regret(self, cumulative_costs: Floats) -> IndividualRegret:
        """Return each player's linearized regret, given its Σ ⟨g_t, x_t⟩."""
        space, gradient_sum = self.game.space, self.sums.gradient_sum
        if isinstance(self.game, AggregativeGame):
            # Nonatomic players take costs as given, so the linearized regret is exact.
            min_costs = self.game.compute_min_costs(gradient_sum)
            return IndividualRegret(cumulative_costs - min_costs, "exact")
        radius = None if space.supports_operation("bounded") else self.radius
        u = space.truncate_to_radius(radius or np.inf).best_response(gradient_sum)
        values = cumulative_costs - space.inner(gradient_sum, u)
        return IndividualRegret(values, "upper bound", radius)

    @property
    def constant_game(self) -> Game | None:
        """The game, if the same one was played in every round."""
        has_changed = (
            self.sums.round_counts[-1] or self.sums.noise_sum.any() or len(self.pool_games) > 1
        )
        return None if has_changed else next(iter(self.pool_games.values()))

    @property
    def has_equilibria(self) -> bool:
        is_solved = (
            get_reference_solution(game).is_equilibrium for game in self.pool_games.values()
        )
        return self.sums.unpooled_games_converged and all(is_solved)

    @cached_property
    def radius(self) -> float:
        """The search radius on an unbounded set: twice the distance to any play or equilibrium."""
        start, games = self.sums.initial_point, self.pool_games.values()
        distances = [np.linalg.norm(get_reference_solution(game).x - start) for game in games]
        # The radius is measured from the set's centre, which a warm start is not.
        offset = np.linalg.norm(start - compute_point(self.game, self.game.space.centre))
        return float(2 * max([self.sums.max_displacement, *distances]) + offset) or 1.0

    def get_active_radius(self, u: Floats) -> float | None:
        """Return `radius` if the set is unbounded and `u` lies at that distance."""
        space = self.game.space
        excess = space.truncate_to_radius(self.radius * (1 - 1e-6)).project(u) - space.project(u)
        return self.radius if np.abs(excess).max() > 1e-7 * self.radius else None

    def compute_mean_game(self) -> Game:
        """Return the mean of the rounds' games, without additive noise."""
        games = list(self.pool_games.values())
        weights = [float(self.sums.round_counts[pool_index]) for pool_index in self.pool_games]
        if self.sums.unpooled_game_sum is not None:
            games, weights = [*games, self.sums.unpooled_game_sum], [*weights, 1.0]
        return sum_weighted_games(games, [w / self.sums.round_count for w in weights])


class RegretAccumulator(ABC):
    """Accumulates what one kind of game needs in addition to the common `RegretSums`."""

    #: The attributes that change during a run, which a checkpoint stores.
    checkpoint_fields: tuple[str, ...] = ()

    def __init__(self, game: Game, pool: Sequence[Game]) -> None:
        self.game, self.pool = game, pool
        self.continuation = ContinuationSolver()

    @abstractmethod
    def supports_game(self, game: Game) -> bool: ...

    @abstractmethod
    def record_round(self, sums: RegretSums, round_game: RoundGame, x: Floats) -> None: ...

    @abstractmethod
    def build_regret_function(self, sums: RegretSums) -> RegretFunction: ...

    def solve_unpooled_game(self, sums: RegretSums, round_game: RoundGame) -> Floats | None:
        """Return o_t of an unpooled round, or None if it is left for later."""
        game = round_game.nominal_game or round_game.game
        solution = get_reference_solution(game, sums.unpooled_reference, self.continuation)
        sums.unpooled_games_converged &= solution.is_equilibrium
        return solution.x

    def get_unpooled_reference(self, sums: RegretSums, game: Game) -> ReferenceSolution:
        """Return o_t of the last round in `sums`, which had the unpooled `game`."""
        if sums.unpooled_reference is None:  # format 1 did not store it
            return get_reference_solution(game)
        return ReferenceSolution(sums.unpooled_reference, sums.unpooled_games_converged)

    def copy_accumulator(self) -> RegretAccumulator:
        """Return a copy that later rounds do not change."""
        return copy(self)


def add_unpooled_game(sums: RegretSums, game: Game) -> None:
    previous_sum = sums.unpooled_game_sum
    sums.unpooled_game_sum = (
        game if previous_sum is None else sum_weighted_games([previous_sum, game], [1.0, 1.0])
    )
