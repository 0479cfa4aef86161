"""Games given by each player's utility, which autograd differentiates."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game, Players
from omo_agents.sets.base import StrategySet

type Utility = Callable[[dict[str, Any]], Any]

_AUTOGRAD_HINT = (
    "write it with `import autograd.numpy as np` in place of numpy, math and scipy, "
    "without float() and without assigning into arrays"
)


class UtilityGame(Game):
    """The game in which each player maximizes its own function of all players' vectors.

    autograd differentiates the utilities, so use `autograd.numpy` for anything beyond arithmetic.

    Args:
        utilities: Each player's utility. It maps a dict of all players' vectors to one number.
        players: Each player's name and set, in the order of their blocks.
        name: The game's name in reports.

    Raises:
        InputError: If autograd is not installed, the names differ, or a derivative disagrees with
            finite differences of its utility.

    >>> from omo_agents.sets.box import Orthant
    >>> duopoly = UtilityGame(
    ...     {"a": lambda x: x["a"] * (9 - x["a"] - x["b"]),
    ...      "b": lambda x: x["b"] * (9 - x["a"] - x["b"])},
    ...     players={"a": Orthant(1), "b": Orthant(1)},
    ... )
    >>> duopoly.error(np.array([3.0, 3.0]))
    0.0
    """

    def __init__(
        self,
        utilities: Mapping[str, Utility],
        players: Mapping[str, StrategySet] | Players,
        name: str = "game",
    ) -> None:
        super().__init__(players)
        if not isinstance(utilities, Mapping) or not all(map(callable, utilities.values())):
            raise InputError(
                'utilities must map names to functions, as in {"a": lambda x: ...}; '
                f"got {utilities!r:.60}"
            )
        if set(utilities) != set(self.names):
            unmatched_name = min(map(repr, set(utilities) ^ set(self.names)))
            raise InputError(
                f"utilities and players must have the same names, but one lacks {unmatched_name}"
            )
        self.name, self._utilities = name, dict(utilities)
        self._value_and_grad, self._tracer_class = _import_autograd()
        self._verify_gradients()

    def __call__(self, x: Floats) -> Floats:
        return -np.concatenate([self._compute_gradient(player, x) for player in self.names])

    def utilities(self, strategies: Floats) -> Floats:
        return np.array([self._evaluate_utility(player, strategies) for player in self.names])

    def _split_vectors(self, x: Floats) -> dict[str, Any]:
        return self.by_player(np.array(x, dtype=np.float64))

    def _evaluate_utility(self, player: str, x: Floats) -> float:
        try:
            result = self._utilities[player](self._split_vectors(x))
        except Exception as error:
            raise InputError(
                f"the utility of {player!r} raised {_format_one_line(error)}; it is called with "
                f"one dict, of the vectors of {', '.join(map(repr, self.names[:9]))}"
            ) from error
        if np.size(result) != 1 or np.asarray(result).dtype.kind not in "fiub":
            raise InputError(
                f"the utility of {player!r} must return one number, got {_format_one_line(result)}"
            )
        return float(np.sum(result))

    def _compute_gradient(self, player: str, x: Floats) -> Floats:
        vectors = self._split_vectors(x)

        def evaluate_block(block: Any) -> Any:
            result = self._utilities[player](vectors | {player: block})
            if isinstance(result, self._tracer_class):
                return result
            # Either the utility is locally constant, or autograd could not trace it.
            if not self._matches_differences(player, x, np.zeros(len(block))):
                raise TypeError("its result is not traced")
            return 0 * block[0]

        try:
            return np.asarray(
                self._value_and_grad(evaluate_block)(vectors[player])[1], dtype=np.float64
            )
        except Exception as error:
            self._evaluate_utility(player, x)  # Raises any error unrelated to autograd.
            raise InputError(
                f"autograd cannot trace the utility of {player!r} ({_format_one_line(error)}); "
                f"{_AUTOGRAD_HINT}"
            ) from error

    def _verify_gradients(self) -> None:
        test_points = list(_sample_interior_points(self.space))
        for player in self.names:
            with np.errstate(all="ignore"):
                gradients = [self._compute_gradient(player, x) for x in test_points]
            if not all(
                map(
                    self._matches_differences,
                    [player] * len(test_points),
                    test_points,
                    gradients,
                    strict=True,
                )
            ):
                raise InputError(
                    f"autograd's derivative of the utility of {player!r} disagrees with the "
                    f"utility's own values; {_AUTOGRAD_HINT}"
                )

    def _matches_differences(self, player: str, x: Floats, gradient: Floats) -> bool:
        """Return whether a central difference in a random direction confirms `gradient`."""
        direction = np.zeros(len(x))
        block = self.by_player(direction)[player]
        block[:] = np.random.default_rng(0).uniform(0.5, 1, len(block))
        block *= np.abs(self.by_player(x)[player]) + 1e-3
        for step in (1e-6, 1e-4, 1e-8):
            with np.errstate(all="ignore"):
                upper_value, lower_value = (
                    self._evaluate_utility(player, x + signed_step * direction)
                    for signed_step in (step, -step)
                )
            tolerance = 1e-5 * step * np.abs(gradient) @ block + 1e-14 * (
                abs(upper_value) + abs(lower_value)
            )
            # Where the utility is undefined, both sides are NaN and there is nothing to compare.
            if not abs((upper_value - lower_value) / 2 - step * gradient @ block) > tolerance:
                return True
        return False


def _sample_interior_points(space: StrategySet) -> Iterator[Floats]:
    """Yield points at three scales, away from the boundary and from ties, where kinks occur."""
    rng = np.random.default_rng(0)
    for scale in (0.3, 3.0, 30.0):
        noise = scale * rng.normal(size=(2, space.dimension))
        corners = [space.project(space.centre + offset) for offset in (*noise, *-noise)]
        weights = rng.dirichlet(np.full(len(corners), 3.0), space.player_count)
        yield np.sum(weights.repeat(space.block_sizes, axis=0).T * corners, axis=0)


def _import_autograd() -> tuple[Callable[..., Any], type]:
    try:
        from autograd import value_and_grad
        from autograd.tracer import Box
    except ImportError:
        raise InputError(
            "UtilityGame needs autograd: run `pip install autograd`, "
            "or install omo-agents with its `autodiff` extra"
        ) from None
    return value_and_grad, Box


def _format_one_line(value: object) -> str:
    text = f"{type(value).__name__}: {value}" if isinstance(value, Exception) else repr(value)
    return " ".join(text.split())[:100]
