import numpy as np
import pytest

import omo_agents as omo


@pytest.mark.parametrize("scenario", ["mln", "braess"])
def test_on_round_reports_every_round(scenario):
    game, rounds = omo.load(scenario), []
    run = omo.play(game, rounds=12, every=1, on_round=rounds.append)
    assert [info.round for info in rounds] == run.kept_rounds
    assert np.array_equal([info.x for info in rounds], run.trajectory)
    assert [info.residual for info in rounds] == run.errors
    assert rounds[-1].strategies.keys() == run.strategies.keys()


def test_on_round_cannot_change_the_run():
    def overwrite_arrays(info):
        assert np.array_equal(info.gradient, game(info.x))
        for array in (info.x, info.gradient, *info.strategies.values()):
            array[:] = np.nan

    game = omo.load("cournot")
    run = omo.play(game, "optimistic", rounds=10, on_round=overwrite_arrays)
    assert np.array_equal(run.x, omo.play(game, "optimistic", rounds=10).x)


def test_on_round_continues_after_a_resume(tmp_path):
    game, rounds = omo.load("rotation"), []
    omo.play(game, rounds=3, out=tmp_path)
    omo.resume(tmp_path, game, rounds=5, on_round=rounds.append)
    assert [info.round for info in rounds] == [4, 5]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"on_round": 3}, "on_round must be a function"),
        ({"workers": 0}, "workers must be"),
        ({"queue_timeout": -1}, "queue_timeout must be"),
        ({"actor_options": 1}, "actor_options must be a dict"),
        ({"actor_options": {"num_gpu": 1}}, "num_gpu is not a known key.*num_gpus"),
        ({"actor_options": {"max_restarts": 1}}, "max_restarts is not a known key"),
        ({"actor_options": {"resources": {"licence": -1}}}, "resources.licence"),
    ],
)
def test_invalid_option_is_refused_before_ray_starts(options, expected_message):
    with pytest.raises(omo.InputError, match=expected_message):
        omo.play(omo.load("rotation"), **options)


def test_command_parses_actor_options(run_cli):
    result = run_cli("run", "rotation", "--actor-option", "resources.licence=many")
    assert result.status == 2
    assert "actor_options: resources.licence" in result.err
