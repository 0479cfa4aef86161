"""Names the settings of a batch: its distinct pairs of a game and a learner."""

from collections.abc import Hashable, Sequence

from omo_agents.learners.registry import get_learner_name
from omo_agents.runtime.batch.groups import get_constant_step
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.partition import get_learner_key


def label_settings(templates: Sequence[Coordinator]) -> list[str]:
    """Return a label for each replica, which is equal for replicas that differ only in the seed."""
    distinct = dict.fromkeys(templates)
    game_indices = {
        game: index for index, game in enumerate(dict.fromkeys(t.game for t in distinct))
    }
    keys = {template: _get_assignment_key(template) for template in distinct}
    names: dict[Hashable, str] = {}
    name_counts: dict[str, int] = {}
    for template, key in keys.items():
        if key not in names:
            name = _format_learners(template)
            name_counts[name] = name_counts.get(name, 0) + 1
            names[key] = name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
    labels = {}
    for template, key in keys.items():
        parts = [f"game {game_indices[template.game]}"] if len(game_indices) > 1 else []
        labels[template] = ", ".join(parts + [names[key]] * (len(names) > 1 or not parts))
    return [labels[template] for template in templates]


def _get_assignment_key(template: Coordinator) -> Hashable:
    return tuple((get_learner_key(g.learner), g.players.tobytes()) for g in template.learner_groups)


def _format_learners(template: Coordinator) -> str:
    texts = []
    for group in template.learner_groups:
        step = get_constant_step(group.learner)
        texts.append(get_learner_name(group.learner) + ("" if step is None else f" step {step:g}"))
    return " + ".join(dict.fromkeys(texts))
