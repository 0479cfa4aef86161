"""Builds the game that an experiment's settings describe."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from omo_agents._support.errors import InputError
from omo_agents._support.inputs import record_inputs
from omo_agents._support.timer import pause_timer
from omo_agents._support.validation import suggest_name, validate_table
from omo_agents.experiments import user_code
from omo_agents.experiments.builtin_scenarios import get_builtin_scenario, list_builtin_scenarios
from omo_agents.experiments.nature_factory import build_nature
from omo_agents.experiments.road_settings import (
    add_classes,
    apply_fixed_routes,
    to_reader_arguments,
)
from omo_agents.experiments.settings import (
    READER_SETTINGS,
    ROAD_SETTINGS,
    RUN_SETTINGS,
    Experiment,
    read_toml,
    resolve_path,
    to_toml_value,
    with_setting,
)
from omo_agents.games.base import Game
from omo_agents.roads.lookup import get_network
from omo_agents.roads.network import Network

_MAX_NESTING_DEPTH = 8

log = logging.getLogger("omo_agents")


def load(scenario: str | PathLike[str], **settings: Any) -> Game:
    """Build the game of a scenario, with its nature.

    Args:
        scenario: A built-in name (`omo list` shows them), a directory of network files,
            `tntp:NAME`, a TOML experiment, or `file.py:name`.
        settings: Keys of an experiment file, such as `noise`, `toll_factor`, `distance_factor`,
            `routes` and `track`. They override those in a TOML file.

    Returns:
        The game. The learners, rounds and seed are arguments of `play`.

    Raises:
        InputError: The scenario is missing or invalid, or a setting does not apply to it.

    >>> load("mln")
    <mln: 5 players, 36 variables>
    """
    if not isinstance(scenario, str | PathLike):
        raise InputError(f'scenario must be a name or a path, such as "mln"; got {scenario!r:.60}')
    if run_settings := settings.keys() & RUN_SETTINGS:
        raise InputError(f"load builds the game alone; pass {min(run_settings)} to play instead")
    return ExperimentLoader.from_scenario(scenario, settings).build_game()


class Resource(NamedTuple):
    """A game, network or learner that was loaded from the files in `inputs`."""

    value: Any
    inputs: set[Path]


@dataclass
class ExperimentLoader:
    """Loads what an experiment refers to, and records the files that it reads.

    Attributes:
        experiment: The settings.
        base: The directory at which relative paths start.
        file: The experiment's file, for error messages.
        inputs: The absolute paths of the files and directories read so far.
        references: The settings that have been used as paths so far.
        resources: What has been loaded from files, by `get_resource_key`. Loaders may share it.
        allow_code: Whether Python files may be executed.
        depth: The number of experiment files that enclose this one.
    """

    experiment: Experiment
    base: Path
    file: str | None = None
    inputs: set[Path] = field(default_factory=set)
    references: set[str] = field(default_factory=set)
    resources: dict[str, Resource] = field(default_factory=dict)
    allow_code: bool = True
    depth: int = 0

    @classmethod
    def from_scenario(
        cls, scenario: str | PathLike[str], settings: Mapping[str, Any], base: Path = Path()
    ) -> ExperimentLoader:
        """Return the loader of `scenario`. Dotted `settings` that are not None override its own."""
        path = resolve_path(base, scenario)
        is_file = path.suffix.lower() == ".toml"
        table = read_toml(path) if is_file else {"scenario": str(scenario)}
        if "sweep" in table:
            raise InputError(f"{path} describes a sweep; run it with `omo sweep {path}`")
        for key, value in sorted(settings.items()):  # "learner" before "learner.step"
            if value is not None:
                table = with_setting(table, key, to_toml_value(value, key))
        experiment = validate_table(Experiment, table, str(path) if is_file else "settings")
        if is_file:
            return cls(experiment, path.parent, str(path), {path.absolute()})
        return cls(experiment, base)

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Prefix each `InputError` with the name of the experiment's file."""
        try:
            yield
        except InputError as error:
            if self.file is None or str(error).startswith(self.file):
                raise
            raise type(error)(f"{self.file}: {error}") from error

    def check_code_allowed(self, other_files: Iterable[str] = ()) -> None:
        """Refuse to execute the experiment's Python files, or `other_files`, without permission."""
        references = filter(user_code.is_reference, self.experiment.list_references())
        names = [*(user_code.parse_reference(r)[0] for r in references), *other_files]
        if names and not self.allow_code:
            paths = sorted({str(resolve_path(self.base, name)) for name in names})
            raise InputError(
                f"resuming this run executes {', '.join(paths)}; read the code, and if you trust "
                "it add --allow-code (in Python, allow_code=True)"
            )

    def load_problem(self) -> Game | Network:
        """Return the game or the road network, without the nature and route settings."""
        experiment = self.experiment
        with self.prefix_errors():
            if experiment.scenario is not None and experiment.game is not None:
                raise InputError("give `scenario` or a [game] table, not both")
            pool = experiment.nature.games if experiment.nature else None
            source = experiment.scenario or experiment.game or (pool[0] if pool else None)
            if source is None:
                raise InputError('say what to play: scenario = "mln", or a [game] table')
            problem = self._load_source(source)
            if get_network(problem) is None:
                self._reject_settings(
                    ROAD_SETTINGS, f"road networks, and {problem.name} is not one"
                )
            return problem

    def build_game(self) -> Game:
        """Return the game with its nature."""
        problem = self.load_problem()
        with self.prefix_errors():
            game, settings = self._to_game(problem), self.experiment.nature
            sources = settings.games if settings and settings.games else []
            pool = [self._to_game(self._load_source(source)) for source in sources]
            nature = build_nature(self.experiment, game, pool)
        return game if nature is game.nature else game.against(nature)

    def _to_game(self, problem: Game | Network) -> Game:
        routes, track = self.experiment.routes, self.experiment.track
        if isinstance(problem, Game) and routes is None and track is None:
            return problem
        from omo_agents.roads.game import RoadGame

        network = get_network(problem)
        if network is None or type(problem) not in (Network, RoadGame):
            self._reject_settings(("routes", "track"), f"plain road networks, unlike {problem}")
        assert network is not None
        if routes is None:
            game: Game = RoadGame(network, track or ())
        else:
            from omo_agents.roads.route_lists import RouteListGame

            self._reject_settings(("track",), "games without `routes`, which tracks every pair")
            game = RouteListGame(network, routes)
        return game.against(problem.nature) if isinstance(problem, Game) else game

    def _reject_settings(self, names: Iterable[str], scope: str) -> None:
        for name in names:
            if getattr(self.experiment, name) is not None:
                raise InputError(f"{name} is for {scope}; remove it")

    def _load_source(self, source: str | dict[str, Any]) -> Game | Network:
        if isinstance(source, dict):
            from omo_agents.models.market_files import build_game_from_table

            return build_game_from_table(source, self.file or "settings")
        builtin = get_builtin_scenario(source)
        if builtin or user_code.is_reference(source):
            scope = f"reading network files, and {source} has none"
            self._reject_settings(("toll_factor", "distance_factor"), scope)
        if builtin:
            if (self.base / source).exists():
                log.info("Using the built-in %s; write ./%s for the directory.", source, source)
            problem = add_classes(builtin.build_problem(source), self.experiment.network, source)
        else:
            problem = self.load_resource(source)
        if user_code.is_reference(source):
            problem = add_classes(problem, self.experiment.network, source)
        if not isinstance(problem, Game | Network):
            raise InputError(f"{source} must be a game or a road network, got {problem!r:.60}")
        return problem

    def get_resource_key(self, reference: str) -> str:
        """Return a key that is equal for two experiments if `reference` loads the same for both."""
        options = {} if user_code.is_reference(reference) else self._get_reader_options()
        return json.dumps([reference, options], sort_keys=True)

    def load_resource(self, reference: str) -> Any:
        """Return what the path, `tntp:NAME` or `file.py:name` refers to, loading it only once."""
        if (key := self.get_resource_key(reference)) not in self.resources:
            inputs: set[Path] = set()
            with pause_timer():
                self.resources[key] = Resource(self._read_resource(reference, inputs), inputs)
        self.references.add(reference)
        self.inputs |= self.resources[key].inputs
        return self.resources[key].value

    def _read_resource(self, reference: str, inputs: set[Path]) -> Any:
        if user_code.is_reference(reference):
            self.check_code_allowed()
            file, name = user_code.parse_reference(reference)
            path = resolve_path(self.base, file)
            return user_code.load_object(path, name, inputs)
        path, options = resolve_path(self.base, reference), self._get_reader_options()
        if path.suffix.lower() == ".toml":
            return self._build_nested_game(reference, inputs)
        if not (path.exists() or reference.startswith("tntp:")):
            raise _build_missing_scenario_error(reference, path)
        from omo_agents.roads import readers

        options.pop("network", None)
        options |= to_reader_arguments(self.experiment.network, path, self.base)
        if reference.startswith("tntp:"):
            files = [options.get("demand"), options.get("turns")]
            files += [spec.demand for spec in options.get("classes", ())]
            inputs.update(file.absolute() for file in files if isinstance(file, Path))
            network = readers.download_network(reference.removeprefix("tntp:"), **options)
        else:
            with record_inputs(inputs):
                network = readers.read_network(path, **options)
        return apply_fixed_routes(network, self.experiment.network)

    def _get_reader_options(self) -> dict[str, Any]:
        return self.experiment.model_dump(include=set(READER_SETTINGS), exclude_none=True)

    def _build_nested_game(self, reference: str, inputs: set[Path]) -> Game:
        if self.depth == _MAX_NESTING_DEPTH:
            raise InputError(f"{reference} refers back to itself")
        settings = self._get_reader_options()
        settings |= {f"network.{key}": v for key, v in settings.pop("network", {}).items()}
        nested = ExperimentLoader.from_scenario(reference, settings, self.base)
        nested.depth, nested.allow_code = self.depth + 1, self.allow_code
        game = nested.build_game()
        inputs |= nested.inputs
        return game


def _build_missing_scenario_error(reference: str, path: Path) -> InputError:
    if "/" in reference or path.suffix:
        return InputError(f"there is no file or directory {path}")
    hint = suggest_name(reference, list(list_builtin_scenarios()))
    hint = hint if hint.endswith("?") else "`omo list` shows the built-in ones"
    return InputError(f"there is no scenario or directory named {reference!r}; {hint}")
