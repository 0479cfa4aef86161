import numpy as np
import pytest
from support.small_games import make_simplex_players

import omo_agents as omo
from omo_agents.learners.base import map_states
from omo_agents.learners.registry import LEARNER_ALIASES
from omo_agents.learners.state import FieldKind
from omo_agents.sets.base import Scales

SCALES = Scales(1.0, 1.0, 1.0)
LEARNERS = [
    *(rule() for rule in LEARNER_ALIASES),
    omo.Noisy(omo.Intermittent(omo.Delayed("optimistic", 2), 0.5), 1.0),
    omo.Bandit("hedge"),
    omo.PayoffOnly("ogd"),
]


def assert_fields_are_declared(rule, state, space):
    for name, value in vars(state).items():
        if isinstance(value, omo.State):
            assert_fields_are_declared(
                getattr(rule, "learner" if name == "inner" else name, rule), value, space
            )
        else:
            is_by_coordinate = rule.state_fields[name].is_by_coordinate
            assert value.shape[-1] == (space.dimension if is_by_coordinate else space.player_count)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_builtin_state_fields_are_declared(learner):
    game = omo.AffineGame(np.eye(9), 1, make_simplex_players())
    space = learner.prepare_set(game.space)
    state = learner.start(omo.Seat(game.names, space, SCALES, 10, 0))
    assert_fields_are_declared(learner, state, space)


@pytest.mark.parametrize("learner", [omo.AdaWeight(), omo.DualAveraging()], ids=repr)
def test_road_state_fields_are_declared(learner):
    game = omo.load("braess")
    rule = learner.specialize_for_set(game.space)
    state = rule.start(omo.Seat(game.names, game.space, SCALES, 10, 0))
    assert_fields_are_declared(rule, state, game.space)


def test_map_states_infers_undeclared_fields():
    space = omo.AffineGame(np.eye(9), 1, make_simplex_players()).space
    state = omo.State(x=np.zeros(9), velocity=np.zeros((2, 9)), count=np.zeros(3), label="text")
    kinds = map_states(lambda kind, _: kind, omo.BestResponse(), [state], [space])
    assert vars(kinds) == {
        "x": FieldKind.POINT,
        "velocity": FieldKind.COORDINATE,
        "count": FieldKind.PLAYER,
        "label": None,
    }
