"""Proves or refutes that a game is monotone, and compares F with the players' payoffs."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.jacobians import compute_jacobian
from omo_agents.equilibrium.monotonicity.aggregates import AggregateSearch
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch, Witness
from omo_agents.equilibrium.monotonicity.definiteness import QuadraticForm
from omo_agents.equilibrium.monotonicity.utility_gradients import (
    GRADIENT_TOLERANCE,
    compare_utility_gradients,
    has_explicit_utilities,
)
from omo_agents.games.affine import AffineGame
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.roads.cost_checks import examine_link_costs
from omo_agents.roads.lookup import get_network


@dataclass(frozen=True, eq=False)
class CheckResult:
    """What `check` established about a game's map F.

    Attributes:
        monotone: True if no counterexample is known.
        proved: True if `monotone` is certain. False if a search merely found no counterexample.
        reasons: The findings, as sentences.
        modulus: For an affine map, the minimum of ⟨F(y) − F(x), y − x⟩ / ‖y − x‖², if computed.
        witness: Points x and y of the set with ⟨F(y) − F(x), y − x⟩ < 0, if any were found.
        derivative_error: The maximum relative difference between F and minus the utilities'
            gradients, or None if the game has no utilities to compare. For custom link costs,
            between their `slope` or `integral` and finite differences.
        weights: If F is not monotone, positive player weights that make it so, if any were found.
        weights_proved: True if the weighted map is proved monotone, or if `weights` is None and
            no such weights exist. False if they were only searched.
        pseudomonotonicity_witness: If F is not monotone, points x and y with
            ⟨F(x), y − x⟩ > 0 > ⟨F(y), y − x⟩, if any were found.
        stability_witness: If F is not monotone, an equilibrium e and a point x with
            ⟨F(x), x − e⟩ < 0, if any were found.
    """

    monotone: bool
    proved: bool
    reasons: tuple[str, ...]
    modulus: float | None = None
    witness: tuple[Floats, Floats] | None = None
    derivative_error: float | None = None
    weights: Floats | None = None
    weights_proved: bool = False
    pseudomonotonicity_witness: tuple[Floats, Floats] | None = None
    stability_witness: tuple[Floats, Floats] | None = None

    @property
    def derivatives_agree(self) -> bool:
        """False if `derivative_error` exceeds 1e-5."""
        return self.derivative_error is None or self.derivative_error <= GRADIENT_TOLERANCE

    def summary(self) -> dict[str, Any]:
        """Return the attributes as JSON values, as `omo check --json` prints them for each game."""
        return {
            field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)
        }

    def __str__(self) -> str:
        return "\n".join(self.reasons)


def check_map(game: Game, seed: int) -> CheckResult:
    """Test monotonicity thoroughly, and compare F with the utilities."""
    if isinstance(game, AggregativeGame):
        return _accept_declared_proof(game) if game.monotonicity_proof else _check_costs(game, seed)
    with np.errstate(all="ignore"):
        result = check_monotonicity(game, seed, is_thorough=True)
        if game.monotonicity_proof and not result.proved:
            result = _accept_declared_proof(game)
        return _add_gradient_comparison(result, game, seed)


def check_monotone(game: Game, seed: int = 0) -> CheckResult:
    """Test monotonicity quickly: accept a declared proof, and compute no modulus for a proof."""
    if game.monotonicity_proof:
        return _accept_declared_proof(game)
    if isinstance(game, AggregativeGame):
        return _search_aggregates(AggregateSearch(game, seed), is_thorough=False)
    with np.errstate(all="ignore"):
        return check_monotonicity(game, seed, is_thorough=False)


def _search_aggregates(search: AggregateSearch, is_thorough: bool) -> CheckResult:
    if witness := search.find_counterexample(is_thorough):
        return _build_refutation(witness, None)
    reason = f"F was only searched: {search.pair_count} pairs of flows gave no counterexample"
    return CheckResult(True, False, (f"{reason}, which does not prove it monotone.",))


def _check_costs(game: AggregativeGame, seed: int) -> CheckResult:
    """Search the feasible flows, and examine the cost functions of a road network."""
    search = AggregateSearch(game, seed)
    result = _search_aggregates(search, is_thorough=True)
    if (network := get_network(game)) is None:
        return result
    flows = [network.compute_total_flow(search.sample_point()) for _ in range(20)]
    reasons, error = examine_link_costs(network, flows)
    return replace(result, reasons=(*result.reasons, *reasons), derivative_error=error)


def _accept_declared_proof(game: Game) -> CheckResult:
    return CheckResult(True, True, (f"F is monotone, because {game.monotonicity_proof}.",))


def check_monotonicity(game: Game, seed: int, is_thorough: bool) -> CheckResult:
    """Prove or refute an affine map, and search any other. A declared proof is ignored."""
    if not isinstance(game, AffineGame):
        return _search_counterexample(CounterexampleSearch(game, seed), is_thorough)
    matrix = compute_jacobian(game, game.space.centre)
    form = QuadraticForm(matrix if isinstance(matrix, np.ndarray) else game.matrix, game.space)
    if form.is_semidefinite():
        modulus = form.compute_modulus() if is_thorough else None
        modulus_text = f" It is strongly so, with modulus {modulus:.4g}." if modulus else ""
        reason = "F is monotone: its matrix has a semidefinite symmetric part on the tangent space."
        return CheckResult(True, True, (reason + modulus_text,), modulus)
    search = CounterexampleSearch(game, seed)
    for find_direction in (
        lambda: form.find_min_eigenpair(30).direction,
        form.find_negative_curvature,
        lambda: form.find_min_eigenpair(1000).direction,
    ):
        if (direction := find_direction()) is not None and (
            witness := search.search_direction(search.interior_point, direction)
        ):
            return _build_refutation(witness, form.compute_modulus())
    return _search_counterexample(search, is_thorough)


def _search_counterexample(search: CounterexampleSearch, is_thorough: bool) -> CheckResult:
    size = search.space.dimension
    effort = (4 if is_thorough else 1) / max(1.0, size / 30) ** 0.5
    witness = search.search_random_pairs(int(40 + 100 * effort))
    if not witness and not isinstance(search.game, AffineGame):
        witness = search.search_eigenvectors(int(2 + 40 * effort))
        if is_thorough:
            witness = witness or search.search_segments(int(2 + 25 * effort))
    if witness:
        return _build_refutation(witness, None)
    if not search.pair_count:
        raise InputError("F is not finite at any point that was tried; check its formula and sets")
    reason = f"F was only searched: {search.pair_count} pairs of points gave no counterexample"
    return CheckResult(True, False, (f"{reason}, which does not prove it monotone.",))


def _build_refutation(witness: Witness, modulus: float | None) -> CheckResult:
    x, y = (np.array2string(p, 10**6, 6, separator=", ", threshold=12) for p in witness[:2])
    reasons = [
        f"F is not monotone: ⟨F(y) − F(x), y − x⟩ = {witness.product:.4g} at x = {x} and y = {y}."
    ]
    if modulus:
        reasons.append(f"The least eigenvalue of its symmetric part is {modulus:.4g}.")
    return CheckResult(False, True, tuple(reasons), modulus, witness[:2])


def _add_gradient_comparison(result: CheckResult, game: Game, seed: int) -> CheckResult:
    has_utilities = has_explicit_utilities(game)
    comparison = (
        compare_utility_gradients(game, seed)
        if has_utilities or isinstance(game, AffineGame)
        else None
    )
    error = None
    if comparison is None:
        reason = "The game has no finite utilities of its own to compare F with."
    elif comparison.error <= GRADIENT_TOLERANCE:
        error, player_count = comparison.error, len(game.names)
        sample_text = (
            f", for {comparison.player_count} of {player_count} players"
            if comparison.player_count < player_count
            else ""
        )
        reason = f"F matches the utilities' derivatives to {error:.1g}{sample_text}."
    elif has_utilities:
        error = comparison.error
        reason = (
            f"F disagrees with the utility of {comparison.player!r}, by {error:.2g} relatively. "
            "Its block of F should be minus the utility's gradient in its own variables."
        )
    else:
        reason = f"The block of {comparison.player!r} is not symmetric, so it is no gradient."
    return replace(result, reasons=(*result.reasons, reason), derivative_error=error)
