import threading
from dataclasses import dataclass

import numpy as np
import pytest
from support.small_games import make_mixed_players, make_random_game

import omo_agents as omo
from omo_agents.runtime.executor import LocalExecutor


class Model:
    """Stands for a neural network, which a checkpoint cannot store as it is."""

    def __init__(self, weights):
        self.weights = weights


@dataclass(frozen=True)
class ModelLearner(omo.Learner):
    def start(self, context):
        return omo.State(x=context.space.centre, model=Model(context.space.centre))

    def update(self, context, state, feedback):
        state.model.weights = state.model.weights - 0.05 * feedback.gradient
        state.x = context.space.project(state.model.weights)


@dataclass(frozen=True)
class StorableModelLearner(ModelLearner):
    def serialize_state(self, context, state):
        return omo.State(x=state.x, weight_bytes=state.model.weights.tobytes())

    def deserialize_state(self, context, state):
        return omo.State(x=state.x, model=Model(np.frombuffer(state.weight_bytes)))


@pytest.fixture(scope="module")
def game():
    return make_random_game(0, make_mixed_players())


def test_states_hold_what_each_learner_learned(game):
    run = omo.play(game, ModelLearner(), rounds=20, every=1)
    expected = game.space.centre - 0.05 * sum(game(x) for x in run.trajectory)
    assert list(run.learner_states) == list(game.names)
    for name, weights in game.by_player(expected).items():
        assert run.learner_states[name].model.weights == pytest.approx(weights)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_stacked_states_are_split_by_player_and_frozen(game, worker_count):
    coordinator = omo.Coordinator(game, omo.Noisy("omomd", 0.1))
    coordinator.attach_executor(LocalExecutor(), worker_count)
    coordinator.step()
    states = coordinator.result().learner_states
    coordinator.step()
    for name, next_play in coordinator.result().strategies.items():
        assert np.array_equal(states[name].inner.x, next_play)
    assert "nobody" not in states


def test_state_that_cannot_be_copied_fails_only_on_access(game):
    class LockingLearner(ModelLearner):
        def update(self, context, state, feedback):
            state.lock = threading.Lock()

    run = omo.play(game, LockingLearner(), rounds=2)
    assert run.rounds == 2
    with pytest.raises(omo.PlayError, match="while its state was copied"):
        run.learner_states["a"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_serialized_state_resumes_without_replay(game, is_wrapped, tmp_path):
    learner = omo.Delayed(StorableModelLearner(), 2) if is_wrapped else StorableModelLearner()
    omo.play(game, learner, rounds=10, out=tmp_path)
    rounds = []
    run = omo.resume(tmp_path, game, learner, rounds=12, on_round=rounds.append)
    assert [info.round for info in rounds] == [11, 12]
    states = run.learner_states["b"], omo.play(game, learner, rounds=12).learner_states["b"]
    resumed, expected = ((state.inner if is_wrapped else state).model for state in states)
    assert np.array_equal(resumed.weights, expected.weights)


def test_serialized_state_of_a_batch_resumes(game, tmp_path):
    learner = StorableModelLearner()
    omo.play_batch(game, learner, rounds=10, seeds=[0, 1], out=tmp_path)
    run = omo.resume(tmp_path, game, learner, rounds=12).get_run(1)
    expected = omo.play(game, learner, rounds=12, seed=1)
    weights = [each.learner_states["b"].model.weights for each in (run, expected)]
    assert weights[0] == pytest.approx(weights[1])
