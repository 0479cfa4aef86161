"""The command's arguments and options."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_type_hints

from typer import Argument, Option

_ROADS, _RAY, _OUTPUT = "Road networks", "Ray", "Output"

Scenario = Annotated[
    str,
    Argument(
        help="A built-in name (see `omo list`), a directory of network files, tntp:NAME, "
        "a TOML experiment, or file.py:name."
    ),
]
Directory = Annotated[Path, Argument(metavar="DIR", help="A directory written with --out.")]
FirstResult = Annotated[Path, Argument(metavar="A", help="A directory written with --out.")]
SecondResult = Annotated[Path, Argument(metavar="B", help="Another. Differences are B minus A.")]
SweepFile = Annotated[Path, Argument(help="A TOML experiment with a table of lists named sweep.")]

Learner = Annotated[
    str | None,
    Option(help="A name from `omo list`, or file.py:name. Default: omomd, or adaweight on roads."),
]
Step = Annotated[
    str | None, Option(help='A constant step, or "published". The default needs no tuning.')
]
Rounds = Annotated[
    int | None,
    Option(help="The total number of rounds. Default: 1,000, or up to 100,000 with --until-gap."),
]
UntilGap = Annotated[
    float | None, Option(help="Stop at this relative gap (roads) or residual (other games).")
]
Seed = Annotated[int | None, Option(help="Fixes every random draw. Default: 0.")]
Seeds = Annotated[
    int | None,
    Option(metavar="N", help="Play a batch of N replicas, with consecutive seeds from --seed."),
]
Noise = Annotated[
    float | None,
    Option(help="Standard deviation of noise on F. On roads it is a fraction of each link's cost."),
]
Gap = Annotated[
    float | None,
    Option(help="The relative gap (roads, default 1e-8) or residual (1e-10) to reach."),
]
Method = Annotated[str, Option(help='"auto", or "cvxpy" for the CVXPY program.')]

Objective = Annotated[
    str,
    Option(
        help='"user" equilibrium, or "system" optimum with its tolls and the price of anarchy.',
        rich_help_panel=_ROADS,
    ),
]
SkimFormat = Annotated[
    str | None,
    Option(
        "--skims",
        metavar="csv|omx",
        help="Write the time, distance and cost between all zones.",
        rich_help_panel=_ROADS,
    ),
]
SelectedLinks = Annotated[
    list[str] | None,
    Option(
        "--select-link",
        metavar="ID|FROM,TO",
        help="Trace the trips that use this link. Repeat it for those that use any of several.",
        rich_help_panel=_ROADS,
    ),
]
RouteTable = Annotated[
    bool,
    Option(
        "--route-table",
        help="Write routes.csv even if there are over 200,000 O/D pairs.",
        rich_help_panel=_ROADS,
    ),
]
TollFactor = Annotated[float | None, Option(help="Cost per unit of toll.", rich_help_panel=_ROADS)]
DistanceFactor = Annotated[
    float | None, Option(help="Cost per unit of length.", rich_help_panel=_ROADS)
]
Routes = Annotated[
    str | None,
    Option(
        help='Let each O/D pair learn on a list of its own: a number of routes, or "grow".',
        rich_help_panel=_ROADS,
    ),
]
Track = Annotated[
    list[str] | None,
    Option(
        metavar="O,D",
        help="Report this pair's own regret. Repeatable; or all.",
        rich_help_panel=_ROADS,
    ),
]
Threads = Annotated[
    int | None,
    Option(help="Threads in this process. Default: one per CPU.", rich_help_panel=_ROADS),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any setting of an experiment file, such as learner.delay=3 or network.demand=am.csv.",
    ),
]

Ray = Annotated[
    bool, Option("--ray", help="Host the learners on Ray actors.", rich_help_panel=_RAY)
]
Workers = Annotated[
    int | None, Option(help="The number of Ray workers. Implies --ray.", rich_help_panel=_RAY)
]
Address = Annotated[
    str | None,
    Option(
        help="Join this Ray cluster. Default: RAY_ADDRESS, or else start a private one.",
        rich_help_panel=_RAY,
    ),
]
ActorOptions = Annotated[
    list[str] | None,
    Option(
        "--actor-option",
        metavar="KEY=VALUE",
        help="A Ray option of each actor, such as num_gpus=1 or resources.NAME=1. Repeatable.",
        rich_help_panel=_RAY,
    ),
]
QueueTimeout = Annotated[
    float | None,
    Option(help="Seconds to wait for the cluster's resources. Default: 600.", rich_help_panel=_RAY),
]
Asynchronous = Annotated[
    bool,
    Option(
        "--asynchronous", help="Do not wait for slow actors. Implies --ray.", rich_help_panel=_RAY
    ),
]
MaxStaleness = Annotated[
    int | None,
    Option(
        help="With --asynchronous, the rounds for which a strategy may be reused. Default: 100.",
        rich_help_panel=_RAY,
    ),
]
Schedule = Annotated[
    Path | None,
    Option(metavar="FILE", help="Replay an asynchronous run's schedule.csv.", rich_help_panel=_RAY),
]

Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The output directory.", rich_help_panel=_OUTPUT),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the results in --out.", rich_help_panel=_OUTPUT)
]
SweepRay = Annotated[
    bool,
    Option(
        "--ray/--no-ray", help="Run the cells on Ray, or in this process.", rich_help_panel=_RAY
    ),
]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Execute the Python files that the run directory names.")
]
Json = Annotated[
    bool, Option("--json", help="Print one JSON object and nothing else.", rich_help_panel=_OUTPUT)
]
TollableLinks = Annotated[
    list[str] | None,
    Option(
        "--link",
        help="A tollable link: its link_id (its row from 0, if there are no ids), or FROM,TO. "
        "Repeatable. Default: every link.",
    ),
]
MaxToll = Annotated[float | None, Option(help="The upper bound of each toll, in units of cost.")]


class ScenarioOptions(NamedTuple):
    scenario: Scenario
    settings: Settings = None
    toll_factor: TollFactor = None
    distance_factor: DistanceFactor = None


class RayOptions(NamedTuple):
    ray: Ray = False
    workers: Workers = None
    address: Address = None
    actor_options: ActorOptions = None
    queue_timeout: QueueTimeout = None


class OutputOptions(NamedTuple):
    out: Out = None
    overwrite: Overwrite = False
    json: Json = False


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is one of the groups above, in its place."""
    groups, parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        if (group := parameter.annotation) in (ScenarioOptions, RayOptions, OutputOptions):
            groups[name], types = group, get_type_hints(group, include_extras=True)
            fields = inspect.signature(group).parameters.values()
            parameters += [field.replace(annotation=types[field.name]) for field in fields]
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, group._fields))
        command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    call_command.__signature__ = signature  # type: ignore[attr-defined]
    return call_command
