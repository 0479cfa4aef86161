"""Games and natures that several test files share."""

import numpy as np

import omo_agents as omo


def make_random_game(seed, players, skew=1.0, curvature=1.0, has_payoffs=False):
    """A monotone affine game on the given sets. Payoffs exist if own blocks are symmetric."""
    rng = np.random.default_rng(seed)
    size = sum(space.dimension for space in players.values())
    root, skew_root = rng.normal(size=(2, size, size)) / np.sqrt(size)
    if has_payoffs:
        owner = np.repeat(range(len(players)), [space.dimension for space in players.values()])
        skew_root[owner[:, None] == owner] = 0
    matrix = curvature * root @ root.T + skew * (skew_root - skew_root.T)
    return omo.AffineGame(matrix, rng.normal(size=size), players)


def make_simplex_players(count=3):
    return {f"p{i}": omo.Simplex(2 + i % 3, total=1 + i) for i in range(count)}


def make_mixed_players():
    return {"a": omo.Box([-1, 0], [1, 2]), "b": omo.Simplex(3, total=2), "c": omo.Ball(2)}


def make_linear_game(cost):
    size = len(cost)
    return omo.AffineGame(np.zeros((size, size)), cost, {"chooser": omo.Simplex(size)})


def make_adversarial_game():
    """Return two choices and an adversary that charges the more probable one."""
    cost_games = [make_linear_game([1, 0]), make_linear_game([0, 1])]
    return cost_games[0].against(
        omo.FromFunction(lambda _, x: cost_games[int(x[1] > x[0])], cost_games)
    )
