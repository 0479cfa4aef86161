"""The registry of built-in learners and their aliases."""

from difflib import get_close_matches

from omo_agents._support.errors import InputError
from omo_agents.learners import accelerated, descent, optimistic, parameter_free, tracking
from omo_agents.learners.base import Learner
from omo_agents.sets.base import StrategySet

#: Each rule's aliases. Messages use the first.
LEARNER_ALIASES: dict[type[Learner], tuple[str, ...]] = {
    descent.DualAveraging: (
        "omomd",
        "online-monotone-mirror-descent",
        "dual-averaging",
        "da",
        "ftrl",
    ),
    descent.MirrorDescent: ("mirror-descent", "omd", "md"),
    descent.LazyMirrorDescent: ("lazy-mirror-descent", "lmd"),
    descent.GradientDescent: (
        "ogd",
        "omod",
        "pgd",
        "sgd",
        "gradient-descent",
        "online-gradient-descent",
        "projected-gradient-descent",
        "subgradient-descent",
    ),
    descent.LazyGradientDescent: ("lazy-gradient-descent", "lgd"),
    descent.EntropicDescent: ("entropic-descent", "egd", "spectral-descent", "specgd"),
    descent.ExpWeight: (
        "expweight",
        "exponential-weights",
        "hedge",
        "multiplicative-weights",
        "mwu",
        "matrix-exponential-learning",
        "mxl",
    ),
    descent.AdaptiveExpWeight: ("adaptive-expweight", "expweight-adapt"),
    accelerated.AcceleWeight: ("acceleweight",),
    accelerated.AdaWeight: ("adaweight",),
    accelerated.UnderGrad: ("undergrad",),
    optimistic.OptimisticMirrorDescent: ("optimistic", "optimistic-mirror-descent", "optmd"),
    optimistic.OptimisticDualAveraging: ("optimistic-dual-averaging", "optda"),
    optimistic.DualExtrapolation: ("dual-extrapolation",),
    optimistic.MirrorProx: ("mirror-prox",),
    optimistic.Extragradient: ("extragradient",),
    optimistic.AnchoredGradient: ("anchored", "anchored-gradient", "aog"),
    tracking.Tracking: ("tracking",),
    parameter_free.RegretMatchingPlus: ("regret-matching+", "regret-matching-plus", "rm+"),
    parameter_free.BestResponse: ("best-response",),
}


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").replace(" ", "")


def get_learner_class(name: str) -> type[Learner]:
    """Return the rule with the alias `name`, ignoring case and punctuation."""
    rules = {alias: rule for rule, aliases in LEARNER_ALIASES.items() for alias in aliases}
    for alias, rule in rules.items():
        if _normalize_name(alias) == _normalize_name(name):
            return rule
    matches = get_close_matches(name.lower(), rules, n=1)
    hint = f"did you mean {matches[0]!r}? " if matches else ""
    raise InputError(f"there is no learner named {name!r}; {hint}`omo list` shows them all")


def as_learner(value: object) -> Learner:
    """Convert a learner or an alias to a learner, or raise `InputError`."""
    learner = get_learner_class(value)() if isinstance(value, str) else value
    if not isinstance(learner, Learner):
        hint = f"; write {value.__name__}()" if isinstance(value, type) else ""
        raise InputError(f"learner must be a learner or its name, got {value!r}{hint}")
    return learner


def get_learner_name(learner: Learner) -> str:
    """Return the name that messages use, such as "Noisy(omomd)"."""
    name = LEARNER_ALIASES.get(type(learner), (type(learner).__name__,))[0]
    inner = getattr(learner, "learner", None)
    return f"{name}({get_learner_name(inner)})" if isinstance(inner, Learner) else name


def validate_learner_set(learner: Learner, space: StrategySet, player: str) -> StrategySet:
    """Return `space` in the learner's geometry, or raise an error that lists suitable rules."""
    try:
        return learner.prepare_set(space)
    except InputError as error:
        supported = ", ".join(
            names[0] for rule, names in LEARNER_ALIASES.items() if _supports_set(rule(), space)
        )
        raise InputError(
            f"{get_learner_name(learner)} cannot play for {player}: {error}. Rules that fit: "
            f"{supported}"
        ) from None


def _supports_set(learner: Learner, space: StrategySet) -> bool:
    try:
        learner.prepare_set(space)
    except InputError:
        return False
    return True


def is_builtin_learner(learner: Learner) -> bool:
    """Return whether `learner`, and each learner that it wraps, is one of this library's."""
    inner = getattr(learner, "learner", None)
    is_builtin = type(learner).__module__.startswith("omo_agents.")
    return is_builtin and (inner is None or is_builtin_learner(inner))
