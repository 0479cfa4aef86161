"""A sweep's results as tidy tables, with means and 95% confidence intervals over the seeds."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from omo_agents.experiments.sweep_cache import TrialResult
from omo_agents.experiments.sweep_grid import Trial

if TYPE_CHECKING:
    from pandas import DataFrame

_METRICS = (
    *("error", "average_error", "joint_regret", "worst_case_regret", "dynamic_regret"),
    *("own_regret", "rounds", "seconds"),
)


def build_sweep_tables(
    axes: Sequence[str], results: Sequence[tuple[Trial, TrialResult]]
) -> dict[str, DataFrame]:
    """Return the tables "sweep", "cells" and "curves". `axes` lists the swept keys."""
    import pandas as pd

    from omo_agents.reporting.intervals import compute_intervals

    # If the grid sweeps `rounds`, that column holds the setting.
    metrics = [name for name in _METRICS if name not in axes]
    rows, final_values, curve_points = [], [], []
    for trial, result in results:
        labels = {axis: _format_label(trial.axis_values[axis]) for axis in axes}
        curves = dict(result.get("curve", {}))
        round_numbers = curves.pop("round", ())
        values = result | result.get("metrics", {}) | {n: c[-1] for n, c in curves.items()}
        columns = ("status", "message", *metrics, "verdict")
        rows.append(
            {**labels, "seed": trial.experiment.seed, **{c: values.get(c) for c in columns}}
        )
        final_values += [(*labels.values(), n, values[n]) for n in metrics if n in values]
        curve_points += [
            (*labels.values(), round_number, metric, value)
            for metric, curve in curves.items()
            for round_number, value in zip(round_numbers, curve, strict=True)
        ]
    curve_columns = [*axes, "round", "metric", "value"]
    return {
        "sweep": compute_intervals(pd.DataFrame(final_values, columns=[*axes, "metric", "value"])),
        "cells": pd.DataFrame(rows),
        "curves": compute_intervals(pd.DataFrame(curve_points, columns=curve_columns)),
    }


def _format_label(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value
