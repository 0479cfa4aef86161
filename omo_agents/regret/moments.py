"""The sums over the rounds of an affine game that are the coefficients of its regret."""

from typing import cast

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.games.affine import AffineGame
from omo_agents.jit import kernel

# The rows of `compute_moments`. The last three are inner products before summing coordinates.
(
    SKEW_ITERATE_ROW,
    SKEW_REFERENCE_ROW,
    BLOCK_DIAGONAL_ROW,
    OFFSET_ITERATE_ROW,
    CROSS_TERM_ROW,
    REFERENCE_VALUE_ROW,
) = range(6)


def compute_moments(
    game: AffineGame, count: float, iterate_sum: Floats, reference: Floats
) -> Floats:
    """Return the sums over `count` rounds of one game, whose plays add up to `iterate_sum`."""
    skew_term, blocks = game.matrix.multiply_skew_part(reference), game.diagonal_blocks
    return np.array(
        [
            game.matrix.multiply_skew_part(iterate_sum),
            count * skew_term,
            blocks @ iterate_sum - blocks.multiply_skew_part(iterate_sum),
            game.offset * iterate_sum,
            skew_term * iterate_sum,
            count * reference * (game(reference) + game.offset) / 2,
        ]
    )


def compute_iterate_moments(game: AffineGame, points: Floats, reference: Floats) -> Floats:
    """Return the terms of one round's moments that are linear in the play, for each of `points`.

    The matrix of `game` must be small enough to be dense.
    """
    matrix, blocks = cast(Floats, game.matrix.dense), cast(Floats, game.diagonal_blocks.dense)
    skew_part, moments = (matrix - matrix.T) / 2, np.zeros((len(points), 6, len(matrix)))
    moments[:, SKEW_ITERATE_ROW] = points @ skew_part.T
    moments[:, BLOCK_DIAGONAL_ROW] = points @ ((blocks + blocks.T) / 2)
    moments[:, OFFSET_ITERATE_ROW] = game.offset * points
    moments[:, CROSS_TERM_ROW] = skew_part @ reference * points
    return moments


@kernel(fastmath={"reassoc", "contract"})
def compute_round_moments(
    matrix: Floats, offset: Floats, x: Floats, reference: Floats, block_offsets: Ints
) -> tuple[Floats, Floats]:
    """Return one round's moments and each player's x_iᵀ M_ii x_i, from a dense matrix.

    A matrix that is used once does not repay building its transpose and diagonal blocks.
    """
    moments, terms = np.zeros((6, len(x))), np.zeros(len(block_offsets) - 1)
    for player in range(len(terms)):
        for i in range(block_offsets[player], block_offsets[player + 1]):
            skew_iterate = skew_reference = reference_product = block_product = 0.0
            for j in range(len(x)):
                skew_entry = (matrix[i, j] - matrix[j, i]) / 2
                skew_iterate += skew_entry * x[j]
                skew_reference += skew_entry * reference[j]
                reference_product += matrix[i, j] * reference[j]
            for j in range(block_offsets[player], block_offsets[player + 1]):
                block_product += (matrix[i, j] + matrix[j, i]) / 2 * x[j]
            moments[SKEW_ITERATE_ROW, i] = skew_iterate
            moments[SKEW_REFERENCE_ROW, i] = skew_reference
            moments[BLOCK_DIAGONAL_ROW, i] = block_product
            moments[OFFSET_ITERATE_ROW, i] = offset[i] * x[i]
            moments[CROSS_TERM_ROW, i] = skew_reference * x[i]
            moments[REFERENCE_VALUE_ROW, i] = reference[i] * (reference_product / 2 + offset[i])
            terms[player] += x[i] * block_product
    return moments, terms
