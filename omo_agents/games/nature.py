"""The base class of natures, which select each round's game."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from omo_agents._support.arrays import Floats, Ints
from omo_agents.games.base import Game


class RoundGame(NamedTuple):
    """One round's map, F_t(x) = game(x) + additive_noise.

    Attributes:
        game: The selected game. It has the same players and sets as the run's game.
        pool_index: The index of `game` in `Nature.get_game_pool`, or None if it is not in the pool.
        additive_noise: A vector added to F, or None.
        nominal_game: The game without noise, whose equilibrium is the reference. None is `game`.
    """

    game: Game
    pool_index: int | None = None
    additive_noise: Floats | None = None
    nominal_game: Game | None = None


#: Maps the round number, counted from 1, and the round's first query point to the round's game.
#: It must be stateless, so that any round can be replayed.
type GameSelector = Callable[[int, Floats], RoundGame]


#: Maps the round number and a row for each replica's point to each replica's pool index, or one
#: index for all, and to a row of additive noise for each replica, or None.
type BatchSelector = Callable[[int, Floats], tuple[Ints | int, Floats | None]]


class NatureContext(NamedTuple):
    """The information that a nature receives before round 1.

    Attributes:
        game: The run's game.
        seed: The run's seed.
        solve_game: Returns the equilibrium of a game. Results are cached.
    """

    game: Game
    seed: int
    solve_game: Callable[[Game], Floats]


class Nature(ABC):
    """A rule that selects each round's game. It has no access to the learners' state.

    A subclass implements `create_selector`. Attach a nature with `game.against(nature)`.
    """

    def __init_subclass__(cls) -> None:
        # An inherited batch selector would ignore the overriding `create_selector`.
        if "create_selector" in vars(cls) and "create_batch_selector" not in vars(cls):
            cls.create_batch_selector = Nature.create_batch_selector  # type: ignore[method-assign]

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        """Return the games that recur in a run of `game`. Regret is cheaper to track for these."""
        return (game,)

    def get_mean_game(self, game: Game) -> Game | None:
        """Return the game on which a run of `game` measures residuals. None is each round's."""
        return game

    @abstractmethod
    def create_selector(self, context: NatureContext) -> GameSelector:
        """Return the function from the round number and the query point to a `RoundGame`.

        Args:
            context: The run's game and seed. The function may depend on nothing else.
        """

    def create_batch_selector(
        self, context: NatureContext, seeds: Sequence[int]
    ) -> BatchSelector | None:
        """Return a vectorized selector that equals `create_selector` for each seed, or None.

        Args:
            context: The run's game. Its seed is ignored.
            seeds: The seed of each replica.
        """
        return None


class Fixed(Nature):
    """Selects the run's game in every round."""

    def create_selector(self, context: NatureContext) -> GameSelector:
        return partial(_select_constant, RoundGame(context.game, 0))

    def create_batch_selector(self, context: NatureContext, seeds: Sequence[int]) -> BatchSelector:
        return _select_first_game


def _select_first_game(round_number: int, points: Floats) -> tuple[int, None]:
    return 0, None


def _select_constant(round_game: RoundGame, round_number: int, x: Floats) -> RoundGame:
    return round_game
