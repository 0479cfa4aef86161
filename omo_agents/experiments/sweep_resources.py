"""Loads each input of a sweep once, on the machine that has the files.

Workers receive the loaded networks, games and learners, so they need no shared file system.
"""

import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omo_agents._support.errors import OmoError
from omo_agents._support.inputs import record_inputs
from omo_agents.experiments import user_code
from omo_agents.experiments.builtin_scenarios import get_builtin_scenario
from omo_agents.experiments.provenance import hash_inputs
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.experiments.settings import Experiment
from omo_agents.games.aggregative import compute_point
from omo_agents.games.base import Game

_CHILD_PROGRAM = (
    "import pickle, os, sys; output = os.fdopen(os.dup(1), 'wb'); os.dup2(2, 1);"
    "sys.path[:] = pickle.load(sys.stdin.buffer);"
    "from omo_agents.experiments.sweep_resources import serve_request; serve_request(output)"
)


@dataclass
class LoadedResource:
    """What a reference gave.

    Attributes:
        value: The loaded object, or its pickle. None makes each worker load it from the files.
        checksums: The checksum of each input, taken before any trial ran.
        error: The message, if loading failed.
    """

    value: Any = None
    checksums: dict[str, str] = field(default_factory=dict)
    error: str | None = None


def is_file_reference(reference: str) -> bool:
    return user_code.is_reference(reference) or not get_builtin_scenario(reference)


def load_resource(experiment: Experiment, base: Path, reference: str) -> LoadedResource:
    """Load `reference` in this process."""
    loader = ExperimentLoader(experiment, base)
    try:
        with user_code.translate_user_errors():
            value = loader.load_resource(reference)
            if isinstance(value, Game):
                # A user's map may read its data files when it is first evaluated.
                with record_inputs(loader.inputs):
                    value(compute_point(value, value.space.centre))
        return LoadedResource(value, hash_inputs(loader.inputs, base))
    except Exception as error:
        return LoadedResource(error=format_error(error))


def load_pickled_resource(experiment: Experiment, base: Path, reference: str) -> LoadedResource:
    """Load `reference` for workers. A user's code runs in a child process, which it may crash."""
    if not (user_code.is_reference(reference) or reference.lower().endswith(".toml")):
        return _pickle_resource(load_resource(experiment, base, reference))
    request = pickle.dumps(sys.path) + pickle.dumps((experiment, base, reference))
    command = [sys.executable, "-c", _CHILD_PROGRAM]
    # Ctrl-C reaches only this process, and `run` then kills the child.
    child = subprocess.run(command, input=request, stdout=subprocess.PIPE, process_group=0)
    if child.returncode or not child.stdout:
        return LoadedResource(error=f"loading {reference} exited with status {child.returncode}")
    resource: LoadedResource = pickle.loads(child.stdout)
    return resource


def serve_request(output: Any) -> None:
    """Answer the request of `load_pickled_resource` that is on standard input."""
    with output:
        pickle.dump(_pickle_resource(load_resource(*pickle.load(sys.stdin.buffer))), output)


def _pickle_resource(resource: LoadedResource) -> LoadedResource:
    import cloudpickle

    for name in user_code.local_module_names & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        resource.value = cloudpickle.dumps(resource.value)
    except pickle.PicklingError, TypeError, ValueError:  # For example, it holds an open file.
        resource.value = None
    return resource


def format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, OmoError) else repr(error)
