"""The directions in which equilibrium link flows can move without a new route."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.roads.routes.equilibration import LinkState
from omo_agents.roads.routes.pool import RoutePool
from omo_agents.roads.routes.segment_pairs import AlternativeGroups

if TYPE_CHECKING:
    from scipy.sparse import csc_array


def build_tangent_matrix(
    pools: Sequence[RoutePool], class_offsets: Floats, links: LinkState
) -> csc_array:
    """Return the segment pairs of solved `pools` as columns, with one block of rows per pool.

    A pair is omitted if a Newton step would empty one of its sides: that flow is solver error.
    """
    from scipy import sparse

    blocks = []
    for pool, offset in zip(pools, class_offsets, strict=True):
        pairs = AlternativeGroups.concatenate_pairs([AlternativeGroups(pool, offset, True)])
        entries = pairs.sign.astype(np.float64), pairs.link, pairs.offsets
        block = sparse.csc_array(entries, shape=(len(offset), len(pairs.low)))
        gradient = block.T @ links.cost + pairs.fixed_cost
        curvature = abs(block.T) @ links.derivative
        rounding = 1e-13 * (abs(block.T) @ (links.cost + abs(offset)))
        flow = np.where(gradient > 0, -pairs.low, pairs.high)
        blocks.append(block[:, np.flatnonzero(abs(gradient) <= curvature * flow + rounding)])
    return sparse.csc_array(sparse.block_diag(blocks))
