"""Builds the learners that an experiment's settings describe."""

from dataclasses import replace

from omo_agents._support.errors import InputError
from omo_agents.experiments import user_code
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.experiments.settings import LearnerSettings
from omo_agents.learners import feedback
from omo_agents.learners.base import Learner
from omo_agents.learners.estimators import Bandit, PayoffOnly
from omo_agents.learners.registry import get_learner_class, get_learner_name
from omo_agents.learners.stepped import SteppedLearner


def build_learners(loader: ExperimentLoader, default_name: str) -> Learner | dict[str, Learner]:
    """Return the common learner, or a dict of learners by player, as `play` takes them."""
    experiment = loader.experiment
    with loader.prefix_errors():
        common = _build_learner(experiment.learner, loader, default_name)
        by_player = {
            player: _build_learner(settings, loader, default_name)
            for player, settings in (experiment.learners or {}).items()
        }
    return {"*": common, **by_player} if by_player else common


def _build_learner(
    settings: str | LearnerSettings | None, loader: ExperimentLoader, default_name: str
) -> Learner:
    if not isinstance(settings, LearnerSettings):
        settings = LearnerSettings(name=settings)
    learner = _load_rule(default_name if settings.name is None else settings.name, loader)
    if overrides := settings.model_dump(include={"step", "geometry"}, exclude_none=True):
        if not isinstance(learner, SteppedLearner):
            raise InputError(f"{get_learner_name(learner)} takes no {min(overrides)}; remove it")
        learner = replace(learner, **overrides)
    if settings.awake < 1:
        learner = feedback.Intermittent(learner, settings.awake)
    if settings.random_delay and not settings.delay:
        raise InputError("random_delay needs `delay`, the maximum delay in rounds; set it")
    if settings.delay:
        learner = feedback.Delayed(learner, settings.delay, settings.random_delay)
    if settings.feedback != "gradient":
        estimator = PayoffOnly if settings.feedback == "payoff" else Bandit
        learner = estimator(learner)
    return feedback.Noisy(learner, settings.noise) if settings.noise else learner


def _load_rule(name: str, loader: ExperimentLoader) -> Learner:
    if not user_code.is_reference(name):
        return get_learner_class(name)()
    if not isinstance(learner := loader.load_resource(name), Learner):
        raise InputError(f"{name} must be a learner, got {learner!r:.60}")
    return learner
