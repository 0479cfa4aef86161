"""Approximates a sum over many points by a weighted sum over the means of clusters."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats


class Clusters(NamedTuple):
    """A partition of points.

    Attributes:
        means: The mean of each cluster, one per row. They lie in any convex set of the points.
        sizes: The number of points in each cluster.
        squared_error: The sum of the points' squared distances from their cluster's mean.
    """

    means: Floats
    sizes: Floats
    squared_error: float


def iterate_clusters(points: Floats) -> Iterator[Clusters]:
    """Yield ever finer partitions. Each step splits every cluster along its widest coordinate."""
    rows, labels = np.arange(len(points)), np.zeros(len(points), np.int64)
    while True:
        sizes = np.bincount(labels).astype(np.float64)
        membership = sparse.csc_array((np.ones(len(rows)), labels, np.arange(len(rows) + 1)))
        means = membership @ points / sizes[:, None]
        deviations = points - means[labels]
        squared_errors = membership @ deviations**2
        yield Clusters(means, sizes, float(squared_errors.sum()))
        keys = 2 * labels + (deviations[rows, squared_errors.argmax(axis=1)[labels]] > 0)
        new_labels = np.cumsum(np.bincount(keys) > 0) - 1
        if new_labels[-1] + 1 == len(sizes):
            return
        labels = new_labels[keys]


def find_clusters(points: Floats, max_count: int) -> Clusters:
    """Return the finest partition of `points` with at most `max_count` clusters."""
    if len(points) <= max_count:
        return Clusters(points, np.ones(len(points)), 0.0)
    for clusters in iterate_clusters(points):
        if 2 * len(clusters.sizes) > max_count:
            break
    return clusters


def sum_over_points(
    function: Callable[[Floats], Floats], points: Floats, tolerance: float, max_count: int
) -> Floats:
    """Return the sum over `points` of a smooth function, evaluated at few of them.

    A partition's error is about proportional to its squared error, so two partitions give an
    estimate of the error and its correction. An affine function is summed exactly.

    Args:
        function: Maps points, one per row, to their values, one per row.
        points: The points, one per row.
        tolerance: The absolute error at which refinement stops.
        max_count: The maximum number of points in one call of `function`.
    """
    if len(points) <= 4:
        return np.asarray(function(points).sum(axis=0))
    partitions = iterate_clusters(points)
    coarse = next(partitions)
    estimate = coarse_sum = coarse.sizes @ function(coarse.means)
    for fine in partitions:
        if len(points) <= min(max_count, 4 * len(fine.sizes)):
            return np.asarray(function(points).sum(axis=0))
        is_last = 2 * len(fine.sizes) > max_count or fine.squared_error == 0
        if fine.squared_error > coarse.squared_error / 4 and not is_last:
            continue
        fine_sum = fine.sizes @ function(fine.means)
        reduction = max(coarse.squared_error - fine.squared_error, fine.squared_error / 4)
        correction = (fine_sum - coarse_sum) * fine.squared_error / (reduction or 1.0)
        estimate = fine_sum + correction
        if is_last or np.abs(correction).sum() <= tolerance:
            break
        coarse, coarse_sum = fine, fine_sum
    return np.asarray(estimate)
