"""PettingZoo's and Gymnasium's own checks, and their registries."""

import copy
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import cloudpickle
import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as checks
from support.environments import CASES, get_case, sample_actions

import omo_agents as omo
import omo_agents.envs

# Any other warning is a missing key or a wrong type, which the checks only warn about.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:.*v0 is out of date",
    "ignore:.*(infinity|Agents have different|Observations are different shapes)",
    "ignore:.*(all zeros|We recommend agents to be named|symmetric and normalized)",
)
every_case = pytest.mark.parametrize("name", CASES)
by_default = pytest.mark.parametrize("name", ["mln", "supply", "pairs"])


def make_env(kind, name, max_cycles=6, **extra_options):
    env_id, options = get_case(name)
    return pettingzoo.make(kind, env_id, max_cycles=max_cycles, **options, **extra_options)


@every_case
def test_api(name):
    checks.parallel_api_test(make_env("parallel", name), num_cycles=8)
    checks.api_test(make_env("aec", name), num_cycles=8)


@every_case
def test_seeds(name):
    checks.parallel_seed_test(partial(make_env, "parallel", name), num_cycles=8)
    checks.seed_test(partial(make_env, "aec", name), num_cycles=8)


@every_case
def test_state(name):
    checks.state_test(make_env("aec", name), make_env("parallel", name), num_cycles=8)


@every_case
def test_max_cycles(name):
    forms = {
        "env": partial(make_env, "aec", name),
        "parallel_env": partial(make_env, "parallel", name),
    }
    checks.max_cycles_test(SimpleNamespace(**forms))


@pytest.mark.parametrize("name", ["mln", "supply", "pairs", "drivers"])
def test_render(name):
    checks.render_test(partial(make_env, "aec", name))


@every_case
def test_gymnasium(name):
    env_id, options = get_case(name)
    env = gymnasium.make(env_id, **options).unwrapped
    check_env(env, skip_render_check=name not in ("mln", "drivers"))


@pytest.mark.parametrize("env_id", ["omo/mln-v0", "omo/supply_chain-v0", "omo/congestion-v0"])
def test_id_needs_no_arguments(env_id):
    env = pettingzoo.make("parallel", env_id)
    env.reset()
    _, rewards, terminated, truncated, _ = env.step(sample_actions(env))
    assert list(rewards) == env.possible_agents == env.agents
    assert not any([*terminated.values(), *truncated.values()])


@by_default
@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda e: cloudpickle.loads(cloudpickle.dumps(e))]
)
def test_copy_continues_identically(name, clone):
    env = make_env("parallel", name)
    env.reset(seed=1)
    env.step(sample_actions(env))
    clone_env, actions = clone(env), sample_actions(env)
    assert clone_env.step(actions)[1] == env.step(actions)[1]
    assert clone_env.rounds == env.rounds == 2
    assert np.isclose(clone_env.joint_regret(), env.joint_regret())


def test_import_registers_ids_without_import_hook():
    code = """
import sys, gymnasium, pettingzoo
import omo_agents as omo
omo.play(omo.load("mln"), rounds=1)
assert "omo_agents.envs" not in sys.modules
finders = list(sys.meta_path)
import omo_agents.envs
assert sys.meta_path == finders
gymnasium.spec("omo/mln-v0")
[pettingzoo.spec(kind, "omo/congestion-v0") for kind in ("aec", "parallel")]
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)


def test_environment_modules_export_model_builders():
    from omo_agents.envs import classics, matrix_games, mln, supply_chain

    assert mln.parallel_env(game=mln.example(1)).game.name == mln.example(1).name
    assert supply_chain.env().unwrapped.possible_agents == list(supply_chain.paper_pool()[0].firms)
    assert matrix_games.matrix_game is omo.matrix_game
    assert classics.river_basin().names == omo.load("river-basin").names


def test_classics_module_exports_every_classic_game():
    from omo_agents.envs import classics
    from omo_agents.models.classics import CLASSIC_GAMES

    assert all(getattr(classics, build.__name__) is build for build in CLASSIC_GAMES.values())
