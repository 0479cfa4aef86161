"""No command destroys a user's file or an earlier result."""

import json
import shutil
from pathlib import Path

import pytest
from support.projects import read_files, write_network

import omo_agents as omo

pytestmark = pytest.mark.usefixtures("without_report")

FAILING_LEARNER = """
import omo_agents as omo

class Failing(omo.GradientDescent):
    def update(self, context, state, feedback):
        if feedback.round == 3:
            raise RuntimeError("failed")
"""


def test_result_is_replaced_only_with_overwrite(run_cli):
    run_cli("run", "rotation", "--rounds", 5, "--out", "out")
    Path("out/notes.csv").write_text("kept")
    before = read_files("out")
    for arguments in (["run", "mln"], ["solve", "mln"], ["run", "nothing", "--overwrite"]):
        assert run_cli(*arguments, "--out", "out").status == 2
        assert read_files("out") == before
    assert run_cli("solve", "braess", "--out", "out", "--overwrite").status == 0
    owned = json.loads(Path("out/run.json").read_text())["files"]
    assert set(read_files("out")) == {*owned, "notes.csv", "run.json"}
    assert "checkpoint.npz" not in owned


@pytest.mark.parametrize("name", ["links.csv", "city_net.tntp", "summary.json", "checkpoint.npz"])
def test_directory_with_users_file_is_refused(name, run_cli):
    Path(name).write_text("mine")
    assert f"holds {name}" in run_cli("solve", "braess", "--out", ".", "--overwrite").err
    assert read_files(".") == {name: b"mine"}


def test_overwrite_keeps_users_file_with_the_name_of_a_new_table(run_cli):
    run_cli("run", "rotation", "--rounds", 5, "--out", "out")
    Path("out/od.csv").write_text("mine")
    before = read_files("out")
    result = run_cli("run", "braess", "--rounds", 5, "--out", "out", "--overwrite")
    assert (result.status, "od.csv is not part" in result.err) == (2, True)
    assert read_files("out") == before
    Path("out/od.csv").unlink()
    assert json.loads(run_cli("resume", "out", "--json").out)["scenario"] == "braess"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt"])
@pytest.mark.parametrize("earlier_scenario", [None, "rotation"])
def test_network_directory_is_never_an_output(suffix, earlier_scenario, run_cli):
    if earlier_scenario:
        run_cli("run", earlier_scenario, "--rounds", 5, "--out", "town")
    write_network("town", suffix)
    Path("grid.toml").write_text('scenario = "town"\n[sweep]\nseeds = 1')
    before = read_files("town")
    for arguments in ("run town --overwrite", "solve town --overwrite", "sweep grid.toml"):
        assert run_cli(*arguments.split(), "--out", "town").status == 2
    with pytest.raises(omo.InputError, match="another directory"):
        omo.play(omo.load("town"), rounds=5, out="town", overwrite=True)
    assert read_files("town") == before


def test_owned_table_that_became_an_input_is_not_replaced(run_cli):
    run_cli("solve", "braess", "--out", "town")
    write_network("town")
    Path("town/nodes.csv").unlink()
    before = read_files("town")
    assert "is an input" in run_cli("solve", "town", "--out", "town", "--overwrite").err
    assert read_files("town") == before


def test_failed_overwrite_keeps_the_earlier_run(run_cli):
    run_cli("run", "rotation", "--rounds", 5, "--out", "out")
    before = read_files("out")
    Path("rule.py").write_text(FAILING_LEARNER)
    result = run_cli("run", "mln", "--learner", "rule.py:Failing", "--out", "out", "--overwrite")
    assert result.status == 2
    assert read_files("out") == before
    assert json.loads(run_cli("resume", "out", "--json").out)["scenario"] == "rotation"


def test_interrupted_overwrite_keeps_the_earlier_run_until_it_is_resumed(tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    game = omo.load("rotation")
    omo.play(game, "ogd", 5, out=tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        omo.play(game, "optimistic", 9, out=tmp_path, overwrite=True, progress=raise_interrupt)
    assert read_files(tmp_path) == before
    assert omo.resume(tmp_path, game, "optimistic").rounds == 9
    assert omo.resume(tmp_path, game, "optimistic", rounds=12).rounds == 12


@pytest.mark.parametrize("rename_count", range(2, 16))
def test_crash_during_overwrite_leaves_one_whole_run(rename_count, tmp_path, monkeypatch):
    game, replace, remaining = omo.load("rotation"), Path.replace, iter(range(rename_count))

    def replace_or_crash(path, target):
        if next(remaining, None) is None:
            raise SystemExit
        return replace(path, target)

    omo.play(game, rounds=5, seed=1, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", replace_or_crash)
        omo.play(game, rounds=7, seed=2, out=tmp_path, overwrite=True)
        raise SystemExit
    run = omo.resume(tmp_path, game)
    assert (run.seed, run.rounds) == (2, 7)
    assert json.loads((tmp_path / "summary.json").read_text())["seed"] == 2
    assert [path.name for path in tmp_path.glob(".*")] == [".lock"]


def test_checkpoint_of_another_run_is_refused(tmp_path):
    game = omo.load("rotation")
    for name in "ab":
        omo.play(game, rounds=5, out=tmp_path / name)
    shutil.copy(tmp_path / "a/checkpoint.npz", tmp_path / "b")
    with pytest.raises(omo.InputError, match="belongs to another run"):
        omo.resume(tmp_path / "b", game)


def test_manifest_cannot_own_a_file_outside_its_directory(run_cli):
    run_cli("run", "rotation", "--rounds", 5, "--out", "out")
    Path("thesis.txt").write_text("mine")
    manifest = json.loads(Path("out/run.json").read_text())
    Path("out/run.json").write_text(json.dumps(manifest | {"files": ["../thesis.txt"]}))
    assert run_cli("run", "rotation", "--out", "out", "--overwrite").status == 2
    assert Path("thesis.txt").exists()


def test_two_runs_cannot_share_a_directory(tmp_path):
    game = omo.load("rotation")
    with pytest.raises(omo.InputError, match="locked by another run"):
        omo.play(game, out=tmp_path, progress=lambda *_: omo.resume(tmp_path, game))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("checkpoint.npz", "PK\x03\x04", "checkpoint.npz is damaged"),
        ("run.json", "{", "run.json is damaged"),
        ("run.json", "[" * 100_000, "run.json is damaged"),
        ("run.json", '{"format": 1}', "run.json is damaged"),
        ("run.json", '{"format": 1, "kind": "run"}', "run.json is damaged"),
        ("run.json", '{"format": 99}', "upgrade omo-agents"),
    ],
    ids=lambda value: value[:20],
)
def test_damaged_file_is_named(name, content, expected_message, run_cli):
    run_cli("run", "rotation", "--rounds", 5, "--out", "out")
    Path("out", name).write_text(content)
    result = run_cli("resume", "out")
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert expected_message in result.err
