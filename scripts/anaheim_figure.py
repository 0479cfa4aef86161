"""Redraws the Anaheim figure of Mertikopoulos, "From convex optimization to learning in games".

Three rules learn under static and under noisy costs. Each curve is the excess of Beckmann's
objective over its minimum, on the mean costs, and its fitted rate is printed.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import omo_agents as omo

#: Each rule, and whether its guarantee is about the average of the plays or the last one.
RULES = {
    "ExpWeight": (omo.ExpWeight(step="published"), True),
    "AcceleWeight": (omo.AcceleWeight(step="published"), False),
    # The published step stalls on all routes of a city: see docs/road-learning.md.
    "AdaWeight": (omo.AdaWeight(step=omo.Adaptive()), False),
    "AdaWeight, default step": (omo.AdaWeight(), False),
}
_POINT_COUNT = 60
_FITTED_FRACTION = 0.1  # of the run's length, from which the rate is fitted


def compute_excess(
    game: omo.RoadGame, name: str, nature: omo.Nature, rounds: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The objective's relative excess after each of these rounds."""
    (learner, is_averaged), min_objective = RULES[name], omo.solve(game.network, 1e-12).objective
    coordinator = omo.Coordinator(game, learner, nature=nature, horizon=int(rounds[-1]))
    values = []
    for stop in rounds:
        while coordinator.round < stop:
            coordinator.step()
        run = coordinator.result()
        values.append(game.potential(run.average if is_averaged else run.x) / min_objective - 1)
    return np.array(values)


def format_rate(rounds: NDArray[np.int64], values: NDArray[np.float64]) -> str:
    is_fitted = rounds >= _FITTED_FRACTION * rounds[-1]
    return str(omo.fit_growth(rounds[is_fitted], values[is_fitted]) or "too few rounds to fit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", help="a directory of network files, or tntp:Anaheim")
    parser.add_argument("output_file", type=Path, help="the file to write, such as anaheim.png")
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--noise", type=float, default=0.2, help="as a share of each link's cost")
    arguments = parser.parse_args()
    game = omo.load(arguments.network)
    rounds = np.unique(np.geomspace(1, arguments.rounds, _POINT_COUNT).round().astype(np.int64))
    natures = {"Static": omo.Fixed(), f"Noise of {arguments.noise:.0%}": omo.Noise(arguments.noise)}
    figure = Figure((11, 4.2), layout="constrained")
    figure.suptitle(game.name)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, nature) in zip(panels, natures.items(), strict=True):
        for name in RULES:
            values = compute_excess(game, name, nature, rounds)
            axes.loglog(rounds, values, label=name)
            print(
                f"{title}, {name}: {values[-1]:.1e}, like {format_rate(rounds, values)}", flush=True
            )
        axes.set(title=title, xlabel="round")
    panels[0].set_ylabel("objective / its minimum − 1")
    panels[0].legend()
    arguments.output_file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output_file, dpi=150)


if __name__ == "__main__":
    main()
