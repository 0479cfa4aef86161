"""Builds the nature that an experiment's settings describe."""

from collections.abc import Callable

from omo_agents._support.errors import InputError
from omo_agents.experiments.settings import Experiment, NatureSettings
from omo_agents.games import builtin_natures
from omo_agents.games.base import Game
from omo_agents.games.nature import Fixed, Nature

_KEYS_BY_KIND = {
    "fixed": (),
    "random": ("games", "weights"),
    "farthest": ("games",),
    "scheduled": ("games", "hold"),
    "drifting": ("games", "rounds"),
    "incidents": ("rate", "duration", "remaining_capacity"),
    "closure": ("links", "first_round", "last_round"),
}
_POOL_NATURES: dict[str, Callable[..., Nature]] = {
    "random": builtin_natures.RandomPool,
    "farthest": builtin_natures.FarthestEquilibrium,
    "scheduled": builtin_natures.Scheduled,
    "drifting": builtin_natures.Drifting,
}


def build_nature(experiment: Experiment, game: Game, pool: list[Game]) -> Nature | None:
    """Return the nature of `game` under `experiment`. `pool` holds the games of `nature.games`."""
    nature = _build_kind(experiment.nature, game, pool) if experiment.nature else game.nature
    return builtin_natures.Noise(experiment.noise, nature) if experiment.noise else nature


def _build_kind(settings: NatureSettings, game: Game, pool: list[Game]) -> Nature:
    options = settings.model_dump(exclude_none=True, exclude={"kind"})
    if unused := options.keys() - _KEYS_BY_KIND[settings.kind]:
        raise InputError(f"nature.{min(unused)} does not apply to kind = {settings.kind!r}")
    if settings.kind == "fixed":
        return Fixed()
    if settings.kind == "closure" and settings.links is None:
        raise InputError("nature.links is missing; list the indices of the links to close")
    if settings.kind in ("incidents", "closure"):
        from omo_agents.roads.incidents import Closure, Incidents

        return (Incidents if settings.kind == "incidents" else Closure)(**options)
    if settings.kind == "drifting" and settings.rounds is None:
        raise InputError("nature.rounds is missing; set it to the length of each drift")
    options["games"] = pool or (game.nature or Fixed()).get_game_pool(game)
    return _POOL_NATURES[settings.kind](**options)
