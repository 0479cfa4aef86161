import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.small_games import make_mixed_players, make_random_game, make_simplex_players

import omo_agents as omo
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.storage import run_store

pytestmark = pytest.mark.usefixtures("without_report")

MATRIX = np.array([[1.0, 1.0], [-1.0, 1.0]])
POOL = [make_random_game(seed, make_mixed_players()) for seed in range(3)]
NONLINEAR_POOL = [
    omo.MapGame(
        lambda x, offset=offset: MATRIX @ x + x**3 - offset,
        {"a": omo.Box(-1, 1), "b": omo.Box(-1, 1)},
        jacobian=lambda x: MATRIX + np.diag(3 * x**2),
    )
    for offset in (1, -2)
]
CASES = {
    "adversary": lambda: (omo.load("mln"), None),
    "noise": lambda: (omo.load("supply-chain-example-1", noise=1.0), "mirror-prox"),
    "drift": lambda: (POOL[0].against(omo.Drifting(POOL, 20)), {"a": "ogd", "*": "undergrad"}),
    "nonlinear drift": lambda: (NONLINEAR_POOL[0].against(omo.Drifting(NONLINEAR_POOL, 20)), None),
    "function": lambda: (POOL[0].against(omo.FromFunction(lambda t, _: POOL[t % 3])), None),
    "asynchronous": lambda: (
        make_random_game(0, make_mixed_players(), has_payoffs=True),
        omo.PayoffOnly(omo.Intermittent(omo.Delayed(omo.MirrorDescent(), 3, random=True), 0.7)),
    ),
    "roads": lambda: (omo.load("grid-city"), None),
    "noisy roads": lambda: (
        omo.load("grid-city", noise=0.1).against(omo.Noise(0.1, omo.Incidents(0.05))),
        None,
    ),
    "growing lists": lambda: (omo.load("grid-city", routes="grow"), None),
}


def get_metrics(run):
    return {name: value for name, value in run.summary().items() if name != "seconds"}


def read_stored_results(directory):
    summary = json.loads((directory / "summary.json").read_text())
    tables = {name: (directory / f"{name}.csv").read_bytes() for name in summary["tables"]}
    return {**summary, "seconds": None, "tables": tables}


@pytest.mark.parametrize("case", CASES)
def test_extended_run_equals_uninterrupted_run(case, tmp_path):
    game, learner = CASES[case]()
    omo.play(game, learner, 13, seed=3, out=tmp_path)
    assert (tmp_path / "checkpoint.npz").exists()
    resumed = omo.resume(tmp_path, game, learner, rounds=32)
    uninterrupted = omo.play(game, learner, 32, seed=3)
    assert get_metrics(resumed) == get_metrics(uninterrupted)
    assert resumed.table.equals(uninterrupted.table)
    assert resumed.own_regret == uninterrupted.own_regret


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 5)])
@pytest.mark.parametrize("is_road_game", [False, True])
def test_resume_with_other_worker_count_gives_same_result(before, after, is_road_game):
    game = omo.load("grid-city") if is_road_game else make_random_game(0, make_simplex_players(5))
    learner = "adaweight" if is_road_game else omo.Delayed(omo.AdaWeight(), 2)
    first, second = omo.Coordinator(game, learner), omo.Coordinator(game, learner)
    first.attach_executor(LocalExecutor(), before)
    for _ in range(6):
        first.step()
    second.attach_executor(LocalExecutor(), after, first.get_state())
    for _ in range(6):
        second.step()
    expected = omo.play(game, learner, 12).x
    assert second.result().x == pytest.approx(expected, rel=1e-5 * is_road_game, abs=0)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_command_resumes_to_same_files(signal_number, run_cli, tmp_path):
    arguments = ["run", "mln", "--rounds", "3000", "--noise", "0.5", "--out"]
    program = (
        "import omo_agents.runtime.storage.run_store as store, omo_agents.cli as cli;"
        "store.CHECKPOINT_INTERVAL_SECONDS = (0, 0); cli.main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments, "interrupted"], stderr=subprocess.PIPE
    ) as process:
        while not (tmp_path / "interrupted/checkpoint.npz").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal_number)
        stderr = process.communicate()[1]
    assert not (tmp_path / "interrupted/summary.json").exists()
    assert signal_number == signal.SIGKILL or (
        process.returncode,
        b"omo resume interrupted" in stderr,
    ) == (130, True)
    assert (
        run_cli("resume", "interrupted").status == run_cli(*arguments, "uninterrupted").status == 0
    )
    assert read_stored_results(tmp_path / "interrupted") == read_stored_results(
        tmp_path / "uninterrupted"
    )


@pytest.mark.parametrize("write_count", range(2, 10, 2))
def test_resume_after_full_disk_gives_same_files(write_count, monkeypatch, run_cli, tmp_path):
    arguments, remaining = (
        ["run", "mln-example-1", "--rounds", 50, "--out"],
        iter(range(write_count)),
    )

    def sync_or_fail(_):
        if next(remaining, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as disk:
        disk.setattr(run_store, "CHECKPOINT_INTERVAL_SECONDS", (0, 0))
        disk.setattr(os, "fsync", sync_or_fail)
        result = run_cli(*arguments, "interrupted")
    assert result.status == 2
    assert "No space left" in result.err
    assert "omo resume interrupted" in result.err
    assert (
        run_cli("resume", "interrupted").status == run_cli(*arguments, "uninterrupted").status == 0
    )
    assert read_stored_results(tmp_path / "interrupted") == read_stored_results(
        tmp_path / "uninterrupted"
    )


def test_resume_rejects_invalid_arguments(tmp_path):
    omo.play(POOL[0], "ogd", 5, out=tmp_path)
    with pytest.raises(omo.InputError, match="the game has changed"):
        omo.resume(tmp_path, POOL[1], "ogd", rounds=9)
    with pytest.raises(omo.InputError, match="same learners"):
        omo.resume(tmp_path, POOL[0], "omomd", rounds=9)
    with pytest.raises(omo.InputError, match="already played 5 rounds"):
        omo.resume(tmp_path, POOL[0], "ogd", rounds=3)
    with pytest.raises(omo.InputError, match="begun from Python"):
        omo.resume(tmp_path)
    with pytest.raises(omo.InputError, match="apply only with game"):
        omo.resume(tmp_path, learner="ogd")


def test_unstorable_state_is_replayed(tmp_path):
    class UnstorableLearner(omo.MirrorDescent):
        def start(self, context):
            state = super().start(context)
            state.unstorable = {1, 2}
            return state

    omo.play(POOL[0], UnstorableLearner(), 5, out=tmp_path)
    resumed = omo.resume(tmp_path, POOL[0], UnstorableLearner(), rounds=9)
    assert np.array_equal(resumed.x, omo.play(POOL[0], UnstorableLearner(), 9).x)
