"""Evaluation of sum-product circuits in SIMD lanes: forwards for weights, backwards for flows.

Each step takes its scale from a (max, +) pass over its terms' exponents, which are float32 where
that is exact. Most terms are negligible on that scale in every lane, so only the others are summed,
and recorded for the backward pass.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.arc_weights import MANTISSA, NO_ROUTE
from omo_agents.roads.hierarchy.circuit import Circuit, Rows
from omo_agents.roads.hierarchy.simd import LANE_COUNT, allocate_aligned_array, load, store
from omo_agents.roads.hierarchy.simd_arithmetic import (
    NEGLIGIBLE_EXPONENT,
    add,
    add_to,
    compute_maximum,
    compute_power_of_two,
    count_trailing_zeros,
    divide,
    has_greater_lane,
    multiply,
    subtract,
    to_float64,
)

# Cell 0 holds no route, the next are the unit vectors, and a batch's steps fill those from here.
_FIRST_CELL = 1 + LANE_COUNT
# Unsigned, so that term indices stay unsigned and need no test for a negative value.
_ONE, _MASK_BIT_COUNT = np.uint64(1), np.uint64(64)
_OUTPUT, _SOURCE, _WEIGHT = range(3)

_thread_state = threading.local()


class Tape(NamedTuple):
    """One thread's record of a batch. Each step has a cell, worth mantissa · 2^exponent.

    Attributes:
        node_cell: The cell that holds each node, or 0.
        exponent: Each cell's exponents.
        mantissa: Each cell's mantissas.
        adjoint: Each cell's flow / mantissa.
        term_bounds: For each node, the first and the end index of its step's kept terms.
        term_node: Each kept term's node.
        term_weight: Each kept term's weight.
        term_exponent: The exponent of each kept term's weight.
        records: The output cell, source cell and weight of each term that is not negligible.
        weight_mantissa: The mantissa of each record's weight.
        scale: The power of two that converts each record's term to its output's exponents.
    """

    node_cell: Ints
    exponent: Floats
    mantissa: Floats
    adjoint: Floats
    term_bounds: Ints
    term_node: Ints
    term_weight: Ints
    term_exponent: Floats
    records: Ints
    weight_mantissa: Floats
    scale: Floats


def get_tape(vertex_count: int, term_count: int, exponent_dtype: DTypeLike) -> Tape:
    """Return this thread's tape, with capacity for `term_count` kept terms at a time."""
    tapes: dict[DTypeLike, Tape] = vars(_thread_state).setdefault("tapes", {})
    tape, cell_count = tapes.get(exponent_dtype), _FIRST_CELL + 2 * vertex_count
    if tape is None or len(tape.exponent) != cell_count or len(tape.records) < term_count:
        tape = tapes[exponent_dtype] = Tape(
            np.zeros(2 * vertex_count + LANE_COUNT, np.uint32),
            allocate_aligned_array(cell_count, exponent_dtype),
            allocate_aligned_array(cell_count, np.float64),
            allocate_aligned_array(cell_count, np.float64),
            np.empty((2 * vertex_count, 2), np.uint32),
            np.empty(term_count, np.uint32),
            np.empty(term_count, np.uint32),
            np.empty(term_count, exponent_dtype),
            np.empty((term_count, 3), np.uint32),
            np.empty(term_count),
            allocate_aligned_array(term_count, exponent_dtype),
        )
        tape.node_cell[-LANE_COUNT:] = range(1, _FIRST_CELL)
        tape.exponent[:_FIRST_CELL] = np.where(np.eye(_FIRST_CELL, LANE_COUNT, -1), 0, NO_ROUTE)
        tape.mantissa[0], tape.mantissa[1:_FIRST_CELL] = 0, 1
    return tape


@kernel(_nrt=False)
def evaluate_batches(
    first_batch: int,
    end_batch: int,
    ascending: Circuit,
    descending: Circuit,
    rows: Rows,
    weights: Floats,
    exponents: Floats,
    tape: Tape,
    demand: Floats,
    flows: Floats,
    sums: Floats,
) -> None:
    """Sum the routes of a range of batches, and send the rows of `demand` into `flows`.

    If `sums` is not empty, the rows' exponents and then their mantissas are written to it instead.
    A weight whose entry of `exponents` is `NO_ROUTE` is left out.
    """
    start_cell = tape.node_cell[(len(tape.node_cell) - LANE_COUNT) // 2 :]
    # Literals would make Numba compile each callee a second time.
    zero = first_batch - first_batch
    first_cell = zero + _FIRST_CELL
    # All batches share the descending steps, so their terms are selected once.
    step_count = len(descending.output)
    shared_term_count = _select_terms(descending, zero, step_count, exponents, tape, zero)
    for batch in range(first_batch, end_batch):
        first_step, end_step = ascending.batch_offsets[batch], ascending.batch_offsets[batch + 1]
        _select_terms(ascending, first_step, end_step, exponents, tape, shared_term_count)
        cell_count, record_count = _run_forward(ascending, batch, weights, tape, first_cell, zero)
        cell_count, record_count = _run_forward(
            descending, batch, weights, tape, cell_count, record_count
        )
        if not len(sums):
            for cell in range(cell_count):
                store(tape.adjoint, cell, 0.0)
        for row in range(rows.batch_offsets[batch], rows.batch_offsets[batch + 1]):
            cell = start_cell[rows.vertex[row]]
            mantissa = compute_maximum(load(tape.mantissa, cell), 1.0)  # 0 if there is no route
            if len(sums):
                store(sums, row, to_float64(load(tape.exponent, cell)))
                store(sums, row + len(rows.vertex), mantissa)
            else:
                store(tape.adjoint, cell, divide(load(demand, row), mantissa))
        if not len(sums):
            _run_backward(tape, record_count, flows)
        for step in range(first_step, end_step):
            tape.node_cell[ascending.output[step]] = 0


@kernel(_nrt=False)
def _select_terms(
    circuit: Circuit, first_step: int, end_step: int, exponents: Floats, tape: Tape, count: int
) -> int:
    """Copy the kept terms of a range of steps to `tape`, from index `count` on. Return the end."""
    _, _, output, term_offsets, term_weight, term_node = circuit
    for step in range(first_step, end_step):
        tape.term_bounds[output[step], 0] = count
        for term in range(term_offsets[step], term_offsets[step + 1]):
            weight, index = term_weight[term], np.uint64(count)
            node, exponent = term_node[term], exponents[weight]
            tape.term_node[index], tape.term_weight[index] = node, weight
            tape.term_exponent[index] = exponent
            count += exponent > NO_ROUTE
        tape.term_bounds[output[step], 1] = count
    return count


@kernel(_nrt=False, forceinline=True)
def _load_term_exponents(tape: Tape, term: np.uint64) -> Any:
    return add(load(tape.exponent, tape.node_cell[tape.term_node[term]]), tape.term_exponent[term])


@kernel(_nrt=False)
def _run_forward(
    circuit: Circuit, batch: int, weights: Floats, tape: Tape, cell: int, count: int
) -> tuple[int, int]:
    """Evaluate a batch's steps into the cells from `cell` on, and append their records at `count`.

    Returns the new numbers of cells and records.
    """
    batch_offsets, schedule, output = circuit[:3]
    for step in schedule[batch_offsets[batch] : batch_offsets[batch + 1]]:
        node = output[step]
        first, end = np.uint64(tape.term_bounds[node, 0]), np.uint64(tape.term_bounds[node, 1])
        top, total = _compute_top_exponents(tape, first, end), load(tape.mantissa, 0)
        while first < end:
            mask = _find_significant_terms(tape, first, min(first + _MASK_BIT_COUNT, end), top)
            while mask:
                term, record = first + count_trailing_zeros(mask), np.uint64(count)
                source, weight = tape.node_cell[tape.term_node[term]], tape.term_weight[term]
                tape.records[record, _OUTPUT], tape.records[record, _SOURCE] = cell, source
                tape.records[record, _WEIGHT] = weight
                tape.weight_mantissa[record] = weights[weight, MANTISSA]
                shift = subtract(_load_term_exponents(tape, term), top)
                store(tape.scale, record, compute_power_of_two(shift))
                product = multiply(load(tape.mantissa, source), _load_factors(tape, record))
                total = add(total, product)
                mask &= mask - _ONE
                count += 1
            first += _MASK_BIT_COUNT
        store(tape.exponent, cell, top)
        store(tape.mantissa, cell, total)
        tape.node_cell[node] = cell
        cell += 1
    return cell, count


@kernel(_nrt=False, forceinline=True)
def _compute_top_exponents(tape: Tape, term: np.uint64, end: np.uint64) -> Any:
    top = load(tape.exponent, 0)
    # Unlike `range`, this loop is not unrolled, which would add a mispredicted branch.
    while term < end:
        top = compute_maximum(top, _load_term_exponents(tape, term))
        term += _ONE
    return top


@kernel(_nrt=False, forceinline=True)
def _find_significant_terms(tape: Tape, first: np.uint64, end: np.uint64, top: Any) -> np.uint64:
    """Return the bit mask of the terms that are not negligible beside `top` in some lane.

    A branch per term would be unpredictable.
    """
    mask = np.uint64(0)
    while end > first:
        end -= _ONE
        shift = subtract(_load_term_exponents(tape, end), top)  # NaN if there is no route
        mask = (mask << _ONE) + np.uint64(has_greater_lane(shift, NEGLIGIBLE_EXPONENT))
    return mask


@kernel(_nrt=False, forceinline=True)
def _load_factors(tape: Tape, record: np.uint64) -> Any:
    """Return the row that multiplies the mantissas of a record's source."""
    return multiply(to_float64(load(tape.scale, record)), tape.weight_mantissa[record])


@kernel(_nrt=False)
def _run_backward(tape: Tape, record_count: int, flows: Floats) -> None:
    mantissas, adjoints, records = tape.mantissa, tape.adjoint, tape.records
    for signed_index in range(record_count - 1, -1, -1):
        index = np.uint64(signed_index)
        source = records[index, _SOURCE]
        adjoint = multiply(load(adjoints, records[index, _OUTPUT]), _load_factors(tape, index))
        add_to(adjoints, source, adjoint)
        add_to(flows, records[index, _WEIGHT], multiply(adjoint, load(mantissas, source)))
