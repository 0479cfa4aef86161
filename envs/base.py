"""What the PettingZoo and Gymnasium environments share: seeding, regret and rendering."""

from abc import ABC, abstractmethod
from typing import Any, cast

from gymnasium import spaces

from omo_agents._support.arrays import Floats, as_count
from omo_agents._support.errors import InputError
from omo_agents.envs.episode import Episode
from omo_agents.envs.observations import create_box
from omo_agents.envs.render_text import render_ansi
from omo_agents.envs.seeding import EpisodeSeeds, SeedLike
from omo_agents.games.base import Game
from omo_agents.regret.analysis import Analysis, ComparatorLike
from omo_agents.regret.verdict import Verdict
from omo_agents.runtime.batch.evaluator import BatchEvaluator
from omo_agents.runtime.coordinator import DEFAULT_ROUND_COUNT
from omo_agents.runtime.evaluator import RoundEvaluator

RENDER_MODES = ["ansi", "rgb_array", "human"]


class BaseEnv[Evaluator: RoundEvaluator | BatchEvaluator](ABC):
    """Seeds an environment's episodes, and keeps their regret metrics.

    Trainers reset automatically, so an episode's metrics remain until the next one's first step.
    """

    def __init__(self, episode: Episode, max_cycles: int) -> None:
        self.episode, self.max_cycles = episode, as_count("max_cycles", max_cycles)
        self._previous_evaluator: Evaluator | None = None
        self._seeds = EpisodeSeeds(episode.replica_count)

    @property
    def game(self) -> Game:
        """The game as it is played here, with its nature and any route lists."""
        return self.episode.game

    @property
    def rounds(self) -> int:
        """The number of rounds that the regret metrics cover."""
        return self._get_latest_evaluator().round

    @abstractmethod
    def joint_regret(self) -> Any:
        """Return joint regret against the best fixed strategy."""

    @abstractmethod
    def residual(self) -> Any:
        """Return the last play's residual, or on roads its gap."""

    def _reset_episode(self, seed: SeedLike) -> list[Floats]:
        """Start the episode of `play` with `seed`, which also fixes the unseeded ones after it."""
        is_complete = not self.episode.is_mid_round
        self._previous_evaluator = self._get_latest_evaluator() if is_complete else None
        return self.episode.reset(self._seeds.generate_seeds(seed))

    def _compute_final_info(self) -> dict[str, Any]:
        return {"joint_regret": self.joint_regret(), "residual": self.residual()}

    def _get_latest_evaluator(self) -> Evaluator:
        if self.episode.step_count or self._previous_evaluator is None:
            return cast(Evaluator, self.episode.active_evaluator)
        return self._previous_evaluator

    def _require_evaluator(self) -> Evaluator:
        evaluator = self._get_latest_evaluator()
        if not evaluator.round:
            raise InputError("no round has been played yet; call step() first")
        if self.episode.is_mid_round:
            raise InputError("the last step was a probe; read the metrics after the next step")
        return evaluator


class BaseGameEnv(BaseEnv[RoundEvaluator]):
    """The methods of every single environment. Call them on `env.unwrapped`."""

    def __init__(self, episode: Episode, max_cycles: int, render_mode: str | None) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise InputError(f"render_mode must be one of {RENDER_MODES}, got {render_mode!r:.60}")
        super().__init__(episode, max_cycles)
        self.render_mode = render_mode
        self.state_space: spaces.Box = create_box(2 * episode.point_size + 1, episode.is_normalized)

    def analysis(self, comparator: ComparatorLike = "best") -> Analysis:
        """Compute every regret metric of the rounds so far.

        Args:
            comparator: The fixed strategy that regret is measured against, as in `Run`.

        Returns:
            The analysis, with attributes such as `own_regret` and `dynamic_regret`.

        Raises:
            InputError: No round has been played, or the last step was a probe.
        """
        return self._require_evaluator().build_analysis(comparator)

    def joint_regret(self) -> float:
        """Return joint regret against the best fixed strategy. It raises as `analysis` does."""
        return self.analysis().regret_n

    def verdict(self) -> Verdict:
        """Return whether the play had no regret, with reasons. It raises as `analysis` does."""
        return self.analysis().verdict

    def residual(self) -> float:
        """Return the last play's residual, or on roads its gap. It raises as `analysis` does."""
        return self._require_evaluator().compute_error()

    def state(self) -> Floats:
        """Return the last joint play (on roads, the link flows), F there, and the round count."""
        return self.episode.get_state(self.max_cycles)

    def render(self) -> Any:
        """Render the last step.

        Returns:
            A table for the mode "ansi", and an image for "rgb_array". "human" prints the table.

        Raises:
            InputError: The environment has no `render_mode`.
        """
        if self.render_mode == "rgb_array":
            # Imported here, because most environments never need Matplotlib.
            from omo_agents.envs.render_image import render_rgb_array

            return render_rgb_array(self.episode)
        if self.render_mode == "ansi":
            return render_ansi(self.episode)
        if self.render_mode is None:
            raise InputError(f"render_mode is None; to render, set it to one of {RENDER_MODES}")
        print(render_ansi(self.episode))
        return None


def resolve_horizon(max_cycles: int | None, max_episode_steps: int | None) -> int:
    """Return the smaller of the limits that are given. Gymnasium uses −1 for no limit."""
    limits = [] if max_cycles is None else [as_count("max_cycles", max_cycles)]
    if max_episode_steps not in (None, -1):
        limits.append(as_count("max_episode_steps", max_episode_steps))
    return min(limits, default=DEFAULT_ROUND_COUNT)


def create_reset_required_error() -> InputError:
    return InputError("no episode is running; call reset() first")
