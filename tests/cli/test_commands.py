import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import omo_agents as omo
from omo_agents.experiments import solving
from omo_agents.experiments.builtin_scenarios import list_builtin_scenarios

NOT_MONOTONE = {"mln-paper", "paper-counterexample"}
USER_FILE = """
import omo_agents as omo

print("loading")
game = omo.AffineGame([[2, 1], [1, 2]], [-9, -9], {"[a]": omo.Orthant(1), "b": omo.Orthant(1)})

class Plain(omo.Learner):
    def start(self, context):
        return omo.State(x=context.space.centre)

    def update(self, context, state, feedback):
        state.x = context.space.project(state.x - 0.2 * feedback.gradient)
"""


def test_run_prints_each_player_and_verdict(run_cli):
    result = run_cli("run", "mln")
    assert result.status == 0
    assert "Verdict: holds" in result.out
    assert all(name in result.out for name in omo.load("mln").names)
    assert "round 1,000" in result.err


@pytest.mark.parametrize("scenario", list_builtin_scenarios())
def test_run_of_builtin_scenario_prints_one_json_object(scenario, run_cli):
    summary = json.loads(run_cli("run", scenario, "--rounds", 30, "--json").out)
    assert ("gap" in summary) != ("residual" in summary)
    assert summary["rounds"] == 30
    assert summary["seconds"] > 0
    assert summary["joint_regret"] == pytest.approx(omo.play(omo.load(scenario), rounds=30).regret)
    assert (summary["verdict"] == "not-monotone") == (scenario in NOT_MONOTONE)


def test_unreached_gap_exits_with_status_1(run_cli, monkeypatch):
    result = run_cli("run", "grid-city", "--until-gap", 1e-9, "--rounds", 5)
    assert (result.status, "not reached" in result.err) == (1, True)
    assert run_cli("run", "grid-city", "--until-gap", 1e-3).status == 0
    monkeypatch.setattr(solving, "solve", partial(solving.solve, max_iterations=1))
    result = run_cli("solve", "grid-city")
    assert (result.status, "not solved" in result.out) == (1, True)


def test_solve_and_check_print_their_findings(run_cli):
    assert json.loads(run_cli("solve", "mln-example-1", "--json").out)["residual"] <= 1e-10
    anarchy = json.loads(run_cli("solve", "pigou", "--objective", "system", "--json").out)
    assert anarchy["price_of_anarchy"] == pytest.approx(4 / 3)
    assert "NOT monotone" in run_cli("check", "paper-counterexample").out
    assert json.loads(run_cli("check", "braess", "--json").out)["proved"]


def test_list_shows_scenarios_and_learners(run_cli):
    assert all(name in run_cli("list").out for name in ("supply-chain", "braess", "adaweight"))


def test_run_loads_game_and_learner_from_python_file(run_cli):
    Path("mine.py").write_text(USER_FILE)
    result = run_cli("run", "mine.py:game", "--learner", "mine.py:Plain", "--json")
    assert json.loads(result.out)["residual"] < 1e-9
    assert "[a]" in run_cli("run", "mine.py:game").out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run mlm", "mln"),
        ("run no/such/directory", "no/such/directory"),
        ("run missing.toml", "missing.toml"),
        ("run mln --learner adawieght", "did you mean 'adaweight'"),
        ("run mln --learner expweight", "Rules that fit"),
        ("run mln --rounds 0", "rounds"),
        ("run mln --rounds 1" + "0" * 30, "rounds"),
        ("run mln --set learner.delay=1000000000", "delay"),
        ("run mln --set seed=1 --seed 2", "given both"),
        ("run mln --set " + "a." * 30 + "a=1", "more than 16 parts"),
        ("run ~nosuchuser/x", "unknown user"),
        ("run braess --routes 2 --track 1,2", "track is for"),
        ("solve mln --set rounds=5", "applies only to"),
        ("run mln --seed -1", "seed"),
        ("run mln --noise nan", "noise"),
        ("run mln --until-gap 0", "until_gap"),
        ("run mln --step fast", "step"),
        ("run mln --step 0", "step"),
        ("run mln --workers 0", "workers"),
        ("run mln --toll-factor 1", "for reading network files"),
        ("run mln --set colour=red", "colour"),
        ("run mln --set rounds.max=3 --rounds 4", "rounds"),
        ("run mln --address 127.0.0.1:{closed}", "cannot join a Ray cluster"),
        ("run mln --address nonsense", "HOST:PORT"),
        ("run braess --track 1", "track"),
        ("run braess --routes 0", "routes"),
        ("run broken.py:game", "broken.py, line 2"),
        ("run broken.py", "broken.py:game"),
        ("solve mln --method magic", "method"),
        ("solve mln --gap -1", "gap"),
        ("resume .", "not a run directory"),
        ("report .", "summary.json"),
        ("sweep missing.toml", "missing.toml"),
    ],
)
def test_bad_input_gives_one_line_and_status_two(arguments, expected_message, run_cli, closed_port):
    Path("broken.py").write_text("x = 1\ny = x / 0\n")
    result = run_cli(*arguments.format(closed=closed_port).split())
    assert (result.status, result.out) == (2, "")
    assert expected_message in result.err
    assert len(result.err.splitlines()) == 1


@pytest.mark.parametrize("name", ["Anaheim", "SiouxFalls", "Winnipeg", "Chicago-Sketch"])
def test_run_gap_matches_independent_checker(name, external_data_directory, run_cli):
    network = external_data_directory / "tntp" / name
    assert run_cli("run", network, "--until-gap", 1e-5, "--out", "out").status == 0
    checker = [
        sys.executable,
        external_data_directory / "tools/tntp_check.py",
        network,
        "out/links.csv",
    ]
    measured = json.loads(subprocess.run(checker, capture_output=True, check=True).stdout)
    assert measured["gap"] == pytest.approx(
        json.loads(Path("out/summary.json").read_text())["gap"], rel=1e-3
    )
    assert measured["gap"] <= 1e-5


def test_exception_in_user_map_names_its_line(run_cli):
    Path("own.py").write_text(
        "import omo_agents as omo\n"
        "def costs(x):\n"
        "    return x + 1 if x[0] > 0.2 else {}['key']\n"
        "game = omo.MapGame(costs, {'a': omo.Box(0, 1)})\n"
    )
    result = run_cli("run", "own.py:game")
    assert result.status == 2
    assert "own.py, line 3: KeyError" in result.err
