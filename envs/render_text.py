"""Renders an episode as text."""

from omo_agents._support.formatting import escape_controls
from omo_agents.envs.episode import Episode

_MAX_AGENT_COUNT = 12
_MAX_VARIABLE_COUNT = 6


def render_ansi(episode: Episode) -> str:
    """Return a table of the agents' last rewards and strategies."""
    lines = [format_title(episode)]
    if episode.step_count:
        names, offsets = episode.names[:_MAX_AGENT_COUNT], episode.codec.space.block_offsets
        strategies = episode.evaluator.strategies[episode.action_coordinates]
        width = max(map(len, ["agent", *names]))
        lines.append(f"{'agent':{width}} {'reward':>12}  strategy")
        for index, name in enumerate(names):
            strategy = strategies[offsets[index] : offsets[index + 1]]
            fields = [f"{value:.4g}" for value in strategy[:_MAX_VARIABLE_COUNT]]
            fields += ["..."] * (len(strategy) > len(fields))
            lines.append(f"{name:{width}} {episode.rewards[index]:12.6g}  {' '.join(fields)}")
        if omitted_count := len(episode.names) - len(names):
            lines.append(f"and {omitted_count:,} more")
    return "\n".join(map(escape_controls, lines))


def format_title(episode: Episode) -> str:
    game, evaluator = episode.game, episode.evaluator
    if not episode.step_count:
        return f"{game.name}, before round 1"
    if episode.is_mid_round:
        return f"{game.name}, the probe of round {evaluator.round + 1}"
    error = evaluator.compute_error()
    return f"{game.name}, round {evaluator.round}: {game.error_name} {error:.3g}"
