"""Means over seeds, with 95% confidence intervals."""

from collections.abc import Sequence

import numpy as np
from pandas import DataFrame, concat
from scipy.special import stdtrit


def compute_intervals(values: DataFrame) -> DataFrame:
    """Return Student's interval of the last column, "value", for each group of the others.

    The interval of a single run is empty.
    """
    groups = values.astype({"value": float}).groupby(list(values.columns[:-1]), sort=False)["value"]
    table = groups.agg(runs="count", mean="mean", standard_error="sem").reset_index()
    margin = table.pop("standard_error") * stdtrit(np.maximum(table["runs"] - 1, 1), 0.975)
    return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)


def summarize_curves(settings: Sequence[str], tables: Sequence[DataFrame]) -> DataFrame:
    """Return the intervals by setting, round and metric, given each run's setting and table."""
    rows = concat(tables, ignore_index=True)
    labels = np.array(settings, dtype=object).repeat([len(table) for table in tables])
    keys = DataFrame({"setting": labels, "round": rows.pop("round")})
    curves = [compute_intervals(keys.assign(metric=name, value=rows[name])) for name in rows]
    return concat(
        [curve.sort_values("round", kind="stable") for curve in curves], ignore_index=True
    )
