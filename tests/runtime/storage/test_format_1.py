"""Directories that release 0.1.0 wrote still open. Never write these fixtures again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.format_1_cases import (
    CASES,
    EXTENDED_ROUND_COUNT,
    STORED_ROUND_COUNT,
    build_tied_route_game,
)
from support.projects import write_network

import omo_agents as omo

FIXTURES = Path(__file__).parents[2] / "stored" / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))

#: Cases whose update rule has changed since release 0.1.0, so that later rounds differ.
CHANGED_RULES = {
    "rule-mirror-descent",
    "rule-lazy-mirror-descent",
    "rule-lazy-gradient-descent",
    "rule-entropic-descent",
    "rule-expweight",
    "rule-adaptive-expweight",
    "rule-anchored",
    "wrapper-nested",
    "roads-noise",
    "roads-incidents",
    "roads-custom-costs",
}


@pytest.fixture
def played_rounds(monkeypatch):
    """The number of each round that any coordinator plays."""
    round_numbers, step = [], omo.Coordinator.step

    def record_step(coordinator):
        step(coordinator)
        round_numbers.append(coordinator.round)

    monkeypatch.setattr(omo.Coordinator, "step", record_step)
    return round_numbers


def assert_run_matches(run, expected):
    actual = {
        "x": run.x,
        "average": run.average,
        "own_regret": list(run.own_regret.values())[:4],
        "residual": run.residual,
        "kept_rounds": run.kept_rounds,
    }
    for name, value in expected.items():
        # Regret depends on reference equilibria, which are solved to a tolerance.
        tolerance = 1e-4 if "regret" in name else 1e-7
        values = actual[name] if name in actual else run.table[name]
        scale = np.nanmax(np.abs(value), initial=1e-3)
        np.testing.assert_allclose(values, value, rtol=0, atol=tolerance * scale, err_msg=name)


def check_resume(name, resume_run, played_rounds):
    assert_run_matches(resume_run(), EXPECTED[name]["stored"])
    assert played_rounds == []
    # This also reads the format 2 checkpoint that the first resume wrote.
    extended = resume_run(rounds=EXTENDED_ROUND_COUNT)
    assert played_rounds == list(range(STORED_ROUND_COUNT + 1, EXTENDED_ROUND_COUNT + 1))
    if name in CHANGED_RULES:
        assert np.isfinite([*extended.x, extended.regret, extended.residual]).all()
    else:
        assert_run_matches(extended, EXPECTED[name]["extended"])


@pytest.mark.parametrize("name", CASES)
def test_resume_continues_from_checkpoint(name, tmp_path, played_rounds, without_report):
    directory = shutil.copytree(FIXTURES / "python" / name, tmp_path / name)
    game, learner, _ = CASES[name]()
    check_resume(name, lambda **kw: omo.resume(directory, game, learner, **kw), played_rounds)


def test_check_resume_fails_without_checkpoint(tmp_path, played_rounds, without_report):
    shutil.copy(FIXTURES / "python/step-number/run.json", tmp_path)
    game, learner, _ = CASES["step-number"]()
    with pytest.raises(AssertionError):
        check_resume("step-number", lambda: omo.resume(tmp_path, game, learner), played_rounds)


@pytest.fixture
def project(tmp_path):
    """A copy of the project that the command wrote, which is no longer at its recorded path."""
    return shutil.copytree(FIXTURES / "project", tmp_path / "project")


@pytest.mark.parametrize("name", ["town-run", "study-run"])
def test_run_of_moved_project_resumes(name, project, played_rounds, without_report):
    check_resume(
        name, lambda **kw: omo.resume(project / name, allow_code=True, **kw), played_rounds
    )


@pytest.mark.parametrize("name", ["market-run", "braess-run"])
def test_run_of_builtin_scenario_converges_further(name, project, played_rounds, without_report):
    stored = json.loads((project / name / "summary.json").read_text("utf-8"))
    assert omo.resume(project / name).regret == pytest.approx(stored["joint_regret"], rel=1e-5)
    assert played_rounds == []
    error = stored.get("gap") or stored["residual"]
    assert omo.resume(project / name, rounds=400).residual < error / 2


@pytest.mark.parametrize("name", ["market-run", "town-solve", "duopoly-solve", "grid-results"])
def test_report_is_rebuilt(name, project, run_cli):
    scenario = json.loads((project / name / "summary.json").read_text("utf-8"))["scenario"]
    assert run_cli("report", project / name).status == 0
    assert scenario in (project / name / "report.html").read_text("utf-8")


def test_sweep_replaces_cells_of_earlier_release(project, without_report):
    stored = pd.read_csv(project / "grid-results/cells.csv")
    result = omo.sweep(project / "grid.toml", ray=False)
    cells = result.tables["cells"]
    assert (result.summary["skipped"], len(cells)) == (0, len(stored))
    assert cells["worst_case_regret"].notna().all()
    assert len(list(project.glob("grid-results/cells/*"))) == len(stored)
    assert omo.sweep(project / "grid.toml", ray=False).summary["skipped"] == len(stored)


def test_changed_input_and_unapproved_code_are_refused(project, run_cli):
    write_network(project / "town", demand=9000)
    assert "od.csv has changed" in run_cli("resume", project / "town-run").err
    assert "--allow-code" in run_cli("resume", project / "study-run").err


def test_overwrite_replaces_only_the_listed_tables(project, run_cli, without_report):
    (project / "town-solve/notes.csv").write_text("kept")
    assert run_cli("solve", "rotation", "--out", project / "town-solve", "--overwrite").status == 0
    assert {path.stem for path in project.glob("town-solve/*.csv")} == {"notes", "strategies"}


@pytest.mark.parametrize(
    ("name", "other_name", "expected_message"),
    [
        ("step-adaptive", "rule-omomd", "a learner has changed"),
        ("drift-affine", "rule-omomd", "game or its nature has changed"),
    ],
)
def test_other_arguments_are_refused(name, other_name, expected_message, tmp_path):
    directory = shutil.copytree(FIXTURES / "python" / name, tmp_path / name)
    with pytest.raises(omo.InputError, match=expected_message):
        omo.resume(directory, *CASES[other_name]()[:2])


def test_growing_routes_on_another_network_are_refused(tmp_path):
    directory = shutil.copytree(FIXTURES / "python/routes-tied", tmp_path / "run")
    with pytest.raises(omo.InputError, match="other link costs"):
        omo.resume(directory, build_tied_route_game(capacity=51), "omomd")


def test_checkpoint_of_another_run_is_refused(tmp_path):
    shutil.copy(FIXTURES / "python/nature-random/run.json", tmp_path)
    shutil.copy(FIXTURES / "python/nature-scheduled/checkpoint.npz", tmp_path)
    with pytest.raises(omo.InputError, match="nature chose another game"):
        omo.resume(tmp_path, *CASES["nature-random"]()[:2])
