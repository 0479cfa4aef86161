import numpy as np
import pytest

import omo_agents as omo
from omo_agents.roads.examples import grid_city
from omo_agents.roads.flow_decomposition import fit_mixture


@pytest.fixture(scope="module")
def game():
    return omo.RoadGame(grid_city(5, load=0.6))


@pytest.mark.parametrize("learner", ["adaweight", "best-response"])
def test_mixture_reproduces_played_flows(game, learner):
    flows = omo.play(game, learner, rounds=8).x
    mixture = fit_mixture(game.space, flows, game(flows))
    fitted_flows = sum(weight * game.space.mirror(scores) for weight, scores in mixture)
    assert sum(weight for weight, _ in mixture) == pytest.approx(1)
    assert np.abs(fitted_flows - flows).sum() < 1e-4 * flows.sum()


def test_flows_that_do_not_carry_the_trips_are_refused(game):
    flows = omo.play(game, rounds=8).x / 2
    with pytest.raises(omo.InputError, match="cannot recover routes"):
        fit_mixture(game.space, flows, game(flows))
