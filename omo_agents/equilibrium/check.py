"""The entry point that tests a game for monotonicity and, failing that, for weaker conditions."""

from dataclasses import replace
from typing import Any

import numpy as np

from omo_agents._support.arrays import as_count
from omo_agents._support.errors import AccuracyError, InputError, NoSolutionError
from omo_agents.equilibrium.monotonicity.check import CheckResult, check_map
from omo_agents.equilibrium.monotonicity.weaker_conditions import (
    find_pseudomonotonicity_violation,
    find_stability_violation,
)
from omo_agents.equilibrium.monotonicity.weights import (
    MAX_PLAYER_COUNT,
    MAX_VARIABLE_COUNT,
    PlayerWeights,
    find_player_weights,
    is_searchable,
)
from omo_agents.equilibrium.solve import solve
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.games.nature import Fixed


def check(game: Game, seed: int = 0) -> CheckResult:
    """Test whether F is monotone, and whether it is minus the derivative of the payoffs.

    An affine map is proved or refuted. Any other map is searched for a counterexample, even if
    the game declares a proof. A refuted map is then tested for three weaker conditions:
    monotonicity under player weights, pseudo-monotonicity and variational stability.

    Args:
        game: The game to test.
        seed: The seed of the search for a counterexample.

    Returns:
        The findings. If nature has a pool, those of its least favourable game, with weights that
        serve the whole pool.

    Raises:
        InputError: If `game` is not a Game, or F is not finite at any sampled point.

    >>> from omo_agents import AffineGame, Box
    >>> result = check(AffineGame([[1, 3], [0, 1]], 0, {"a": Box(0, 1), "b": Box(0, 1)}))
    >>> result.monotone, result.proved, round(result.modulus, 9)
    (False, True, -0.5)
    """
    pool = _get_pool(game, seed)
    results = [check_map(member, seed) for member in pool]
    index = min(range(len(pool)), key=lambda index: _rank_result(results[index]))
    result = _check_weaker_conditions(results[index], pool[index], pool, seed)
    if len(pool) == 1:
        return result
    heading = f"Of nature's {len(pool)} games, the least favourable is game {index}."
    return replace(result, reasons=(heading, *result.reasons))


def summarize_checks(game: Game, seed: int = 0) -> dict[str, Any]:
    """Return what `omo check --json` prints, except `seconds`: each game's own findings."""
    pool = _get_pool(game, seed)
    results = [
        _check_weaker_conditions(check_map(member, seed), member, [member], seed) for member in pool
    ]
    is_monotone = all(result.monotone for result in results)
    return {
        "kind": "check",
        "scenario": game.name,
        "monotone": is_monotone,
        "proved": not is_monotone or all(result.proved for result in results),
        "derivatives_agree": all(result.derivatives_agree for result in results),
        "games": [result.summary() for result in results],
        "notes": list(game.notes),
    }


def _get_pool(game: Game, seed: int) -> list[Game]:
    if not isinstance(game, Game):
        raise InputError(f'game must be a Game, such as omo.load("mln"); got {game!r:.60}')
    as_count("seed", seed, minimum=0)
    return list((game.nature or Fixed()).get_game_pool(game))


def _rank_result(result: CheckResult) -> tuple[bool, bool, bool, float]:
    return result.monotone, result.derivatives_agree, result.proved, result.modulus or 0


def _check_weaker_conditions(
    result: CheckResult, game: Game, pool: list[Game], seed: int
) -> CheckResult:
    if result.witness is None or isinstance(game, AggregativeGame):
        return result
    if not is_searchable(game):
        reason = (
            f"Weaker conditions were not tested: the limits are {MAX_VARIABLE_COUNT:,} variables "
            f"and {MAX_PLAYER_COUNT} players."
        )
        return replace(result, reasons=(*result.reasons, reason))
    weights = find_player_weights(pool, seed)
    with np.errstate(all="ignore"):
        pair = find_pseudomonotonicity_violation(game, result.witness, seed)
        try:
            equilibrium = solve(game, method="newton").x
        except AccuracyError, NoSolutionError:
            stability_witness, stability = (
                None,
                "Variational stability was not tested: no equilibrium was found.",
            )
        else:
            x = find_stability_violation(game, equilibrium, seed)
            stability_witness = None if x is None else (equilibrium, x)
            stability = _describe_search(
                "The equilibrium is", "variationally stable", "stability_witness", x is not None
            )
    pseudomonotonicity = _describe_search(
        "F is", "pseudo-monotone", "pseudomonotonicity_witness", pair is not None
    )
    return replace(
        result,
        reasons=(*result.reasons, _describe_weights(weights, pool), pseudomonotonicity, stability),
        weights=weights.weights,
        weights_proved=weights.proved,
        pseudomonotonicity_witness=pair,
        stability_witness=stability_witness,
    )


def _describe_search(subject: str, condition: str, attribute: str, is_refuted: bool) -> str:
    if is_refuted:
        return f"{subject} not {condition}: proved by the points in {attribute}."
    return f"{subject} possibly {condition}: this was only searched, and no violation was found."


def _describe_weights(result: PlayerWeights, pool: list[Game]) -> str:
    subject = "F" if len(pool) == 1 else "every game of the pool"
    if result.weights is None:
        if result.proved:
            return f"No positive player weights make {subject} monotone: proved."
        return f"No player weights that make {subject} monotone were found; this was only searched."
    values = np.array2string(
        result.weights, 10**6, separator=", ", threshold=12, formatter={"all": "{:.4g}".format}
    )
    if result.proved:
        return f"The player weights {values} make {subject} monotone: proved."
    return f"The player weights {values} may make {subject} monotone; this was only searched."
