import numpy as np
import pytest

import omo_agents as omo
from omo_agents.regret import affine
from omo_agents.regret.small_affine import PivotingSolver


def test_singular_quadratic_has_minimizer_near_start():
    solver = PivotingSolver(omo.Box([0, 0, 0, 0], [9, 9, 9, np.inf]))
    hessian = np.zeros((4, 4))
    hessian[:2, :2] = 1
    start = np.array([1.0, 2.0, 3.0, 4.0])
    x = solver.minimize_semidefinite(hessian, np.array([-5.0, -5.0, -1.0, 0.0]), start)
    assert x == pytest.approx([2, 3, 9, 4])
    assert not solver.is_unbounded_below(hessian, np.array([-5.0, -5.0, -1.0, 0.0]))
    assert solver.is_unbounded_below(hessian, np.array([-5.0, -5.0, 0.0, -1.0]))


@pytest.mark.parametrize("name", ["mln", "supply-chain", "river-basin"])
def test_dense_comparators_match_general_solver(name, monkeypatch):
    def compute_regrets():
        run = omo.play(omo.load(name, noise=1), rounds=20)
        return [run.regret, run.worst_case_regret, *run.own_regret.values()]

    actual = compute_regrets()
    monkeypatch.setattr(affine, "get_dense_pool", lambda space, pool: None)
    assert actual == pytest.approx(compute_regrets(), rel=1e-8)


@pytest.mark.parametrize("payoff_unit", [1e-4, 1.0, 1e4])
def test_interior_start_solves_zero_sum_games_on_simplices_and_boxes(payoff_unit):
    rng = np.random.default_rng(0)
    for players in [(omo.Simplex(6), omo.Simplex(6)), (omo.Simplex(6), omo.Box([-1] * 6, 2))]:
        for payoffs in payoff_unit * rng.normal(size=(5, 6, 6)):
            matrix = np.block([[0 * payoffs, -payoffs], [payoffs.T, 0 * payoffs]])
            game = omo.AffineGame(matrix, 0, dict(zip("ab", players, strict=True)))
            x = PivotingSolver(game.space).solve_from_interior(matrix, game.offset)
            assert x == pytest.approx(game.space.project(x - game(x) / payoff_unit), abs=1e-10)
