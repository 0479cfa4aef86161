"""A damaged file gives a result or an error of this library, and never another exception."""

import json
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.format_1_cases import CASES
from support.mutations import QUICK, mutate_bytes, mutate_json, mutate_text
from support.projects import write_network

import omo_agents as omo
from omo_agents.experiments.launch import build_coordinator
from omo_agents.experiments.scenario import ExperimentLoader

pytestmark = pytest.mark.usefixtures("without_report")

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"
EXPERIMENTS = [
    'scenario = "town"\nroutes = 2\nnoise = 0.1\ntoll_factor = 0.0\nseed = 3\n'
    '[nature]\nkind = "incidents"\nrate = 0.01\nduration = 3\n[network]\nclosed = ["a"]\n',
    'rounds = 9\n[nature]\nkind = "random"\ngames = ["rotation", "rotation"]\nweights = [1, 2]\n'
    '[learner]\nname = "ogd"\nstep = 0.1\ndelay = 2\nawake = 0.5\n',
    '[game]\nmodel = "affine"\nmatrix = [[2, 1], [1, 2]]\noffset = [-1, -2]\n'
    'players = [{name = "a", set = "orthant"}, {name = "b", set = "box", low = 0, high = 3}]\n',
]
NETWORKS = {
    "csv": {
        "links.csv": "from,to,free_flow_time,capacity,b,power,toll\n"
        "1,2,4,1800,0.15,4,0\n2,3,5,1800,0.15,4,1\n1,3,15,900,0.15,4,0\n",
        "od.csv": "origin,destination,demand\n1,3,3000\n2,3,10\n",
        "nodes.csv": "node,x,y\n1,0,0\n2,1,1\n3,2,0\n",
    },
    "tntp": {
        "a_net.tntp": "<NUMBER OF ZONES> 3\n<NUMBER OF NODES> 3\n<FIRST THRU NODE> 1\n"
        "<NUMBER OF LINKS> 3\n<END OF METADATA>\n"
        "~ init_node term_node capacity length free_flow_time b power speed toll link_type ;\n"
        "1 2 1800 4 4 0.15 4 0 0 1 ;\n2 3 1800 5 5 0.15 4 0 0 1 ;\n1 3 900 9 15 0.15 4 0 0 1 ;\n",
        "a_trips.tntp": "<NUMBER OF ZONES> 3\n<TOTAL OD FLOW> 3010\n<END OF METADATA>\n"
        "Origin 1\n2 : 0; 3 : 3000;\nOrigin 2\n3 : 10;\n",
        "a_node.tntp": "Node X Y ;\n1 0 0 ;\n2 1 1 ;\n3 2 0 ;\n",
    },
}


@contextmanager
def copy_directory(source):
    with tempfile.TemporaryDirectory() as directory:
        yield Path(shutil.copytree(source, directory, dirs_exist_ok=True))


def mutate_file(data, path):
    path.write_text(json.dumps(data.draw(mutate_json(json.loads(path.read_text())))))


@pytest.fixture
def upgraded_project(tmp_path):
    """The format 1 project, after a resume and a sweep have written it in format 2."""
    shutil.copytree(FORMAT_1 / "project", tmp_path, dirs_exist_ok=True)
    omo.resume(tmp_path / "town-run")
    omo.sweep(tmp_path / "grid.toml", ray=False)
    return tmp_path


@QUICK
@given(data=st.data())
def test_mutated_manifest(upgraded_project, data):
    with copy_directory(
        data.draw(st.sampled_from([upgraded_project, FORMAT_1 / "project"]))
    ) as copy:
        mutate_file(
            data, copy / "town-run" / data.draw(st.sampled_from(["run.json", "summary.json"]))
        )
        with suppress(omo.InputError):
            omo.resume(copy / "town-run", rounds=8)


@QUICK
@given(data=st.data())
def test_mutated_trial_result(upgraded_project, data):
    with copy_directory(
        data.draw(st.sampled_from([upgraded_project, FORMAT_1 / "project"]))
    ) as copy:
        mutate_file(data, min((copy / "grid-results/cells").iterdir()))
        with suppress(omo.InputError):
            omo.sweep(copy / "grid.toml", ray=False)


@QUICK
@given(data=st.data())
def test_mutated_checkpoint_bytes(upgraded_project, data):
    with copy_directory(upgraded_project) as copy, suppress(omo.InputError):
        path = copy / "town-run/checkpoint.npz"
        path.write_bytes(data.draw(mutate_bytes(path.read_bytes())))
        assert omo.resume(path.parent).rounds == 6


@QUICK
@given(data=st.data())
def test_mutated_checkpoint_structure(data):
    """Format 1 has no checksum, so these mutations reach the decoder and the shape checks."""
    names = ["wrapper-nested", "drift-affine", "drift-nonlinear", "roads-noise", "routes-growing"]
    name = data.draw(st.sampled_from(names))
    with copy_directory(FORMAT_1 / "python" / name) as copy:
        with np.load(copy / "checkpoint.npz") as archive:
            outline, content = json.loads(archive["outline"].tobytes()), archive["data"]
        mutated = json.dumps(data.draw(mutate_json(outline))).encode()
        np.savez(copy / "checkpoint.npz", outline=np.frombuffer(mutated, np.uint8), data=content)
        with suppress(omo.OmoError), np.errstate(all="ignore"):
            omo.resume(copy, *CASES[name]()[:2], rounds=7)


@QUICK
@given(data=st.data())
def test_mutated_experiment(tmp_path, data):
    write_network(tmp_path / "town")
    path = tmp_path / "e.toml"
    path.write_bytes(data.draw(st.sampled_from(EXPERIMENTS).flatmap(mutate_text)))
    with suppress(omo.InputError):
        build_coordinator(ExperimentLoader.from_scenario(path, {}))


@pytest.mark.parametrize("file_format", NETWORKS)
@QUICK
@given(data=st.data())
def test_mutated_network(file_format, tmp_path, data):
    damaged_name = data.draw(st.sampled_from(sorted(NETWORKS[file_format])))
    for name, text in NETWORKS[file_format].items():
        content = data.draw(mutate_text(text)) if name == damaged_name else text.encode()
        (tmp_path / name).write_bytes(content)
    with suppress(omo.InputError):
        assert np.isfinite(omo.read_network(tmp_path).demand).all()


@pytest.mark.parametrize("file_format", NETWORKS)
def test_network_is_valid_before_mutation(file_format, tmp_path):
    for name, text in NETWORKS[file_format].items():
        (tmp_path / name).write_text(text)
    assert omo.read_network(tmp_path).demand.tolist() == [3000, 10]


@pytest.mark.parametrize("text", EXPERIMENTS, ids=range(len(EXPERIMENTS)))
def test_experiment_is_valid_before_mutation(text, tmp_path):
    write_network(tmp_path / "town")
    (tmp_path / "e.toml").write_text(text)
    assert build_coordinator(ExperimentLoader.from_scenario(tmp_path / "e.toml", {})).round == 0
