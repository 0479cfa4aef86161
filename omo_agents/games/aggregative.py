"""Nonatomic games whose costs depend on the strategies only through a linear aggregate."""

from abc import abstractmethod
from typing import NamedTuple, Self

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents.games.base import Game
from omo_agents.sets.base import Scales


class ColumnUpdate(NamedTuple):
    """The result of column generation.

    Attributes:
        game: The game with the new coordinates.
        source: For each coordinate, the index of the old coordinate whose learner state it copies.
        is_new: For each coordinate, whether it was added and so has no mass yet.
    """

    game: Game
    source: Ints
    is_new: Bools


class AggregativeGame(Game):
    """A game with the map F(s) = Aᵀc(As), where s is the joint strategy.

    A point `x` of this game is the aggregate As, such as the flow on each link of a road network,
    and `game(x)` is c(x). Every player observes `x`. Each player is a population of agents that
    are too small to change a cost, so its payoff is −⟨s_i, F_i(s)⟩ at fixed costs.
    """

    #: Whether the players' sets generate every feasible aggregate. Route lists do not.
    has_complete_sets = False
    #: Whether `generate_columns` can add coordinates to the players' sets.
    has_growing_sets = False
    #: Whether runs report the regret of each O/D pair inside the players.
    tracks_all_pairs = False

    @abstractmethod
    def aggregate_strategies(self, strategies: Floats) -> Floats:
        """Return the aggregate `x` = A·`strategies`."""

    @abstractmethod
    def compute_player_gradients(self, gradient: Floats) -> Floats:
        """Return Aᵀ·`gradient`: the players' blocks of F, where `gradient` is c(x)."""

    @abstractmethod
    def get_analytic_scales(self) -> Scales:
        """Return the typical magnitudes from which default step sizes are computed."""

    @abstractmethod
    def apply_noise(self, noise: Floats, sigma: float) -> Self:
        """Return this game with perturbed costs.

        Args:
            noise: A standard normal draw for each entry of `x`.
            sigma: The standard deviation of the perturbation.
        """

    @abstractmethod
    def validate_aggregate(self, name: str, x: Floats) -> None:
        """Raise `InputError` if `x`, the argument `name`, is evidently no strategy's aggregate."""

    def compute_min_costs(self, gradient: Floats) -> Floats:
        """Return each player's minimum cost when c(x) is fixed at `gradient`."""
        costs = self.compute_player_gradients(gradient)
        return self.space.inner(costs, self.space.best_response(costs))

    def generate_columns(
        self, round_number: int, strategies: Floats, gradient: Floats
    ) -> ColumnUpdate | None:
        """Extend the players' sets after a round.

        Args:
            round_number: The round just played, counted from 1.
            strategies: The joint strategy of that round.
            gradient: c(x) in that round.

        Returns:
            The game with the new columns of A, or None if the sets are unchanged.
        """
        return None

    def utilities(self, strategies: Floats) -> Floats:
        """Return minus each player's total cost at `strategies`."""
        costs = self(self.aggregate_strategies(strategies))
        return -self.space.inner(strategies, self.compute_player_gradients(costs))


def compute_point(game: Game, strategies: Floats) -> Floats:
    """Return the point at which `game` is evaluated: `strategies`, or their aggregate."""
    if isinstance(game, AggregativeGame):
        return game.aggregate_strategies(strategies)
    return strategies
