"""Each game's equilibrium and monotonicity, cached for the lifetime of the game."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import AccuracyError, NoSolutionError
from omo_agents.equilibrium.monotonicity.check import CheckResult, check_monotone
from omo_agents.equilibrium.solve import solve
from omo_agents.games.aggregative import AggregativeGame, compute_point
from omo_agents.games.base import Game
from omo_agents.games.mixture import neighboring_games
from omo_agents.regret.continuation import ContinuationSolver


class ReferenceSolution(NamedTuple):
    """The point o_t from which a round's loss is measured."""

    x: Floats
    is_equilibrium: bool


_references: WeakKeyDictionary[Game, ReferenceSolution] = WeakKeyDictionary()
_checks: WeakKeyDictionary[Game, CheckResult] = WeakKeyDictionary()


def get_reference_solution(
    game: Game, start: Floats | None = None, continuation: ContinuationSolver | None = None
) -> ReferenceSolution:
    """Return the game's equilibrium, or its starting point if it has none."""
    if game not in _references and game in neighboring_games:
        first_game, second_game, weight = neighboring_games[game]
        first, second = get_reference_solution(first_game), get_reference_solution(second_game)
        x = (1 - weight) * first.x + weight * second.x
        _references[game] = ReferenceSolution(x, first.is_equilibrium and second.is_equilibrium)
    can_continue = game not in _references and not isinstance(game, AggregativeGame)
    if can_continue and continuation and start is not None:
        solution = continuation.solve_game(game, start)
        if solution is not None:
            _references[game] = ReferenceSolution(solution, True)
    if game not in _references:
        try:
            _references[game] = solve_best_effort(game, start)
        except NoSolutionError:
            _references[game] = ReferenceSolution(compute_point(game, game.space.centre), False)
    return _references[game]


def solve_best_effort(game: Game, start: Floats | None = None) -> ReferenceSolution:
    """Return the equilibrium, or the solver's best iterate if it does not converge."""
    start = None if isinstance(game, AggregativeGame) else start
    try:
        return ReferenceSolution(solve(game, game.reference_tolerance, start=start).x, True)
    except AccuracyError as error:
        best: Any = error.best
        return ReferenceSolution(best.x, False)


def get_monotonicity(game: Game) -> CheckResult:
    if game not in _checks:
        _checks[game] = check_monotone(game)
    return _checks[game]


def describe_monotonicity(games: Sequence[Game]) -> tuple[bool, str]:
    """Return whether none of `games` is known not to be monotone, and a sentence on why."""
    checks = [get_monotonicity(game) for game in dict.fromkeys(games)]
    if refuted_count := sum(not check.monotone for check in checks):
        subject = "The map is" if len(checks) == 1 else f"{refuted_count} of the maps played are"
        return False, f"{subject} not monotone; `omo check` gives two points that show it."
    if all(check.proved for check in checks):
        return True, "Every map played is monotone."
    return True, "A search found no counterexample to monotonicity, which is not a proof."
