"""Compares verdicts with theory on a seeded corpus of runs, for docs/benchmarks.md.

python scripts/verdict_corpus.py [--rounds 10000] [--first-seed 0] [--seeds 2]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import omo_agents as omo

VERDICTS = ("holds", "violated", "inconclusive")


def make_box_game(seed, size=4):
    """Return an affine game of modulus 1 and norm under 3, with an interior solution."""
    rng = np.random.default_rng(seed)
    root, skew = rng.normal(size=(2, size, size))
    extra = root @ root.T + skew - skew.T
    matrix = np.eye(size) + 1.5 * extra / np.linalg.norm(extra, 2)
    solution = rng.choice([-1, 1], size) * rng.uniform(0.3, 0.7, size)
    players = {f"player_{index}": omo.Box(-1, 1) for index in range(size)}
    return omo.AffineGame(matrix, -matrix @ solution, players)


def make_noisy_game(seed):
    return make_box_game(seed).against(omo.Noise(1.0))


def make_game_pool(seed):
    games = [make_box_game(3 * seed + index) for index in range(3)]
    return games[0].against(omo.RandomPool(games))


def make_nonlinear_game(seed):
    affine = make_box_game(seed)
    return omo.MapGame(lambda x: affine(x) + 0.1 * x**3, affine.players)


def make_zero_sum_game(seed):
    """Return rock-paper-scissors with unequal stakes. Its only equilibrium is interior."""
    a, b, c = np.random.default_rng(seed).permutation([1.0, 1.5, 2.0 + seed % 3 / 4])
    return omo.matrix_game([[0, -a, b], [a, 0, -c], [-b, c, 0]])


def make_expert_games(losses):
    size = len(losses[0])
    players = {"learner": omo.Simplex(size)}
    return [omo.AffineGame(np.zeros((size, size)), loss, players) for loss in losses]


def make_stochastic_experts(seed):
    games = make_expert_games([np.random.default_rng(seed).permutation([0.0, 0.5, 1.0, 1.0])])
    return games[0].against(omo.Noise(0.5))


def make_adversarial_experts(seed):
    """Return experts whose adversary puts the whole loss on the one with the most weight."""
    games = make_expert_games(np.eye(2 + seed % 3))
    return games[0].against(omo.FromFunction(lambda _, x: games[int(x.argmax())], games))


def make_road_game(seed):
    network = omo.load("braess").network
    return omo.RoadGame(network.with_demand([5.0 + seed % 3]))


@dataclass(frozen=True)
class CustomDescent(omo.Learner):
    """Projected descent that declares no bound. `step(t)` may be zero or negative."""

    step: Callable[[int], float]
    bias: float = 0.0
    stackable = True

    def start(self, context):
        return omo.State(x=context.space.centre)

    def update(self, context, state, feedback):
        gradient = feedback.gradient + self.bias
        state.x = context.space.project(state.x - self.step(feedback.round) * gradient)


@dataclass(frozen=True)
class Exploring(CustomDescent):
    """Descends correctly, but plays a random point of its set in a fixed fraction of the rounds."""

    fraction: float = 1.0

    def start(self, context):
        return omo.State(x=context.space.centre, iterate=context.space.centre, is_random=False)

    def update(self, context, state, feedback):
        space, t = context.space, feedback.round
        if not state.is_random:
            state.iterate = space.project(state.iterate - self.step(t) * feedback.gradient)
        rng = np.random.default_rng([context.seed, t, *context.names[0].encode()])
        state.is_random = rng.uniform() < self.fraction
        random_point = space.project(rng.normal(size=space.dimension))
        state.x = random_point if state.is_random else state.iterate


def compute_root_step(t):
    return t**-0.5


FIXED = [make_box_game, make_nonlinear_game]
STOCHASTIC = [make_noisy_game, make_game_pool]
SIMPLICES = [make_zero_sum_game, make_stochastic_experts, make_adversarial_experts]
ALL_GAMES = [make_box_game, *STOCHASTIC, *SIMPLICES]
BOXES = [make_box_game, *STOCHASTIC]


class Family(NamedTuple):
    """Learners and games for which theory gives one answer."""

    description: str
    expected: str
    learners: list
    builders: list


FAMILIES = [
    Family("Default steps: O(√T)", "holds", ["omomd", "ogd", "optimistic"], ALL_GAMES),
    Family("Simplex rules: O(√T)", "holds", ["hedge", "rm+"], SIMPLICES),
    Family("Road defaults: O(√T)", "holds", [None, "omomd"], [make_road_game]),
    Family(
        "Noisy, delayed or intermittent feedback: O(√T)",
        "holds",
        [omo.Noisy("omomd", 10.0), omo.Delayed("omomd", 5), omo.Intermittent("omomd", 0.3)],
        [make_box_game, make_game_pool, make_zero_sum_game, make_adversarial_experts],
    ),
    Family("Bandit feedback: O(T^⅔)", "holds", [omo.Bandit("hedge")], SIMPLICES),
    Family("Payoff-only feedback: O(T^¾)", "holds", [omo.PayoffOnly("ogd")], BOXES),
    Family(
        "A user's descent with step 1/√t and no declared bound: O(√T)",
        "holds",
        [CustomDescent(compute_root_step)],
        ALL_GAMES,
    ),
    Family(
        "Step 1/t at modulus 1: O(log T)", "holds", [omo.GradientDescent(lambda t: 1 / t)], BOXES
    ),
    Family(
        "A small constant step in a fixed game: bounded",
        "holds",
        [omo.GradientDescent(0.1), omo.Extragradient(0.2)],
        FIXED,
    ),
    Family(
        "Never learns",
        "violated",
        [CustomDescent(lambda _: 0.0)],
        [*FIXED, *STOCHASTIC, make_zero_sum_game, make_stochastic_experts],
    ),
    Family(
        "Ascends the gradient",
        "violated",
        [CustomDescent(lambda t: -compute_root_step(t))],
        [*BOXES, make_stochastic_experts, make_adversarial_experts],
    ),
    Family(
        "Plays at random, in every round or in one of five",
        "violated",
        [Exploring(compute_root_step, fraction=fraction) for fraction in (1.0, 0.2)],
        [*BOXES, make_stochastic_experts],
    ),
    Family("Follows a biased gradient", "violated", [CustomDescent(compute_root_step, 1.0)], BOXES),
    Family(
        "A summable step, 0.1/t²",
        "violated",
        [omo.GradientDescent(lambda t: 0.1 / t**2)],
        [*BOXES, make_stochastic_experts],
    ),
    Family(
        "A constant step against noise, an adversary or a rotation",
        "violated",
        [omo.GradientDescent(0.2), omo.GradientDescent(0.5), CustomDescent(lambda _: 0.5)],
        [*STOCHASTIC, make_zero_sum_game, make_adversarial_experts],
    ),
    Family("An unstable constant step", "violated", [omo.GradientDescent(3.0)], FIXED),
    Family(
        "Best response",
        "violated",
        ["best-response"],
        [*BOXES, *SIMPLICES, make_road_game],
    ),
]


def play_family(family, round_count, seeds) -> Iterator[omo.Run]:
    for learner in family.learners:
        for build_game in family.builders:
            for seed in seeds:
                yield omo.play(build_game(seed), learner, round_count, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        "| Learner | Theory | Runs | `holds` | `violated` | `inconclusive` |\n" + "|---" * 6 + "|"
    )
    totals = Counter()
    for family in FAMILIES:
        counts = Counter(str(run.verdict) for run in play_family(family, options.rounds, seeds))
        cells = [family.description, f"`{family.expected}`", counts.total()]
        cells += [counts[verdict] for verdict in VERDICTS]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        totals.update(
            runs=counts.total(), right=counts[family.expected], open=counts["inconclusive"]
        )
    wrong_count = totals["runs"] - totals["right"] - totals["open"]
    print(f"\n{totals['runs']} runs: {wrong_count} wrong, {totals['open']} inconclusive")


if __name__ == "__main__":
    main()
