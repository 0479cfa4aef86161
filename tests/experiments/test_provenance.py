"""A run that the command started is checked against its own project's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.projects import write_game_code, write_network

import omo_agents as omo

pytestmark = pytest.mark.usefixtures("without_report")


def test_manifest_records_the_experiment_with_no_absolute_path_or_pickle(run_cli, tmp_path):
    Path("e.toml").write_text('scenario = "rotation"\nseed = 4\nrounds = 5\n')
    run_cli("run", tmp_path / "e.toml", "--learner", "ogd", "--step", 0.5, "--out", "out")
    manifest = json.loads(text := Path("out/run.json").read_text())
    assert (manifest["format"], manifest["seed"]) == (2, 4)
    assert manifest["experiment"]["scenario"] == "rotation"
    assert manifest["versions"]["numpy"] == np.__version__
    assert manifest["inputs"]["./e.toml"].startswith("sha256:")
    assert manifest["learners"][0]["name"] == "ogd"
    assert manifest["learners"][0]["parameters"]["step"] == 0.5
    assert tmp_path.name not in text
    with np.load("out/checkpoint.npz", allow_pickle=False) as archive:
        assert {array.dtype for array in archive.values()} == {np.dtype("u1")}


@pytest.mark.parametrize("scenario", ["first/town", "{}/first/town", "first/e.toml"])
def test_copied_project_resumes_against_its_own_files(scenario, run_cli, tmp_path, monkeypatch):
    write_network("first/town")
    Path("first/e.toml").write_text('scenario = "town"')
    run_cli("run", scenario.format(tmp_path), "--rounds", 4, "--out", "first/out")
    shutil.copytree("first", "copies/second")
    write_network("copies/second/town", demand=9000)
    assert "second/town/od.csv has changed" in run_cli("resume", "copies/second/out").err
    write_network("copies/second/town")
    shutil.rmtree("first")
    assert run_cli("resume", "copies/second/out", "--rounds", 8).status == 0


def test_run_directory_that_moved_alone_resumes_from_the_project(run_cli):
    write_network("town")
    run_cli("run", "town", "--rounds", 4, "--out", "out")
    shutil.move("out", "archive/2026/out")
    assert run_cli("resume", "archive/2026/out", "--rounds", 8).status == 0


@pytest.mark.parametrize("name", ["game.py", "params.py", "offset.dat"])
def test_changed_dependency_of_users_code_is_refused(name, run_cli):
    write_game_code(".")
    for directory in ("first", "second"):  # The second run finds params.py already imported.
        run_cli("run", "game.py:game", "--rounds", 4, "--out", directory)
    assert run_cli("resume", "second", "--allow-code").status == 0
    Path(name).write_text(Path(name).read_text() + "\n")
    assert f"{name} has changed" in run_cli("resume", "second", "--allow-code").err


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "extra.py:game"},
        {"scenario": "nested.toml"},
        {"nature": {"kind": "random", "games": ["extra.py:game"]}},
        {"learners": {"*": {"name": "extra.py:rule"}}},
    ],
)
def test_resume_executes_code_only_when_allowed(settings, run_cli):
    run_cli("run", "rotation", "--rounds", 4, "--out", "out")
    Path("extra.py").write_text('open("marker", "w").close()')
    Path("nested.toml").write_text('scenario = "extra.py:game"')
    manifest = json.loads(Path("out/run.json").read_text())
    manifest["experiment"] |= settings
    Path("out/run.json").write_text(json.dumps(manifest))
    result = run_cli("resume", "out")
    assert (result.status, "extra.py" in result.err, "--allow-code" in result.err) == (2, 1, 1)
    with pytest.raises(omo.InputError, match="allow_code"):
        omo.resume("out")
    assert not Path("marker").exists()
    run_cli("resume", "out", "--allow-code")
    assert Path("marker").exists()


def test_game_with_infinite_bound_resumes(run_cli):
    players = '[{name = "a", set = "box", low = -inf, high = 3}]'
    table = f'[game]\nmodel = "affine"\nmatrix = [[1]]\noffset = [-1]\nplayers = {players}'
    Path("e.toml").write_text(table)
    assert run_cli("run", "e.toml", "--rounds", 4, "--out", "out").status == 0
    assert run_cli("resume", "out", "--rounds", 8).status == 0


def test_network_table_applies_to_nested_experiment(run_cli):
    write_network("town")
    Path("town/peak.csv").write_text("origin,destination,demand\na,c,9000\n")
    Path("base.toml").write_text('scenario = "town"')
    Path("peak.toml").write_text('scenario = "base.toml"\n[network]\ndemand = "peak.csv"')
    assert omo.load("peak.toml").network.demand.tolist() == [9000]
    assert omo.load("base.toml").network.demand.tolist() == [3000]


def test_demand_file_beside_the_experiment_moves_with_the_project(run_cli):
    write_network("first/study/town")
    Path("first/study/peak.csv").write_text("origin,destination,demand\na,c,9000\n")
    Path("first/study/e.toml").write_text('scenario = "town"\n[network]\ndemand = "peak.csv"')
    run_cli("run", "first/study/e.toml", "--rounds", 4, "--out", "first/out")
    shutil.move("first", "second")
    assert omo.resume("second/out", rounds=8).game.network.demand.tolist() == [9000]
