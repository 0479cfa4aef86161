import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats
from support.projects import write_game_code, write_network

import omo_agents as omo

pytestmark = pytest.mark.usefixtures("without_report")

GRID = """
scenario = "mln-example-1"
rounds = 40
noise = 1.0

[sweep]
learner = ["ogd", "optimistic", "expweight"]
seeds = {seeds}
"""
BLOCKING_GAME = """
import sys, time
import omo_agents as omo

def block():
    open(r"{marker}", "w").close()
    time.sleep(100)

def evaluate(x):
    return block() if "ray" in sys.modules else x

"""


@pytest.fixture(scope="module")
def session():
    with omo.ray_session():
        yield


def test_sweep_records_failed_cells_and_skips_finished_ones(session, run_cli):
    Path("grid.toml").write_text(GRID.format(seeds=2))
    first = run_cli("sweep", "grid.toml")
    assert first.status == 1
    assert "6 cells, 0 already done, 2 failed" in first.out
    assert "expweight cannot play" in first.err
    Path("grid.toml").write_text(GRID.format(seeds=3))
    assert "9 cells, 4 already done, 3 failed" in run_cli("sweep", "grid.toml", "--no-ray").out

    table = pd.read_csv("grid-results/sweep.csv").set_index(["learner", "metric"])
    game = omo.load("mln-example-1", noise=1.0)
    regrets = [omo.play(game, "ogd", 40, seed).regret for seed in range(3)]
    interval = stats.t.interval(0.95, 2, np.mean(regrets), stats.sem(regrets))
    row = table.loc["ogd", "joint_regret"]
    assert list(row[["runs", "mean", "low", "high"]]) == pytest.approx(
        [3, np.mean(regrets), *interval]
    )


def test_cell_that_kills_its_process_fails_alone(session, tmp_path):
    (tmp_path / "fatal.py").write_text("import os\nos._exit(1)")
    file = tmp_path / "grid.toml"
    file.write_text('rounds = 9\n[sweep]\nscenario = ["fatal.py:game", "rotation"]')
    assert list(omo.sweep(file).tables["cells"]["status"]) == ["failed", "done"]


def test_workers_need_no_input_file_and_receive_each_input_once(session, tmp_path, monkeypatch):
    from omo_agents.runtime.ray import tasks

    def delete_files_and_put(value, put_object=tasks.put_object):
        shutil.rmtree(tmp_path / "project", ignore_errors=True)
        sent_values.append(value)
        return put_object(value)

    write_network(tmp_path / "project/town")
    write_game_code(tmp_path / "project")
    scenarios = [f"{tmp_path}/project/{name}" for name in ("town", "game.py:game")]
    grid = {"rounds": 5, "sweep": {"scenario": scenarios, "noise": [0.1, 0.2], "seeds": 2}}
    expected, sent_values = omo.sweep(grid, ray=False).tables["cells"], []
    monkeypatch.setattr(tasks, "put_object", delete_files_and_put)
    cells = omo.sweep(grid, workers=1).tables["cells"]
    assert len(sent_values) == 2
    assert set(cells["status"]) == {"done"}
    pd.testing.assert_frame_equal(cells.drop(columns="seconds"), expected.drop(columns="seconds"))


@pytest.mark.parametrize("code", ["block()", "game = omo.MapGame(evaluate, {'a': omo.Box(0, 1)})"])
def test_interrupted_sweep_exits_130_and_leaves_no_process(code, tmp_path):
    """The first case blocks while the game is loaded, and the second in a worker."""
    (tmp_path / "game.py").write_text(BLOCKING_GAME.format(marker=tmp_path / "marker") + code)
    (tmp_path / "grid.toml").write_text('scenario = "game.py:game"\n[sweep]\nseeds = 1')
    command = [sys.executable, "-m", "omo_agents", "sweep", tmp_path / "grid.toml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        while not (tmp_path / "marker").exists():
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate(timeout=60)[1]
    assert (process.returncode, b"Traceback" in stderr) == (130, False)
    assert children
    assert [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE] == []


def test_dict_sweep_reports_the_metrics_of_each_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    axes = {"learner": {"step": np.array([0.01, 0.05])}, "seeds": range(2)}
    grid = {"scenario": "rock-paper-scissors", "rounds": 30, "noise": 0.5, "sweep": axes}
    result = omo.sweep(grid, ray=False)
    assert (result.folder, list(tmp_path.iterdir())) == (None, [])
    game = omo.load("rock-paper-scissors", noise=0.5)
    runs = [omo.play(game, omo.DualAveraging(0.05), 30, seed) for seed in range(2)]
    expected = {
        "error": runs[1].residual,
        "average_error": runs[1].average_residual,
        "joint_regret": runs[1].regret,
        "worst_case_regret": runs[1].worst_case_regret,
        "dynamic_regret": runs[1].table["dynamic_regret"].iloc[-1],
        "own_regret": max(runs[1].own_regret.values()),
    }
    assert result.tables["cells"].iloc[-1][list(expected)].to_dict() == pytest.approx(expected)
    curves = result.tables["curves"].set_index(["learner.step", "metric"]).sort_index()
    mean = np.mean([run.table["worst_case_regret"] for run in runs], axis=0)
    assert list(curves.loc[0.05, "worst_case_regret"]["mean"]) == pytest.approx(mean)


def test_cells_are_batched_and_a_diverging_one_fails_alone(monkeypatch):
    def record_batch(*arguments, **options):
        batch = omo.play_batch(*arguments, **options)
        batch_sizes.append(len(batch))
        return batch

    batch_sizes = []
    monkeypatch.setattr("omo_agents.experiments.sweep_execution.play_batch", record_batch)
    grid = {"scenario": "mln-example-1", "rounds": 20, "noise": 1.0, "learner": "ogd"}
    batched = omo.sweep(grid | {"sweep": {"learner.step": [0.01, 0.02], "seeds": 3}}, ray=False)
    assert batch_sizes == [6]
    single = omo.sweep(grid | {"sweep": {"learner.step": [0.01, 1e200], "seeds": 3}}, ray=False)
    assert list(single.tables["cells"]["status"]) == ["done"] * 3 + ["failed"] * 3
    curves = [r.tables["curves"].query("`learner.step` == 0.01") for r in (batched, single)]
    pd.testing.assert_frame_equal(*curves, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "content"), [("params.py", "SCALE = 2\n"), ("offset.dat", "-18 -24\n")]
)
def test_cell_runs_again_when_a_dependency_changes(name, content, tmp_path):
    write_game_code(tmp_path)
    file = tmp_path / "grid.toml"
    file.write_text('scenario = "game.py:game"\nrounds = 9\n[sweep]\nlearner.step = [0.1, 0.2]')
    regrets = omo.sweep(file, ray=False).tables["cells"]["joint_regret"]
    assert omo.sweep(file, ray=False).summary["skipped"] == 2
    (tmp_path / name).write_text(content)
    cells = omo.sweep(file, ray=False).tables["cells"]
    assert list(cells["joint_regret"]) == pytest.approx(list(4 * regrets))


def test_copied_sweep_is_checked_against_its_own_files(tmp_path):
    write_network(tmp_path / "first/town")
    (tmp_path / "first/grid.toml").write_text('scenario = "town"\nrounds = 5\n[sweep]\nseeds = 1')
    omo.sweep(tmp_path / "first/grid.toml", ray=False)
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert omo.sweep(copy / "grid.toml", ray=False).summary["skipped"] == 1
    write_network(copy / "town", demand=9000)
    assert omo.sweep(copy / "grid.toml", ray=False).summary["skipped"] == 0


def test_cell_of_another_release_is_run_again(without_report, tmp_path):
    grid = {"scenario": "rotation", "rounds": 5, "sweep": {"seeds": 1}}
    omo.sweep(grid, tmp_path, ray=False)
    (path,) = (tmp_path / "cells").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": "0", "verdict": "holds"}))
    assert list(omo.sweep(grid, tmp_path, ray=False).tables["cells"]["verdict"]) == ["inconclusive"]


def test_damaged_cell_file_is_named(run_cli):
    Path("grid.toml").write_text('scenario = "rotation"\nrounds = 5\n[sweep]\nseeds = 1')
    run_cli("sweep", "grid.toml", "--no-ray")
    (path,) = Path("grid-results/cells").iterdir()
    path.write_text(json.dumps({"status": "done"}))
    result = run_cli("sweep", "grid.toml", "--no-ray")
    assert (result.status, f"{path} is damaged" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("grid", "expected_message"),
    [
        ("", r"needs a \[sweep\] table"),
        ('[sweep]\nlearner = "ogd"', "sweep.learner should be a list"),
        ("[sweep]\nnoise = [1, 1.0]", "lists a value twice"),
        ("[sweep]\nnoize = [1]", "noise"),
        ("[sweep]\nseeds = 100000000000000000000", "the limit is 100,000"),
        ("[sweep]\nseeds = 100000\nnoise = [1, 2]", "the limit is 100,000"),
        ("[sweep]\nseeds = 2\nseed = [5]", "would override"),
    ],
)
def test_invalid_grid_is_refused_before_anything_runs(grid, expected_message, tmp_path):
    file = tmp_path / "grid.toml"
    file.write_text(f'scenario = "mln"\n{grid}')
    with pytest.raises(omo.InputError, match=expected_message):
        omo.sweep(file)
    assert list(tmp_path.iterdir()) == [file]
