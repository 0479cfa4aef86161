import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.mutations import QUICK, mutate_json

import omo_agents as omo
from omo_agents.runtime.storage import run_store


class Interruption(Exception):
    pass


@pytest.mark.parametrize("name", ["mln", "drift", "cournot", "braess"])
@pytest.mark.usefixtures("without_report")
def test_interrupted_batch_resumes_from_checkpoint(name, tmp_path, monkeypatch):
    game, played_rounds = omo.load(name.replace("drift", "mln"), noise=0.1), []
    if name == "drift":
        game = game.against(omo.Noise(0.1, omo.Drifting(game.nature.get_game_pool(game), 4)))
    monkeypatch.setattr(run_store, "CHECKPOINT_INTERVAL_SECONDS", (0, 0))
    monkeypatch.setattr("omo_agents.runtime.play._PROGRESS_INTERVAL_SECONDS", 0)

    def interrupt_batch(info):
        if info.round == 4 and info.replicas[-1] == 1:
            raise Interruption

    with pytest.raises(Interruption):
        omo.play_batch(game, rounds=6, seeds=[3, 5], out=tmp_path, on_round=interrupt_batch)
    resumed = omo.resume(tmp_path, game, on_round=lambda info: played_rounds.append(info.round))
    expected = omo.play_batch(game, rounds=6, seeds=[3, 5])
    assert played_rounds == [4, 5, 6]
    assert_array_equal(resumed.x, expected.x)
    assert resumed.curves.equals(expected.curves)


@pytest.mark.usefixtures("without_report")
def test_resume_with_smaller_gap_continues_stopped_replicas(tmp_path):
    game, learner = omo.load("linear-cournot"), omo.Intermittent("optimistic", 0.7)
    omo.play_batch(game, learner, 2000, 2, until_gap=1.0, out=tmp_path)
    resumed = omo.resume(tmp_path, game, learner, until_gap=0.01)
    for seed in range(2):
        expected = omo.play(game, learner, 2000, seed, until_gap=0.01)
        assert_array_equal(resumed.x[seed], expected.x)
        assert_allclose(resumed.regret[seed], expected.regret)


@pytest.mark.usefixtures("without_report")
def test_changed_input_is_refused(tmp_path):
    games = [omo.load("mln-example-1"), omo.load("mln-example-2")]
    omo.play_batch(games, rounds=3, out=tmp_path)
    with pytest.raises(omo.InputError, match="the game has changed"):
        omo.resume(tmp_path, [games[0], omo.load("mln-example-1")])
    with pytest.raises(omo.InputError, match="a learner has changed"):
        omo.resume(tmp_path, games, ["omomd", "optimistic"])
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"seeds": [0, 1]}))
    with pytest.raises(omo.InputError, match="has changed"):
        omo.resume(tmp_path, games)


def test_command_plays_resumes_and_reports_batch(run_cli, tmp_path):
    arguments = ("run", "mln", "--noise", 1, "--seed", 2, "--seeds", 3, "--rounds", 10)
    result = run_cli(*arguments, "--out", "batch")
    assert result.status == 0
    assert "3 replicas" in result.out
    summary = json.loads(run_cli("resume", "batch", "--rounds", 40, "--json").out)
    runs = [omo.play(omo.load("mln", noise=1), rounds=40, seed=seed) for seed in (2, 3, 4)]
    assert summary["mean_joint_regret"] == pytest.approx(sum(run.regret for run in runs) / 3)
    assert sum(summary["verdicts"].values()) == 3
    page = (tmp_path / "batch/report.html").read_text()
    assert run_cli("report", "batch").status == 0
    assert (tmp_path / "batch/report.html").read_text() == page
    assert "95%" in page


@pytest.fixture
def stored_batch(tmp_path, without_report):
    game = omo.load("rotation", noise=0.1)
    omo.play_batch(game, rounds=3, seeds=2, steps=[0.1, 0.2], out=tmp_path)
    return game, (tmp_path / "run.json").read_text(), (tmp_path / "checkpoint.npz").read_bytes()


@QUICK
@given(data=st.data())
def test_mutated_manifest_gives_same_batch_or_input_error(stored_batch, tmp_path, data):
    game, manifest, checkpoint = stored_batch
    (tmp_path / "run.json").write_text(json.dumps(data.draw(mutate_json(json.loads(manifest)))))
    (tmp_path / "checkpoint.npz").write_bytes(checkpoint)
    with suppress(omo.InputError):
        expected = omo.play_batch(game, rounds=4, seeds=2, steps=[0.1, 0.2])
        assert_array_equal(omo.resume(tmp_path, game, rounds=4).x, expected.x)


@pytest.mark.usefixtures("without_report")
def test_warm_started_batch_resumes_only_with_its_start(tmp_path):
    game = omo.load("mln", noise=0.1)
    start = omo.play(game, rounds=30).x
    omo.play_batch(game, rounds=3, seeds=2, start=start, out=tmp_path)
    with pytest.raises(omo.InputError, match="the start"):
        omo.resume(tmp_path, game, rounds=6)
    resumed = omo.resume(tmp_path, game, start=start, rounds=6)
    assert_array_equal(resumed.x, omo.play_batch(game, rounds=6, seeds=2, start=start).x)
