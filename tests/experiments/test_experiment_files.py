import json
from pathlib import Path

import pytest

import omo_agents as omo

EXPERIMENT = """
scenario = "mln-example-1"
rounds = 40
seed = 2
noise = 0.1

[nature]
kind = "scheduled"
games = ["mln-example-1", "mln-example-2"]
hold = 3

[learner]
name = "optimistic"
delay = 2
awake = 0.8

[learners.{first}]
name = "ogd"
step = 0.01
"""


def measure_regret(run_cli, *arguments):
    return json.loads(run_cli("run", *arguments, "--json").out)["joint_regret"]


@pytest.fixture
def text():
    return EXPERIMENT.format(first=json.dumps(omo.load("mln-example-1").names[0]))


def test_file_gives_same_run_as_python(text, run_cli):
    Path("e.toml").write_text(text)
    games = [omo.load(f"mln-example-{number}") for number in (1, 2)]
    learners = {
        games[0].names[0]: omo.GradientDescent(0.01),
        "*": omo.Delayed(omo.Intermittent(omo.OptimisticMirrorDescent(), 0.8), 2),
    }
    nature = omo.Noise(0.1, omo.Scheduled(games, hold=3))
    assert (
        measure_regret(run_cli, "e.toml")
        == omo.play(games[0], learners, 40, 2, nature=nature).regret
    )
    assert measure_regret(run_cli, "e.toml", "--seed", 3) == (
        omo.play(games[0], learners, 40, 3, nature=nature).regret
    )


def test_file_with_bom_and_crlf_gives_same_run(text, run_cli):
    Path("e.toml").write_text(text)
    Path("w.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert measure_regret(run_cli, "w.TOML") == measure_regret(run_cli, "e.toml")


def test_paths_start_at_experiment_directory(run_cli):
    Path("study").mkdir()
    Path("study/mine.py").write_text("import omo_agents as omo\ngame = omo.load('rotation')")
    Path("study/e.toml").write_text('scenario = "mine.py:game"')
    assert measure_regret(run_cli, "study/e.toml") == measure_regret(run_cli, "rotation")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "say what to play"),
        (b"scenario = mln", "line 1"),
        pytest.param(b"rounds = " + b"[" * 5000 + b"]" * 5000, "TOML", id="deep list"),
        pytest.param(b"a." * 500 + b"a = 1", "nested more than", id="deep table"),
        (b'scenario = "mln"\nrounds = 2020-01-01', "must be text, a number or a list"),
        ('scenario = "mln"'.encode("utf-16"), "save it as UTF-8"),
        (b'scenario = "mln"\nround = 5', "rounds"),
        (b'scenario = "e.toml"', "refers back to itself"),
        (b'scenario = "mln"\n[learner]\nname = "rm+"\nstep = 1', "takes no step"),
        (b'scenario = "mln"\n[nature]\nkind = "random"\nhold = 2', "nature.hold does not apply"),
        (b'scenario = "mln"\n[nature]\nkind = "drifting"', "nature.rounds is missing"),
        (b'scenario = "mln"\n[learner]\nname = ""', "no learner"),
        (b'scenario = "mln"\n[learners]\nnobody = "ogd"', "'nobody'"),
    ],
)
def test_invalid_file_is_named_with_its_error(content, expected_message, run_cli):
    Path("e.toml").write_bytes(content)
    result = run_cli("run", "e.toml")
    assert result.status == 2
    assert "e.toml" in result.err
    assert expected_message in result.err


@pytest.mark.parametrize(
    ("setting", "learner"),
    [
        ("feedback=payoff", omo.PayoffOnly(omo.DualAveraging())),
        ("feedback=bandit", omo.Bandit(omo.DualAveraging())),
        ("noise=0.5", omo.Noisy(omo.DualAveraging(), 0.5)),
        ("geometry=euclidean", omo.DualAveraging(geometry="euclidean")),
    ],
)
def test_learner_setting_plays_as_its_python_form(setting, learner, run_cli):
    arguments = ("--set", f"learner.{setting}", "--rounds", 9, "--json")
    summary = json.loads(run_cli("run", "rock-paper-scissors", *arguments).out)
    assert summary["residual"] == omo.play(omo.load("rock-paper-scissors"), learner, 9).residual
