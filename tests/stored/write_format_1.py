"""Write the format 1 fixtures. This needs release 0.1.0 (commit 93b222a) to be installed.

usage: python write_format_1.py DIRECTORY
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import omo_agents as omo

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from format_1_cases import CASES, EXTENDED_ROUND_COUNT, STORED_ROUND_COUNT

#: Format 1 records absolute paths. This replaces the directory in which the project was written.
RECORDED_PROJECT_PATH = "/original/project"
PROJECT_FILES = {
    "town/links.csv": "from,to,free_flow_time,capacity\na,b,4,1800\nb,c,5,1800\na,c,15,900\n",
    "town/od.csv": "origin,destination,demand\na,c,3000\n",
    "duopoly.py": (
        "import omo_agents as omo\n\n"
        'game = omo.AffineGame([[2, 1], [1, 2]], [-9, -12], {k: omo.Orthant(1) for k in "ab"})\n'
    ),
    "study.toml": (
        'rounds = 6\nnoise = 0.5\n\n[nature]\nkind = "scheduled"\nhold = 2\n'
        'games = ["duopoly.py:game"]\n\n[learner]\nname = "optimistic"\nstep = 0.1\n\n'
        '[learners.a]\nname = "ogd"\nstep = 0.05\ndelay = 1\nawake = 0.8\nnoise = 0.1\n'
    ),
    "grid.toml": (
        'scenario = "town"\nrounds = 6\nnoise = 0.1\n\n[learner]\nname = "expweight"\n\n'
        "[sweep]\nlearner.step = [0.01, 0.02]\nseeds = 2\n"
    ),
}
PROJECT_COMMANDS = [
    "run town --rounds 6 --learner expweight --step 0.01 --out town-run",
    "run study.toml --out study-run",
    "solve town --objective system --out town-solve",
    "solve duopoly.py:game --out duopoly-solve",
    "sweep grid.toml",
]


def measure_run(run):
    metrics = ["joint_regret", "linearised_regret", "dynamic_regret", "standard_regret"]
    return {
        "x": run.x.tolist(),
        "average": run.average.tolist(),
        "own_regret": list(run.own_regret.values())[:4],
        "residual": run.residual,
        "kept_rounds": run.kept_rounds,
        **{name: run.table[name].tolist() for name in metrics},
    }


def write_python_runs(directory):
    expected = {}
    for name, build_case in CASES.items():
        game, learner, options = build_case()
        with tempfile.TemporaryDirectory() as temporary:
            run = omo.play(game, learner, STORED_ROUND_COUNT, 3, out=temporary, **options)
            (directory / name).mkdir(parents=True)
            for file in ("run.json", "checkpoint.npz"):
                shutil.copy(Path(temporary, file), directory / name)
            extended = omo.resume(temporary, game, learner, rounds=EXTENDED_ROUND_COUNT)
            expected[name] = {"stored": measure_run(run), "extended": measure_run(extended)}
    return expected


def write_project(directory):
    for name, text in PROJECT_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    for command in PROJECT_COMMANDS:
        arguments = [sys.executable, "-m", "omo_agents", *command.split()]
        subprocess.run(arguments, cwd=directory, check=True, capture_output=True)
    expected = {}
    for name in ("town-run", "study-run"):
        with tempfile.TemporaryDirectory() as temporary:
            shutil.copytree(directory / name, temporary, dirs_exist_ok=True)
            expected[name] = {
                "stored": measure_run(omo.resume(temporary)),
                "extended": measure_run(omo.resume(temporary, rounds=EXTENDED_ROUND_COUNT)),
            }
    for path in [*directory.rglob("report.html"), *directory.rglob(".lock")]:
        path.unlink()
    for path in directory.rglob("*.json"):
        path.write_text(path.read_text().replace(str(directory), RECORDED_PROJECT_PATH))
    return expected


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    with omo.ray_session():
        values = write_python_runs(root / "python")
    values |= write_project(root / "project")
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    (root / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
