"""Pairs that split their trips, and drivers who each pick a route."""

import numpy as np
import pytest
from support.environments import get_last_point, run_policies, sample_actions, start_env

import omo_agents as omo


def test_even_split_is_braess_equilibrium():
    env = start_env("braess")
    for weights in (np.ones(3), np.zeros(3), np.full(3, 0.1, np.float32)):
        assert env.step({"start>end": weights})[1] == {"start>end": pytest.approx(-6 * 92)}
        assert np.allclose(get_last_point(env), [4, 2, 2, 4, 2])
    assert abs(env.joint_regret()) < 1e-4


def test_driver_reward_is_minus_route_cost():
    env = start_env("braess", drivers=True)
    assert env.agents == [f"start>end#{i}" for i in range(6)]

    def compute_costs(*routes):
        return [
            -reward for reward in env.step(dict(zip(env.agents, routes, strict=True)))[1].values()
        ]

    # Route 0 takes the extra road.
    assert compute_costs(0, 0, 1, 1, 2, 2) == pytest.approx([92] * 6)
    assert compute_costs(1, 1, 1, 2, 2, 2) == pytest.approx([83] * 6)
    assert compute_costs(0, 1, 1, 2, 2, 2)[0] == pytest.approx(81)


@pytest.mark.parametrize("route", [3, -1, 1.0, np.nan, None, [0, 1], np.array([0.5])])
def test_driver_action_must_be_listed_route(route):
    env = start_env("braess", drivers=True)
    with pytest.raises(omo.InputError, match="'start>end#2' must be an integer from 0 to 2"):
        env.step(sample_actions(env) | {"start>end#2": route})


def test_driver_flows_sum_to_demand():
    pairs = start_env("small-town")
    drivers = start_env("small-town", drivers=True, trips_per_driver=2.5)
    pairs.step({pair: np.eye(pairs.action_space(pair).shape[0])[0] for pair in pairs.agents})
    drivers.step(dict.fromkeys(drivers.agents, 0))
    assert np.allclose(get_last_point(drivers), get_last_point(pairs))
    assert drivers.joint_regret() == pytest.approx(pairs.joint_regret())
    with pytest.raises(omo.InputError, match="raise trips_per_driver"):
        start_env("braess", drivers=True, trips_per_driver=1e-9)


def test_short_route_lists_contain_equilibrium():
    env = omo.GameEnv("small-town", routes=1, max_cycles=300)
    run_policies(env, "optimistic")
    assert env.residual() < 1e-3
    assert start_env("braess", routes=1).action_space("start>end").shape == (3,)
    with pytest.raises(omo.InputError, match="cannot grow"):
        start_env("braess", routes="grow")


def test_drivers_sampling_from_learner_beat_random_play():
    env = start_env("small-town", drivers=True, max_cycles=40)
    while env.agents:
        env.step(sample_actions(env))
    random_regret = env.joint_regret()
    flows = run_policies(env, "expweight", draw=True)
    assert env.joint_regret() < random_regret / 2
    assert np.allclose(flows, flows.round())
    with pytest.raises(omo.PlayError, match="draw=True"):
        run_policies(env, "expweight")


def test_sioux_falls_matches_coordinator_trajectory(external_data_directory):
    env = omo.GameEnv(external_data_directory / "tntp" / "SiouxFalls", max_cycles=5)
    flows = run_policies(env, "expweight")
    assert env.max_num_agents == 528
    assert np.allclose(flows, omo.play(env.game, "expweight", 5, every=1).trajectory, rtol=1e-10)
