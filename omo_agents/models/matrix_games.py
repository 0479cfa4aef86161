"""Finite games in mixed strategies: matrix, bimatrix and polymatrix games."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.games.affine import AffineGame
from omo_agents.games.matrix import MAX_DENSE_SIZE, MatrixLike, as_small_array, as_sparse
from omo_agents.models.markets import as_names, assemble_sparse_matrix, get_entries
from omo_agents.sets.simplex import Simplex


def polymatrix(
    payoffs: Mapping[tuple[str, str], MatrixLike],
    start: Mapping[str, ArrayLike] | None = None,
    name: str = "polymatrix game",
) -> AffineGame:
    """Build the game in which each player earns the sum of its payoffs against the others.

    Args:
        payoffs: `payoffs[a, b]` is what `a` wins, with a row for each of its actions and a column
            for each of `b`'s. Players are ordered by first occurrence.
        start: The initial mixed strategies of some players. The default is uniform.
        name: The game's name in reports.

    Returns:
        An affine game on the players' simplices.

    Raises:
        InputError: If a player's number of actions differs between tables, or `start` is invalid.
    """
    if not payoffs or not all(_is_pair(key) for key in payoffs):
        raise InputError(
            'payoffs must map pairs of players to tables, as in {("a", "b"): [[1]]}; '
            f"got {payoffs!r:.60}"
        )
    tables = {
        (a, b): _as_table(f"the payoffs of {a!r} against {b!r}", table)
        for (a, b), table in payoffs.items()
    }
    action_counts: dict[str, int] = {}
    for pair, table in tables.items():
        for player, count in zip(pair, table.shape, strict=True):
            if action_counts.setdefault(player, count) != count:
                raise InputError(
                    f"{player!r} has {action_counts[player]} actions in one table of payoffs and "
                    f"{count} in another; give it the same number in all"
                )
    start = start or {}
    for unknown_name in start.keys() - action_counts.keys():
        raise InputError(f"start names {unknown_name!r}, who is not among the players")
    *offsets, size = compute_offsets(list(action_counts.values()))
    player_offsets = dict(zip(action_counts, offsets, strict=True))
    blocks = [(player_offsets[a], player_offsets[b], -table) for (a, b), table in tables.items()]
    matrix = _assemble_blocks(blocks, size)
    players = {
        player: Simplex(count, start=start.get(player)) for player, count in action_counts.items()
    }
    game = AffineGame(matrix, 0.0, players, name)
    if not abs(matrix + matrix.T).sum():
        game.monotonicity_proof = "each pair of players plays a zero-sum game"
    return game


def _as_table(name: str, value: MatrixLike) -> MatrixLike:
    """Return a small table as an array, since a sparse one takes several rounds' time to build."""
    return as_sparse(name, value) if (array := as_small_array(value)) is None else array


def _assemble_blocks(blocks: Sequence[tuple[int, int, MatrixLike]], size: int) -> MatrixLike:
    """Return the square matrix with each table of `blocks` at its row and column offset."""
    if size > MAX_DENSE_SIZE or any(sparse.issparse(table) for *_, table in blocks):
        entries = ((row, column, *get_entries(sparse.coo_array(t))) for row, column, t in blocks)
        return assemble_sparse_matrix(
            ((row + i, column + j, values) for row, column, i, j, values in entries), (size, size)
        )
    matrix = np.zeros((size, size))
    for row, column, table in blocks:
        matrix[row : row + table.shape[0], column : column + table.shape[1]] += table
    return matrix


def _is_pair(key: object) -> bool:
    return isinstance(key, tuple) and len(key) == len(set(key)) == 2


def matrix_game(
    payoffs: MatrixLike,
    column_payoffs: MatrixLike | None = None,
    players: Sequence[str] = ("row", "column"),
    start: Mapping[str, ArrayLike] | None = None,
    name: str = "matrix game",
) -> AffineGame:
    """Build a two-player game in mixed strategies.

    Args:
        payoffs: The row player's payoffs, with a row for each of its actions.
        column_payoffs: The column player's payoffs, in the same layout. The default is −`payoffs`.
        players: The names of the row and the column player.
        start: The initial mixed strategies of some players. The default is uniform.
        name: The game's name in reports.

    Returns:
        An affine game on two simplices.

    Raises:
        InputError: If the tables differ in shape, or `players` or `start` is invalid.

    >>> matrix_game([[1, -1], [-1, 1]]).error(np.full(4, 0.5))
    0.0
    """
    row_table = _as_table("payoffs", payoffs)
    column_table = (
        -row_table if column_payoffs is None else _as_table("column_payoffs", column_payoffs)
    )
    if column_table.shape != row_table.shape:
        raise InputError(
            f"column_payoffs must have the shape of payoffs, {row_table.shape}, "
            f"got {column_table.shape}"
        )
    if len(names := as_names("players", players, "player")) != 2:
        raise InputError(f"players must be two names, got {len(names)}")
    row, column = names
    return polymatrix({(row, column): row_table, (column, row): column_table.T}, start, name)


_PENNIES = np.array([[1, -1], [-1, 1]])


def matching_pennies() -> AffineGame:
    """Matching pennies, the smallest zero-sum game on which plain learning cycles."""
    start = {"row": [0.8, 0.2], "column": [0.3, 0.7]}
    return matrix_game(_PENNIES, start=start, name="matching pennies")


def rock_paper_scissors() -> AffineGame:
    """Rock-paper-scissors, started away from the even mix."""
    start = {"row": [0.6, 0.3, 0.1], "column": [0.2, 0.3, 0.5]}
    payoffs = [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]
    return matrix_game(payoffs, start=start, name="rock-paper-scissors")


def pennies_ring() -> AffineGame:
    """A zero-sum polymatrix game: four players in a ring play pennies for rising stakes."""
    names = as_names("players", 4, "player")
    payoffs = {}
    for stake, (a, b) in enumerate(zip(names, names[1:] + names[:1], strict=True), start=1):
        payoffs[a, b], payoffs[b, a] = stake * _PENNIES, -stake * _PENNIES.T
    return polymatrix(payoffs, {names[0]: [0.8, 0.2], names[1]: [0.3, 0.7]}, "pennies ring")
