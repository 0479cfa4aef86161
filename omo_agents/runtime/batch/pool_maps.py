"""Evaluates, for each replica, the affine map that its nature selected.

Replicas that share a map are transposed into SIMD lanes. Each lane adds its terms in the order of
`multiply_vector`, so a replica's gradient has the same bits as that of a single run.
"""

from collections.abc import Sequence

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents.games.matrix import FactoredMatrix, dot_slices
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.simd import LANE_COUNT, allocate_aligned_array, store
from omo_agents.roads.hierarchy.simd_arithmetic import add, load_entry, multiply
from omo_agents.runtime.batch.intrinsics import transpose_block

#: The offset of each matrix in the row offsets, followed by the concatenated `FactoredMatrix.rows`.
type PackedMatrices = tuple[Ints, Ints, Ints, Floats]

_NO_SUMS, _NO_ROWS = np.empty((0, 2, 0)), np.empty((0, 0))


class PoolMaps:
    """The maps x ↦ `matrices[k]` @ x + `offsets[k]`. Callers check shapes and indices.

    Args:
        matrices: Matrices of equal size.
        offsets: A row for each matrix.
        diagonal_blocks: The block-diagonal part of each matrix.
        block_offsets: The offsets of those blocks.
    """

    def __init__(
        self,
        matrices: Sequence[FactoredMatrix],
        offsets: Floats,
        diagonal_blocks: Sequence[FactoredMatrix],
        block_offsets: Ints,
    ) -> None:
        self._arrays = (_pack_matrices(matrices), offsets, _pack_matrices(diagonal_blocks))
        self._block_offsets = block_offsets
        max_rank = max(matrix.rank for matrix in (*matrices, *diagonal_blocks))
        self._tile = allocate_aligned_array(3 * offsets.shape[1] + max_rank, np.float64)
        self._tile[:], self._run_buffer = 0, np.empty(len(self._tile))

    def evaluate_maps(
        self,
        map_indices: Ints,
        points: Floats,
        player_sums: Floats | None = None,
        payoff_terms: Floats | None = None,
        noise: Floats | None = None,
    ) -> Floats:
        """Return the image g of each row x of `points`, under its entry of `map_indices`.

        `player_sums` has the shape (rows, 2, blocks). If it is given, ⟨gᵢ, xᵢ⟩ and xᵢᵀMᵢᵢxᵢ are
        added to it for each row and block i. If `payoff_terms` is given, its row is set to
        Mᵢᵢxᵢ − 2(gᵢ + noiseᵢ), whose inner product with xᵢ is twice the payoff.
        """
        result, order = np.empty(points.shape), _sort_replicas(map_indices, len(self._arrays[1]))
        sums = _NO_SUMS if player_sums is None else player_sums
        _evaluate_maps(
            *self._arrays,
            self._block_offsets,
            *order,
            points,
            self._tile,
            self._run_buffer,
            result,
            sums,
            _NO_ROWS if payoff_terms is None else payoff_terms,
            _NO_ROWS if noise is None else np.ascontiguousarray(noise),
        )
        return result


def _pack_matrices(matrices: Sequence[FactoredMatrix]) -> PackedMatrices:
    row_offsets, columns, values = zip(*(matrix.rows for matrix in matrices), strict=True)
    first_entries = compute_offsets([len(entries) for entries in values])[:-1]
    return (
        compute_offsets([len(rows) for rows in row_offsets]),
        np.concatenate([a + b for a, b in zip(row_offsets, first_entries, strict=True)]),
        np.concatenate(columns),
        np.concatenate(values),
    )


@kernel(_nrt=False)
def _evaluate_maps(
    matrices: PackedMatrices,
    offsets: Floats,
    diagonal_blocks: PackedMatrices,
    block_offsets: Ints,
    all_replicas: Ints,
    group_offsets: Ints,
    points: Floats,
    tile: Floats,
    run_buffer: Floats,
    result: Floats,
    player_sums: Floats,
    payoff_terms: Floats,
    noise: Floats,
) -> None:
    size = points.shape[1]
    terms = tile[-size:]
    for index in range(len(offsets)):
        end = group_offsets[index + 1]
        for first in range(group_offsets[index], end, LANE_COUNT):
            replicas = all_replicas[first : min(first + LANE_COUNT, end)]
            _transpose_rows(points, replicas, tile, True)
            product = tile[_multiply_tile(matrices, index, size, tile, len(replicas), run_buffer) :]
            for i in range(size):
                store(product, i, add(load_entry(product, i), offsets[index, i]))
            _transpose_rows(result, replicas, product, False)
            if len(payoff_terms):
                _load_noisy_gradient(product, noise, replicas, terms)
            if len(player_sums):
                _add_block_inner(tile, product, block_offsets, replicas, player_sums, 0)
            if len(player_sums) or len(payoff_terms):
                offset = _multiply_tile(
                    diagonal_blocks, index, size, tile, len(replicas), run_buffer
                )
                product = tile[offset:]
            if len(payoff_terms):
                for i in range(size):
                    store(
                        terms, i, add(load_entry(product, i), multiply(load_entry(terms, i), -2.0))
                    )
                _transpose_rows(payoff_terms, replicas, terms, False)
            if len(player_sums):
                _add_block_inner(tile, product, block_offsets, replicas, player_sums, 1)


@kernel(_nrt=False)
def _load_noisy_gradient(gradient: Floats, noise: Floats, replicas: Ints, out: Floats) -> None:
    """Set the tile `out` to the tile `gradient`, plus the rows `replicas` of any `noise`."""
    if len(noise):
        _transpose_rows(noise, replicas, out, True)
    for i in range(len(out)):
        entry = load_entry(gradient, i)
        store(out, i, add(entry, load_entry(out, i)) if len(noise) else entry)


@kernel(_nrt=False)
def _transpose_rows(array: Floats, replicas: Ints, tile: Floats, is_load: bool) -> None:
    """Copy the rows `replicas` of `array` to the lanes of `tile` if `is_load`, or else back."""
    size, last = array.shape[1], len(replicas) - 1
    if size < 4:
        for lane, replica in enumerate(replicas):
            for i in range(size):
                if is_load:
                    tile[i, lane] = array[replica, i]
                else:
                    array[replica, i] = tile[i, lane]
        return
    for lane in range(0, len(replicas), 4):
        # An incomplete block repeats the last replica, or overlaps the previous columns.
        a, b = replicas[lane] * size, replicas[min(lane + 1, last)] * size
        c, d = replicas[min(lane + 2, last)] * size, replicas[min(lane + 3, last)] * size
        for column in range(0, size, 4):
            i = min(column, size - 4)
            k, rows = i * LANE_COUNT + lane, (a + i, b + i, c + i, d + i)
            lanes = (k, k + LANE_COUNT, k + 2 * LANE_COUNT, k + 3 * LANE_COUNT)
            if is_load:
                transpose_block(array, rows, tile, lanes)
            else:
                transpose_block(tile, lanes, array, rows)


@kernel()
def _sort_replicas(map_indices: Ints, map_count: int) -> tuple[Ints, Ints]:
    """Return the replicas ordered by map, and the offset of each map's replicas."""
    offsets = np.zeros(map_count + 2, np.int64)
    for index in map_indices:
        offsets[index + 2] += 1
    offsets = np.cumsum(offsets)
    replicas = np.empty(len(map_indices), np.int64)
    for replica, index in enumerate(map_indices):
        replicas[offsets[index + 1]] = replica
        offsets[index + 1] += 1
    return replicas, offsets


@kernel(_nrt=False)
def _multiply_tile(
    matrices: PackedMatrices,
    index: int,
    size: int,
    tile: Floats,
    lane_count: int,
    run_buffer: Floats,
) -> int:
    """Multiply the first `size` rows of `tile` by matrix `index`. Return the product's offset."""
    matrix_offsets, all_row_offsets, columns, values = matrices
    row_offsets = all_row_offsets[matrix_offsets[index] : matrix_offsets[index + 1]]
    row_count = len(row_offsets) // 2
    for row in range(row_count):
        run_start, run_end = row_offsets[np.uint64(2 * row)], row_offsets[np.uint64(2 * row + 1)]
        store(tile, size + row, 0.0)
        if run_start < run_end:
            # Lanes that repeat the last replica are stored too, so whole blocks of 4 are computed.
            for lane in range((lane_count + 3) // 4 * 4):
                for i in range(run_end - run_start):
                    run_buffer[i] = tile[np.uint64(columns[run_start] + i), lane]
                run_sum = dot_slices(values, run_start, run_buffer, 0, run_end - run_start)
                tile[size + row, lane] = run_sum
        total = load_entry(tile, size + row)
        for entry in range(np.uint64(run_end), np.uint64(row_offsets[np.uint64(2 * row + 2)])):
            total = add(total, multiply(load_entry(tile, columns[entry]), values[entry]))
        store(tile, size + row, total)
    return row_count


@kernel(_nrt=False)
def _add_block_inner(
    tile: Floats, product: Floats, block_offsets: Ints, replicas: Ints, sums: Floats, row: int
) -> None:
    """Add the inner product of each block of `tile` and `product`, which is overwritten."""
    for block in range(len(block_offsets) - 1):
        first = block_offsets[block]
        total = multiply(load_entry(tile, first), load_entry(product, first))
        for i in range(first + 1, block_offsets[block + 1]):
            total = add(total, multiply(load_entry(tile, i), load_entry(product, i)))
        store(product, first, total)
        for lane, replica in enumerate(replicas):
            sums[np.uint64(replica), np.uint64(row), block] += product[np.uint64(first), lane]
