"""The scenarios that have a name. A scenario's module is imported only when it is built."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from omo_agents.games.base import Game
from omo_agents.games.builtin_natures import FarthestEquilibrium
from omo_agents.roads.network import Network


class BuiltinScenario(NamedTuple):
    description: str
    build: Callable[[], Game | Network]

    def build_problem(self, name: str) -> Game | Network:
        """Return the road network, or the game under the scenario's `name`."""
        problem = self.build()
        if isinstance(problem, Game):
            problem.name = name
        return problem


def _call_function(module: str, function: str, *arguments: object) -> Any:
    return getattr(import_module(f"omo_agents.{module}"), function)(*arguments)


def _build_adversarial_game(module: str, pool_function: str) -> Any:
    pool = _call_function(module, pool_function)
    return _call_function(module, "average", pool).against(FarthestEquilibrium(pool))


_SCENARIOS = {
    "mln": BuiltinScenario(
        "Five firms, ten monotone machine-learning networks, and the paper's adversary",
        partial(_build_adversarial_game, "models.mln", "monotone_pool"),
    ),
    "mln-paper": BuiltinScenario(
        "The paper's own ten networks, five of which are not monotone",
        partial(_build_adversarial_game, "models.mln", "paper_pool"),
    ),
    "supply-chain": BuiltinScenario(
        "Three firms, ten supply chains with emissions, and the paper's adversary",
        partial(_build_adversarial_game, "models.supply_chain", "paper_pool"),
    ),
    **{
        f"{name}-example-{number}": BuiltinScenario(
            f"Example {number} of {model}", partial(_call_function, module, "example", number)
        )
        for name, model, module in [
            ("mln", "the machine-learning network", "models.mln"),
            ("supply-chain", "the supply chain", "models.supply_chain"),
        ]
        for number in (1, 2)
    },
    **{
        name: BuiltinScenario(description, partial(_call_function, "roads.examples", function))
        for name, function, description in [
            ("pigou", "pigou", "Two roads, where selfish routing costs a third more"),
            ("braess", "braess", "The network that an extra road makes slower"),
            ("grid-city", "grid_city", "A generated city on a grid"),
        ]
    },
}


def get_builtin_scenario(name: str) -> BuiltinScenario | None:
    if "/" in name:
        return None
    return _SCENARIOS.get(name) or list_builtin_scenarios().get(name)


def list_builtin_scenarios() -> dict[str, BuiltinScenario]:
    from omo_agents.models.classics import CLASSIC_GAMES

    classics = {
        name: BuiltinScenario((build.__doc__ or "").strip().partition("\n")[0].rstrip("."), build)
        for name, build in CLASSIC_GAMES.items()
    }
    return _SCENARIOS | classics
