"""The built-in natures. Selectors are partial applications of methods, so that they pickle."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_count, as_positive, as_vector
from omo_agents._support.errors import InputError
from omo_agents._support.rng import CounterBasedRng
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.games.mixture import neighboring_games, sum_weighted_games
from omo_agents.games.nature import (
    BatchSelector,
    Fixed,
    GameSelector,
    Nature,
    NatureContext,
    RoundGame,
)
from omo_agents.jit import kernel
from omo_agents.sets.base import StrategySet

# A drift between potential games is solved at this many rounds or more.
_KNOT_COUNT = 32


class _PoolNature(Nature):
    def __init__(self, games: Sequence[Game]) -> None:
        self.games = tuple(games) if isinstance(games, Iterable) else ()
        if not self.games or not all(isinstance(game, Game) for game in self.games):
            raise InputError(f"games must be a list of one or more games, got {games!r:.60}")
        self._round_games = [RoundGame(game, index) for index, game in enumerate(self.games)]

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        return _validate_pool(game, self.games)

    def get_mean_game(self, game: Game) -> Game | None:
        return None


class RandomPool(_PoolNature):
    """Draws each round's game independently from a pool.

    Args:
        games: The pool. All games have the players and sets of the run's game.
        weights: The games' relative probabilities. The default is uniform.

    Raises:
        InputError: If `games` is empty, or `weights` has a negative entry or is all zero.
    """

    def __init__(self, games: Sequence[Game], weights: ArrayLike = 1.0) -> None:
        super().__init__(games)
        self.weights = as_vector("weights", weights, len(self.games))
        if self.weights.min() < 0 or self.weights.sum() == 0:
            raise InputError(f"weights must be zero or positive, and not all zero; got {weights!r}")

    def get_mean_game(self, game: Game) -> Game:
        return sum_weighted_games(self.games, (self.weights / self.weights.sum()).tolist())

    def create_selector(self, context: NatureContext) -> GameSelector:
        return partial(self._select_game, self._create_index_selector([context.seed]))

    def create_batch_selector(self, context: NatureContext, seeds: Sequence[int]) -> BatchSelector:
        return self._create_index_selector(seeds)

    def _create_index_selector(self, seeds: Sequence[int]) -> partial[tuple[Ints, None]]:
        rng = CounterBasedRng(seeds, ["nature"] * len(seeds), "pool")
        return partial(_sample_indices, rng, np.cumsum(self.weights)[:-1] / self.weights.sum())

    def _select_game(
        self, select_indices: partial[tuple[Ints, None]], round_number: int, x: Floats
    ) -> RoundGame:
        return self._round_games[int(select_indices(round_number, x)[0][0])]


class FarthestEquilibrium(_PoolNature):
    """An adversary that selects the game whose equilibrium is farthest from the players' point.

    Args:
        games: The pool. The distance is Euclidean, and a tie goes to the first game.

    Raises:
        InputError: If `games` is not a list of one or more games.
    """

    def get_mean_game(self, game: Game) -> Game:
        return sum_weighted_games(self.games, [1 / len(self.games)] * len(self.games))

    def create_selector(self, context: NatureContext) -> GameSelector:
        return partial(self._select_game, np.array([context.solve_game(g) for g in self.games]))

    def create_batch_selector(self, context: NatureContext, seeds: Sequence[int]) -> BatchSelector:
        return partial(_select_farthest, np.array([context.solve_game(g) for g in self.games]))

    def _select_game(self, equilibria: Floats, round_number: int, x: Floats) -> RoundGame:
        _check_dimension(equilibria, x)
        return self._round_games[_find_farthest_point(equilibria, x)]


class Scheduled(_PoolNature):
    """Cycles through a pool of games.

    Args:
        games: The pool, in the order of play.
        hold: The number of consecutive rounds of each game.

    Raises:
        InputError: If `games` is empty, or `hold` is not a positive integer.
    """

    def __init__(self, games: Sequence[Game], hold: int = 1) -> None:
        super().__init__(games)
        self.hold = as_count("hold", hold)

    def create_selector(self, context: NatureContext) -> GameSelector:
        return self._select_game

    def create_batch_selector(self, context: NatureContext, seeds: Sequence[int]) -> BatchSelector:
        return self._select_index

    def _select_index(self, round_number: int, x: Floats) -> tuple[int, None]:
        return (round_number - 1) // self.hold % len(self.games), None

    def _select_game(self, round_number: int, x: Floats) -> RoundGame:
        return self._round_games[self._select_index(round_number, x)[0]]


class Drifting(_PoolNature):
    """Interpolates linearly from each game of a pool to the next, and then stays at the last.

    Args:
        games: The pool, in the order of play.
        rounds: The number of rounds from one game to the next.

    Raises:
        InputError: If `games` is empty, or `rounds` is not a positive integer.
    """

    def __init__(self, games: Sequence[Game], rounds: int) -> None:
        super().__init__(games)
        self.rounds = as_count("rounds", rounds)

    def create_selector(self, context: NatureContext) -> GameSelector:
        return partial(self._select_game, {})

    def _select_game(self, knots: dict[int, RoundGame], round_number: int, x: Floats) -> RoundGame:
        progress = min(round_number - 1, self.rounds * (len(self.games) - 1))
        spacing = max(self.rounds // _KNOT_COUNT, 1)
        if spacing == 1 or not all(game.has_potential for game in self.games):
            return self._interpolate_games(progress)
        # An error in the equilibrium changes the potential only to second order.
        offset = progress % self.rounds % spacing
        first = progress - offset
        last = min(first + spacing, (first // self.rounds + 1) * self.rounds)
        knots.pop(first - 2 * spacing, None)
        if first not in knots:
            knots[first] = self._interpolate_games(first)
        if offset == 0:
            return knots[first]
        if last not in knots:
            knots[last] = self._interpolate_games(last)
        round_game, weight = self._interpolate_games(progress), offset / (last - first)
        neighboring_games[round_game.game] = (knots[first].game, knots[last].game, weight)
        return round_game

    def _interpolate_games(self, progress: int) -> RoundGame:
        index, elapsed_rounds = divmod(progress, self.rounds)
        if elapsed_rounds == 0:
            return self._round_games[index]
        weight = elapsed_rounds / self.rounds
        return RoundGame(sum_weighted_games(self.games[index : index + 2], [1 - weight, weight]))


class FromFunction(Nature):
    """Selects each round's game with a function.

    Args:
        function: Maps the round number, counted from 1, and the players' point to a game. It must
            depend on its arguments alone.
        games: The games that `function` returns repeatedly. Regret is cheaper to track for these.

    Raises:
        InputError: If `function` is not callable, or returns a game on other players or sets.
    """

    def __init__(self, function: Callable[[int, Floats], Game], games: Sequence[Game] = ()) -> None:
        if not callable(function) or isinstance(function, Game):
            raise InputError(f"function must take the round and x, got {function!r:.60}")
        self.function, self.games = function, tuple(games)

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        return _validate_pool(game, self.games) or (game,)

    def get_mean_game(self, game: Game) -> None:
        return None

    def create_selector(self, context: NatureContext) -> GameSelector:
        pool_indices = {game: index for index, game in enumerate(self.get_game_pool(context.game))}
        return partial(self._select_game, context.game, pool_indices)

    def _select_game(
        self, run_game: Game, pool_indices: Mapping[Game, int], round_number: int, x: Floats
    ) -> RoundGame:
        game = self.function(round_number, x.copy())
        if not (isinstance(game, Game) and game in pool_indices):
            _check_same_players(run_game, game, f"nature's game for round {round_number}")
        return RoundGame(game, pool_indices.get(game))


@dataclass(frozen=True)
class Noise(Nature):
    """Adds independent noise to each round's game. Both queries of a round get the same draw.

    Args:
        sigma: The standard deviation of the Gaussian noise on each entry of F. On a road network,
            each link's cost is multiplied by a factor of mean 1 and this standard deviation.
        nature: The nature whose games are perturbed. The default is `Fixed()`.

    Raises:
        InputError: If `sigma` is negative, or `nature` is not a `Nature`.
    """

    sigma: float
    nature: Nature | None = None

    def __post_init__(self) -> None:
        as_positive("noise", self.sigma, allow_zero=True)
        if not isinstance(self.nature, Nature | None):
            raise InputError(f"nature must be a nature, such as Fixed(); got {self.nature!r:.60}")

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        return (self.nature or Fixed()).get_game_pool(game)

    def get_mean_game(self, game: Game) -> Game | None:
        return (self.nature or Fixed()).get_mean_game(game)

    def create_selector(self, context: NatureContext) -> GameSelector:
        rng = self._create_rng([context.seed])
        return partial(self._select_game, (self.nature or Fixed()).create_selector(context), rng)

    def _select_game(
        self, select_nominal: GameSelector, rng: CounterBasedRng, round_number: int, x: Floats
    ) -> RoundGame:
        game, pool_index, inner_noise, nominal_game = select_nominal(round_number, x)
        noise = rng.normal(round_number, len(x))
        if isinstance(game, AggregativeGame):
            perturbed = game.apply_noise(noise, self.sigma)
            return RoundGame(perturbed, None, inner_noise, nominal_game or game)
        noise *= self.sigma
        total_noise = noise if inner_noise is None else inner_noise + noise
        return RoundGame(game, pool_index, total_noise, nominal_game)

    def create_batch_selector(
        self, context: NatureContext, seeds: Sequence[int]
    ) -> BatchSelector | None:
        select_nominal = (self.nature or Fixed()).create_batch_selector(context, seeds)
        if select_nominal is None or isinstance(context.game, AggregativeGame):
            return None
        return partial(self._select_batch, select_nominal, self._create_rng(seeds))

    def _select_batch(
        self, select_nominal: BatchSelector, rng: CounterBasedRng, round_number: int, points: Floats
    ) -> tuple[Ints | int, Floats]:
        pool_indices, inner_noise = select_nominal(round_number, points)
        noise = self.sigma * rng.normal(round_number, points.shape[1]).reshape(points.shape)
        return pool_indices, noise if inner_noise is None else inner_noise + noise

    def _create_rng(self, seeds: Sequence[int]) -> CounterBasedRng:
        return CounterBasedRng(seeds, ["nature"] * len(seeds), f"noise over {self._depth}")

    @property
    def _depth(self) -> int:
        """The number of nested `Noise` natures. Each level has its own random stream."""
        return self.nature._depth + 1 if isinstance(self.nature, Noise) else 0


def _sample_indices(
    rng: CounterBasedRng, cdf: Floats, round_number: int, points: Floats
) -> tuple[Ints, None]:
    return _invert_cdf(cdf, rng.uniform(round_number)), None


def _select_farthest(equilibria: Floats, round_number: int, points: Floats) -> tuple[Ints, None]:
    _check_dimension(equilibria, points)
    return _find_farthest_points(equilibria, points), None


def _check_dimension(equilibria: Floats, x: Floats) -> None:
    if x.shape[-1] != equilibria.shape[1]:
        raise InputError(f"x must have {equilibria.shape[1]} coordinates, got shape {x.shape}")


def _validate_pool(game: Game, pool: tuple[Game, ...]) -> tuple[Game, ...]:
    for index, member in enumerate(pool):
        _check_same_players(game, member, f"games[{index}]")
    return pool


def _check_same_players(game: Game, other: object, name: str) -> None:
    space = game.space
    if isinstance(other, Game) and other.space is space:
        return
    if not (isinstance(other, Game) and np.array_equal(other.space.block_sizes, space.block_sizes)):
        raise InputError(f"{name} must be a game on the same players as {game}, got {other!r}")
    expected, actual = _fingerprint_set(space), _fingerprint_set(other.space)
    if actual.tobytes() != expected.tobytes() and not np.allclose(actual, expected, atol=0):
        hint = "; to close a link, use game.with_costs" * isinstance(game, AggregativeGame)
        raise InputError(
            f"{name} must have the same sets as {game}, since nature changes F alone{hint}"
        )


@lru_cache(maxsize=2)
def _fingerprint_set(space: StrategySet) -> Floats:
    """Return a few projections onto `space`, which distinguish it from other sets."""
    if not space.supports_operation("project"):
        return space.centre
    direction = 1 + np.arange(space.dimension) / space.dimension
    return np.array([space.project(scale * direction) for scale in (-1e9, 1.0, 1e9)])


@kernel(fastmath={"reassoc", "contract"})
def _find_farthest_point(points: Floats, x: Floats) -> int:
    farthest_row, max_distance = 0, -1.0
    for row in range(len(points)):
        squared_distance = 0.0
        for i in range(len(x)):
            squared_distance += (points[row, i] - x[i]) ** 2
        if squared_distance > max_distance:
            farthest_row, max_distance = row, squared_distance
    return farthest_row


@kernel()
def _find_farthest_points(points: Floats, queries: Floats) -> Ints:
    result = np.empty(len(queries), np.int64)
    for row in range(len(queries)):
        result[row] = _find_farthest_point(points, queries[row])
    return result


@kernel()
def _invert_cdf(cdf: Floats, samples: Floats) -> Ints:
    """Return `cdf.searchsorted(samples)`. Counting avoids a binary search's mispredictions."""
    result = np.zeros(len(samples), np.int64)
    for threshold in cdf:
        for i in range(len(samples)):
            result[i] += threshold < samples[i]
    return result
