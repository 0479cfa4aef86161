"""The base class of games."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.precision import estimate_precision
from omo_agents.games.quadrature import compute_path_integral
from omo_agents.games.tables import build_dataframe
from omo_agents.sets.base import StrategySet
from omo_agents.sets.product import stack_sets

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.games.nature import Nature


class Players(NamedTuple):
    """Many players, with their sets in one object.

    Attributes:
        names: The players' names, in the order of their blocks.
        space: A set with one block for each name.
    """

    names: Sequence[str]
    space: StrategySet


def as_players(players: Mapping[str, StrategySet] | Players) -> Players:
    if isinstance(players, Players):
        if len(players.names) != players.space.player_count:
            raise InputError(f"players has {len(players.names)} names for {players.space}")
        return players
    if not isinstance(players, Mapping) or not players:
        raise InputError(
            'players must map names to sets, as in {"a": Orthant(3), "b": Box(0, 1)}; '
            f"got {players!r:.60}"
        )
    for name, space in players.items():
        if not (
            isinstance(name, str) and isinstance(space, StrategySet) and space.player_count == 1
        ):
            raise InputError(
                "players must map strings to one set each, such as Orthant(3); "
                f"got {name!r}: {space!r}"
            )
    return Players(tuple(players), _stack_sets_once(*players.values()))


@lru_cache(maxsize=1)
def _stack_sets_once(*sets: StrategySet) -> StrategySet:
    """Return the same object for consecutive games on the same sets, as nature builds them."""
    return stack_sets(sets)


class Game(ABC):
    """Named players, a strategy set for each, and the map F, which calling the game evaluates.

    F lists each player's marginal costs: minus the gradient of its utility in its own variables.
    A subclass implements `__call__`.

    Args:
        players: Each player's name and set, in the order of their blocks.

    Attributes:
        names: The players' names.
        space: The product of the players' sets.

    Raises:
        InputError: If `players` does not map strings to sets.
    """

    name = "game"
    #: Selects each round's game. None plays this game in every round.
    nature: Nature | None = None
    #: Whether F is the gradient of `potential`.
    has_potential = False
    #: Why F is monotone, if its form alone proves that.
    monotonicity_proof: str | None = None
    #: The name of `error` in tables and summaries.
    error_name = "residual"
    #: The tolerance of the reference equilibria from which regret is measured.
    reference_tolerance = 1e-10
    default_learner = "omomd"
    #: Sentences for reports, such as a credit for the data.
    notes: tuple[str, ...] = ()

    def __init__(self, players: Mapping[str, StrategySet] | Players) -> None:
        self.players = as_players(players)
        self.names, self.space = self.players

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.names)} players, {self.space.dimension} variables>"

    @abstractmethod
    def __call__(self, x: Floats) -> Floats:
        """Return F(`x`) as a new array."""

    @cached_property
    def precision(self) -> float:
        """The machine epsilon of F: that of float32 if F is computed in it, else of float64."""
        return estimate_precision(self, self.space)

    def potential(self, x: Floats) -> float:
        """Return the potential at `x`. Raises `NotImplementedError` unless `has_potential`."""
        raise NotImplementedError

    def jacobian(self, x: Floats) -> Any:
        """Return the derivative of F at `x`, as an array or a `FactoredMatrix`.

        The default uses forward differences.
        """
        steps = self.precision**0.5 * (np.abs(x) + self.precision**0.2 * (np.abs(x).max() or 1.0))
        # F may be undefined outside the set, so each step takes the sign that violates it less.
        violation = np.abs(self.space.project(x + steps) - (x + steps))
        steps = np.where(violation > steps / 2, -steps, steps)
        value = self(x)
        return np.column_stack([(self(x + step) - value) / step.sum() for step in np.diag(steps)])

    def integral(self, start: Floats, end: Floats) -> float:
        """Return ∫⟨F, dx⟩ along the segment from `start` to `end`."""
        if self.has_potential:
            return self.potential(end) - self.potential(start)
        return compute_path_integral(self, start, end)

    def utilities(self, strategies: Floats) -> Floats:
        """Return each player's payoff at the joint vector `strategies`.

        The default is the player's gain over playing its starting point instead.
        """
        space = self.space
        strategies, gains = space.check_vector("strategies", strategies), []
        for player in range(space.player_count):
            block = slice(*space.block_offsets[player : player + 2])
            baseline = strategies.copy()
            baseline[block] = space.centre[block]
            gains.append(self.integral(strategies, baseline))
        return np.array(gains)

    def error(self, x: Floats) -> float:
        """Return the natural residual ‖x − P(x − F(x))‖∞ at `x`, which is 0 at an equilibrium."""
        return float(np.abs(x - self.space.project(x - self(x))).max())

    def by_player(self, strategies: Floats) -> dict[str, Floats]:
        """Return each player's block of the joint vector `strategies`, by name."""
        strategies = self.space.check_vector("strategies", strategies)
        blocks = np.split(strategies, self.space.block_offsets[1:-1])
        return dict(zip(self.names, blocks, strict=True))

    def tables(self, x: Floats) -> dict[str, DataFrame]:
        """Return named data frames that describe the point `x` in the model's own terms."""
        space = self.space
        x = space.check_vector("x", x)
        columns = {
            "player": np.repeat(np.array(self.names, dtype=object), space.block_sizes),
            "variable": np.arange(len(x)) - np.repeat(space.block_offsets[:-1], space.block_sizes),
            "value": x,
            "marginal_cost": self(x),
        }
        return {"strategies": build_dataframe(columns)}

    def against(self, nature: Nature | None) -> Self:
        """Return a copy of this game in which `nature` selects each round's map."""
        result = copy(self)
        result.nature = nature
        return result

    def sum_in_closed_form(self, games: Sequence[Game], weights: Sequence[float]) -> Game | None:
        """Return the sum of `games` times `weights` as one game of constant size, or None."""
        return None

    def to_arrays(self) -> dict[str, Any] | None:
        """Return the arrays from which `from_arrays` rebuilds this game, or None if it cannot."""
        return None

    def from_arrays(self, arrays: Mapping[str, Any]) -> Game:
        """Return the game on the same players whose `to_arrays` returned `arrays`."""
        raise NotImplementedError
