"""A firm gains nothing by ignoring capacity or by choosing multipliers."""

import numpy as np
import pytest
from support.environments import get_last_point, sample_actions, start_env

import omo_agents as omo
from omo_agents.models import supply_chain


def test_reward_charges_minimal_frequencies():
    chain = supply_chain.example(1)
    env = start_env(chain)
    actions = sample_actions(env)
    _, rewards, *_ = env.step(actions)
    x = chain.from_path_flows(np.concatenate(list(actions.values())))
    assert np.allclose(get_last_point(env), x)
    firms = chain.tables(x)["firms"]
    utility = firms["profit"] - chain.parameters.emission_weight * firms["emissions"]
    assert np.allclose(list(rewards.values()), utility)


def test_equilibrium_flows_have_no_profitable_deviation():
    chain = supply_chain.example(1)
    env, flows = start_env(chain), omo.solve(chain).x[chain.flow_index]
    best = {firm: flows[chain.paths.firm == index] for index, firm in enumerate(chain.firms)}
    rewards = env.step(best)[1]
    assert env.residual() < 1e-7
    for direction in np.random.default_rng(0).normal(size=(30, len(best["firm_0"]))):
        assert (
            env.step(best | {"firm_0": best["firm_0"] + direction})[1]["firm_0"] < rewards["firm_0"]
        )


def test_observed_gradient_is_reward_derivative():
    env = start_env("supply-chain-example-1", observe="gradient")
    actions = {firm: action / 2 + 1 for firm, action in sample_actions(env).items()}
    gradient, action = env.step(actions)[0]["firm_0"], actions["firm_0"]

    def compute_reward(flows):
        return env.step(actions | {"firm_0": flows})[1]["firm_0"]

    slopes = [
        (compute_reward(action + direction) - compute_reward(action - direction)) / 2
        for direction in np.eye(len(action))
    ]
    assert np.allclose(slopes, -gradient)


@pytest.mark.parametrize(
    "nature",
    [omo.Fixed, omo.FarthestEquilibrium, lambda pool: omo.Drifting(pool, 7)],
    ids=["fixed", "adversary", "blends"],
)
def test_lagrangian_action_never_beats_flow_action(nature):
    pool = supply_chain.paper_pool()
    chain, nature = pool[0], nature() if nature is omo.Fixed else nature(pool)
    flow_env = start_env(chain, nature=nature)
    lagrangian_env = start_env(chain, nature=nature, lagrangian=True, limit=1000)
    rng, size = np.random.default_rng(0), chain.space.dimension
    for step_index in range(30):
        x = rng.uniform(0, 20, size)
        x[chain.multiplier_index] *= 50 * rng.integers(2, size=len(chain.links))
        x[chain.frequency_index] *= step_index % 2
        flows = x[chain.flow_index]
        flow_actions = {
            firm: flows[chain.paths.firm == index] for index, firm in enumerate(chain.firms)
        }
        expected = np.array(list(flow_env.step(flow_actions)[1].values()))
        gain = np.array(list(lagrangian_env.step(chain.by_player(x))[1].values())) - expected
        assert gain.max() < 1e-6
        assert step_index % 2 or gain.min() > -1e-6


def test_capacity_holds_in_each_selected_chain():
    pool = supply_chain.paper_pool()[:3]
    env = start_env(pool[0], nature=omo.Scheduled(pool))
    for chain in pool:
        env.step(sample_actions(env))
        assert np.allclose(
            get_last_point(env), chain.from_path_flows(get_last_point(env)[chain.flow_index])
        )


def test_lagrangian_list_selects_firms():
    env = start_env("supply-chain", lagrangian=["firm_1"])
    assert [env.action_space(firm).shape for firm in env.agents] == [(4,), (24,), (4,)]
    assert list(omo.learner_policies(env, {"firm_1": "omomd"})) == ["firm_1"]
    with pytest.raises(omo.InputError, match="lagrangian=True"):
        omo.learner_policies(env)
    with pytest.raises(omo.InputError, match="a list of firms"):
        start_env("supply-chain", lagrangian=["nobody"])
