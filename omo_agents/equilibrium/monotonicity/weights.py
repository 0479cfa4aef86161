"""Searches for positive player weights under which a game is monotone (Rosen's condition)."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.optimize import linprog

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.monotonicity.check import check_monotonicity
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.weighted import apply_player_weights

MAX_VARIABLE_COUNT = 1000
MAX_PLAYER_COUNT = 100
#: The cost of the semidefinite program grows with the sixth power of the size.
MAX_SDP_VARIABLE_COUNT = 60
_MAX_CUT_COUNT = 200
_NULL_TOLERANCE = 1e-11
_MARGIN_TOLERANCE = 1e-7


class PlayerWeights(NamedTuple):
    """The result of a search for weights.

    Attributes:
        weights: A positive weight for each player, with maximum 1, or None if none were found.
        proved: Whether the weighted map is proved monotone, or the weights are proved not to exist.
    """

    weights: Floats | None
    proved: bool


def is_searchable(game: Game) -> bool:
    """Return True if `game` is within the size limits of `find_player_weights`."""
    return game.space.dimension <= MAX_VARIABLE_COUNT and len(game.names) <= MAX_PLAYER_COUNT


def find_player_weights(games: Sequence[Game], seed: int = 0) -> PlayerWeights:
    """Return weights under which all `games`, which have the same players, are monotone."""
    if not is_searchable(games[0]):
        return PlayerWeights(None, False)
    affine_games = [game for game in games if isinstance(game, AffineGame)]
    with np.errstate(all="ignore"):
        if len(affine_games) == len(games) and games[0].space.dimension <= MAX_SDP_VARIABLE_COUNT:
            weights, is_infeasible = _solve_semidefinite_program(affine_games)
            if is_infeasible:
                return PlayerWeights(None, True)
            # The solver's tolerance is no proof, so its weights are tested like any others.
            return _search_by_cutting_planes(games, seed, weights)
        return _search_by_cutting_planes(games, seed, None)


def find_any_player_weights(games: Sequence[Game]) -> PlayerWeights:
    """Like `find_player_weights`, but load CVXPY only if cutting planes do not decide."""
    if is_searchable(games[0]):
        with np.errstate(all="ignore"):
            result = _search_by_cutting_planes(games, 0, None)
        if result.proved or not all(isinstance(game, AffineGame) for game in games):
            return result
    return find_player_weights(games)


def _solve_semidefinite_program(games: Sequence[AffineGame]) -> PlayerWeights:
    """Maximize the minimum eigenvalue of sym(WM) on the tangent space, for each game's matrix M.

    Returns candidate weights, or None with `proved` if no positive weights exist.
    """
    import cvxpy as cp

    space = games[0].space
    projector = np.array(
        [space.project_onto_tangent_space(unit) for unit in np.eye(space.dimension)]
    )
    blocks = [slice(*space.block_offsets[i : i + 2]) for i in range(space.player_count)]
    bases = [
        vectors[:, values > 0.5] for values, vectors in (eigh(projector[b, b]) for b in blocks)
    ]
    basis = block_diag(*bases)
    is_owner = (
        np.repeat(np.arange(len(bases)), [b.shape[1] for b in bases])
        == np.arange(len(bases))[:, None]
    )
    matrices = np.array([basis.T @ game.matrix.toarray() @ basis for game in games])
    row_norms = np.array([np.abs(matrices[:, rows]).max(initial=0.0) or 1.0 for rows in is_owner])
    equations, forms = [np.zeros((1, len(bases)))], []
    for matrix in matrices:
        # terms[i] is player i's contribution to the symmetric part.
        terms = is_owner[:, :, None] * matrix / row_norms[:, None, None]
        terms = terms + terms.transpose(0, 2, 1)
        spectra = [
            np.linalg.eigh(term[np.ix_(rows, rows)])
            for term, rows in zip(terms, is_owner, strict=True)
        ]
        values = np.concatenate([spectrum.eigenvalues for spectrum in spectra])
        vectors = block_diag(*(spectrum.eigenvectors for spectrum in spectra))
        if values.min() < -_NULL_TOLERANCE:
            return PlayerWeights(None, True)
        # Where a player's own cost is linear, the cross terms must cancel exactly.
        is_linear = values <= _NULL_TOLERANCE
        equations.append((terms @ vectors[:, is_linear]).reshape(len(bases), -1).T)
        curved = vectors[:, ~is_linear] / np.sqrt(values[~is_linear])
        forms.append(curved.T @ terms @ curved)
    _, singular_values, right_vectors = np.linalg.svd(
        np.vstack([*equations, np.zeros((len(bases),) * 2)]), full_matrices=False
    )
    subspace = right_vectors[singular_values <= _NULL_TOLERANCE].T
    if not subspace.size:
        return PlayerWeights(None, True)
    coefficients, margin = cp.Variable(subspace.shape[1]), cp.Variable()
    weights = subspace @ coefficients
    constraints = [weights >= margin, cp.sum(weights) == len(bases)]
    for form in forms:
        if size := form.shape[1]:
            total = cp.reshape(form.reshape(len(bases), -1).T @ weights, (size, size), order="C")
            constraints.append(total >> margin * np.eye(size))
    problem = cp.Problem(cp.Maximize(margin), constraints)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            problem.solve(solver=cp.CLARABEL)
    except cp.SolverError:
        return PlayerWeights(None, False)
    if problem.status == cp.INFEASIBLE or (
        problem.status == cp.OPTIMAL and margin.value < -_MARGIN_TOLERANCE
    ):
        return PlayerWeights(None, True)
    is_positive = weights.value is not None and weights.value.min() > _MARGIN_TOLERANCE
    return PlayerWeights(weights.value / row_norms if is_positive else None, False)


def _search_by_cutting_planes(
    games: Sequence[Game], seed: int, weights: Floats | None
) -> PlayerWeights:
    """Alternate between refuting the weights and choosing new ones that pass all witnesses.

    A witness (x, y) requires Σ weight_i·⟨F_i(y) − F_i(x), y_i − x_i⟩ ≥ 0, which is linear in the
    weights. Witnesses that no weights satisfy are a proof that none exist.
    """
    space, cuts = games[0].space, []
    weights = np.ones(space.player_count) if weights is None else weights
    for _ in range(_MAX_CUT_COUNT):
        weights = weights / weights.max()
        is_proved = True
        for game in games:
            result = check_monotonicity(
                apply_player_weights(game, weights),
                seed,
                is_thorough=not isinstance(game, AffineGame),
            )
            if result.witness is not None:
                x, y = result.witness
                cuts.append(space.inner(game(y) - game(x), y - x))
                break
            is_proved &= result.proved
        else:
            return PlayerWeights(weights, is_proved)
        if cuts[-1].max() <= 0:
            return PlayerWeights(None, True)
        # Working relative to the last weights lets them span many orders of magnitude.
        ratios, margin = _maximize_margin(np.array(cuts) * weights)
        if margin < -_MARGIN_TOLERANCE or not ratios.min() > 0:
            return PlayerWeights(None, margin < -_MARGIN_TOLERANCE)
        weights = weights * ratios
    return PlayerWeights(None, False)


def _maximize_margin(cuts: Floats) -> tuple[Floats, float]:
    """Return w ≥ 0 with sum 1 that maximizes the least entry of w and of the normalized cuts·w."""
    size = cuts.shape[1]
    rows = np.vstack([cuts / np.linalg.norm(cuts, axis=1, keepdims=True), np.eye(size)])
    solution = linprog(
        -np.eye(size + 1)[-1],
        np.column_stack([-rows, np.ones(len(rows))]),
        np.zeros(len(rows)),
        [[*np.ones(size), 0]],
        [1],
        [(0, None)] * size + [(None, None)],
    )
    return solution.x[:-1], float(solution.x[-1])
