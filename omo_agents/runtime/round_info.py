"""What `on_round` receives."""

from collections.abc import Callable

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.runtime.evaluator import RoundEvaluator


class RoundInfo:
    """One round of a run. It stays valid after the callback, and computes values only on request.

    Args:
        evaluator: The evaluator that has just played the round.

    Attributes:
        round: The round number, counted from 1.
    """

    __slots__ = ("_evaluation_game", "_game", "_gradient", "_strategies", "_x", "round")

    def __init__(self, evaluator: RoundEvaluator) -> None:
        self.round, self._game = evaluator.round, evaluator.played_game
        self._x, self._gradient = evaluator.x, evaluator.gradient
        self._strategies = evaluator.strategies
        self._evaluation_game = evaluator.get_evaluation_game()

    @property
    def x(self) -> Floats:
        """A copy of the play. On a road network, the link flows."""
        return self._x.copy()

    @property
    def gradient(self) -> Floats:
        """A copy of F_t at `x`. On a road network, the link costs."""
        return self._gradient.copy()

    @property
    def strategies(self) -> dict[str, Floats]:
        """A copy of each player's play, by name."""
        return self._game.by_player(self._strategies.copy())

    @property
    def residual(self) -> float:
        """The play's distance from equilibrium, as in `run.residual`. It evaluates F again."""
        return self._evaluation_game.error(self._x)

    def __repr__(self) -> str:
        return f"<round {self.round:,} of {self._game.name}>"


#: Called after each round. Its result is ignored.
type RoundCallback = Callable[[RoundInfo], object]


def bind_round_callback(
    on_round: RoundCallback | None, evaluator: RoundEvaluator
) -> Callable[[], object] | None:
    """Return a function that passes the last round of `evaluator` to `on_round`, if it is given."""
    if on_round is None:
        return None
    if not callable(on_round):
        raise InputError(f"on_round must be a function of one argument, got {on_round!r:.60}")
    return lambda: on_round(RoundInfo(evaluator))
