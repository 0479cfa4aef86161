"""Redraws figures 4 and 6 of Gemp and Mahadevan, "Online Monotone Optimization" (2016).

The author's code plots round t's own value divided by t, which tends to zero for any bounded
sequence. Each figure shows that on the left, and the true running mean on the right.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import omo_agents as omo

FIGURES = {4: "mln-paper", 6: "supply-chain"}
# The author stops the dynamics behind loss_∞ when a gap, which is quadratic in their speed, has
# fallen to these fractions. The supply chain's never come to rest.
_GAP_AT_REST = {"mln-paper": 1e-6, "supply-chain": 1e-3}
_STEP = 0.01
_PUBLISHED_RANGE = (-250, 1000)
_STYLES = ("-", "--", "-")


def run_experiment(scenario: str, rounds: int) -> omo.Run:
    return omo.play(omo.load(scenario), omo.GradientDescent(step=_STEP), rounds, every=1)


def compute_regrets(run: omo.Run) -> dict[str, NDArray[np.float64]]:
    """Both regrets against the averaged game's equilibrium, summed up to each round."""
    columns = run.against("averaged").columns
    return {
        "regret$_n$": np.array(columns["joint_regret"]),
        "regret$_s$": np.array(columns["standard_regret"]),
    }


def draw_figure(title: str, sums: dict[str, NDArray[np.float64]]) -> Figure:
    figure = Figure((11, 4.2), layout="constrained")
    figure.suptitle(title)
    published, means = figure.subplots(1, 2)
    for (label, total), style in zip(sums.items(), _STYLES, strict=False):
        rounds = np.arange(1, len(total) + 1)
        published.plot(rounds, np.diff(total, prepend=0) / rounds, style, linewidth=1, label=label)
        means.plot(
            rounds, total / rounds, style, label=f"{label}, ending at {total[-1] / len(total):,.1f}"
        )
    published.set(title="As the author plotted it: round t's value / t", ylim=_PUBLISHED_RANGE)
    means.set(title="The running mean: the sum up to round t / t")
    for axes in (published, means):
        axes.axhline(0, color="grey", linewidth=0.8, zorder=1)
        axes.set_xlabel("round t")
        axes.legend(loc="upper right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "output_directory", type=Path, help="where to write figure_4.png and figure_6.png"
    )
    parser.add_argument("--rounds", type=int, default=1000, help="the paper plays 1,000")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for number, scenario in FIGURES.items():
        path = arguments.output_directory / f"figure_{number}.png"
        run = run_experiment(scenario, arguments.rounds)
        limit_losses = run.loss_infinity(rest=_GAP_AT_REST[scenario] ** 0.5)
        sums = compute_regrets(run) | {r"loss$_\infty$": limit_losses.cumsum()}
        title = f"Figure {number}: {scenario}, projected descent with step {_STEP}"
        draw_figure(title, sums).savefig(path, dpi=150)
        print(path)


if __name__ == "__main__":
    main()
