"""Classifies a run's regret as sublinear or linear, and gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.formatting import format_number
from omo_agents.regret.accumulator import Comparator
from omo_agents.regret.growth import Growth, fit_growth

#: A shorter run cannot show how regret grows.
MIN_ROUND_COUNT = 30
#: Growth with this exponent or a higher one counts as linear.
LINEAR_EXPONENT_THRESHOLD = 0.9

_MIN_POINT_COUNT = 4
# Regret per round is steady if, over the last four intervals, max/min is at most _MAX_STEADY_RATIO
# and later half/earlier half is at least _MIN_STEADY_DECAY. √T gives 2.0 and 0.63.
_MAX_STEADY_RATIO, _MIN_STEADY_DECAY = 1.5, 0.95
_VERDICTS_BY_SEVERITY = ("holds", "inconclusive", "violated")
_COMPARATOR_DESCRIPTIONS = {
    "best": "the best fixed strategy in hindsight",
    "worst-case": "the worst-case fixed strategy",
    "averaged": "the averaged game's equilibrium",
    "given": "the given strategy",
}


class Verdict(str):
    """The text "holds", "violated", "not-monotone" or "inconclusive", with its evidence.

    Args:
        label: The text.

    Attributes:
        reasons: Sentences that give the evidence. The last one is the conclusion.
        growth: The fitted growth of regret, or None if it is not positive or cannot be fitted.
    """

    reasons: tuple[str, ...]
    growth: Growth | None

    def __new__(cls, label: str, reasons: Sequence[str] = (), growth: Growth | None = None) -> Self:
        verdict = super().__new__(cls, label)
        verdict.reasons, verdict.growth = tuple(reasons), growth
        return verdict

    def __reduce__(self) -> tuple[Any, ...]:
        return Verdict, (str(self), self.reasons, self.growth)


class RunTraits(NamedTuple):
    """What the verdict knows about a run besides its regret.

    Attributes:
        is_no_regret: Whether every learner has a sublinear bound under its step size.
        has_constant_step: Whether some learner's step size did not decrease.
        has_imperfect_feedback: Whether some learner has noisy, late or partial feedback.
        has_reached_gap: Whether the run stopped at its `until_gap`.
    """

    is_no_regret: bool = False
    has_constant_step: bool = False
    has_imperfect_feedback: bool = False
    has_reached_gap: bool = False


@dataclass(frozen=True)
class RegretStatistics:
    """Regret against one kind of comparator, at a few rounds that end with the last.

    Attributes:
        rounds: The rounds, in ascending order.
        regrets: The regret up to each round, against the comparator of that round.
        bounds: The bound up to each round, all against the last comparator.
        reference_bound: The bound of adaptive gradient descent in the last round.
        tolerance: The rounding error of `regrets`.
        comparator: The last round's comparator.
        has_theorem: Whether `bounds` are the learners' own, and not the reference bound.
        is_constant_game: Whether every round had the same map.
        unlisted_route_cost: The part of the last bound that is due to routes that no list has.
        traits: The learners' and the run's other properties.
    """

    rounds: Floats
    regrets: Floats
    bounds: Floats
    reference_bound: float
    tolerance: float
    comparator: Comparator
    has_theorem: bool
    is_constant_game: bool
    unlisted_route_cost: float
    traits: RunTraits

    @property
    def is_within_bound(self) -> bool:
        return bool(self.regrets[-1] <= self.bounds[-1] + self.tolerance)

    @property
    def is_positive(self) -> bool:
        return bool(self.regrets[-1] > self.tolerance)

    @cached_property
    def growth(self) -> Growth | None:
        if not self.is_positive or self.rounds[-1] < MIN_ROUND_COUNT:
            return None
        # No regret is a claim about the upper envelope, which also has a logarithm.
        return fit_growth(self.rounds, np.maximum.accumulate(self.regrets))

    @cached_property
    def slopes(self) -> Floats:
        """Regret per round in each of the last four intervals."""
        return (np.diff(self.regrets) / np.diff(self.rounds))[-4:]

    @cached_property
    def linear_part(self) -> float:
        """Regret per round times the rounds if it is steady at the end of the run, and else 0.

        An initial transient hides such a term from `growth`.
        """
        slopes = self.slopes
        if len(slopes) < 4 or slopes.max() > _MAX_STEADY_RATIO * slopes.min():
            return 0.0
        total = float(slopes[-1] * self.rounds[-1])
        is_steady = slopes[2:].sum() >= _MIN_STEADY_DECAY * slopes[:2].sum()
        is_significant = total > max(self.tolerance, 1e-4 * abs(self.regrets[-1]))
        return total if is_steady and is_significant else 0.0

    @property
    def is_guaranteed(self) -> bool:
        return self.has_theorem and self.traits.is_no_regret

    @property
    def has_linear_term(self) -> bool:
        """Whether `linear_part` is large enough to decide the verdict."""
        if not self.is_guaranteed:
            return self.linear_part > 0
        # A sublinear theorem outweighs a small linear term, which lasts until the step decays.
        # Estimation errors make regret a random walk, whose steps can look steady by chance.
        is_informative = self.is_positive and not self.traits.has_imperfect_feedback
        return is_informative and bool(self.linear_part > self.regrets[-1] / 2)

    @property
    def has_linear_bound(self) -> bool:
        if min(self.bounds[-2:]) <= 0:
            return False
        exponent = np.diff(np.log(self.bounds[-2:])) / np.diff(np.log(self.rounds[-2:]))
        return bool(exponent[0] >= LINEAR_EXPONENT_THRESHOLD)


def classify_regret(cases: Sequence[RegretStatistics], monotonicity: str) -> Verdict:
    """Return the least favorable verdict among `cases`, for maps that are monotone.

    Args:
        cases: The statistics of the analysis's comparator, and then of the worst case.
        monotonicity: A sentence on how monotonicity was established.
    """
    conclusions = map(_classify_statistics, reversed(cases))
    label, conclusion = max(conclusions, key=lambda pair: _VERDICTS_BY_SEVERITY.index(pair[0]))
    growth = next((case.growth for case in reversed(cases) if case.growth), None)
    if label == "holds" and growth and growth.exponent >= LINEAR_EXPONENT_THRESHOLD:
        growth = None  # the fit describes the rounds before play converged
    return Verdict(label, [monotonicity, *describe_regret(cases), conclusion], growth)


def is_worst_case_distinct(regret: float, worst_case_regret: float) -> bool:
    """Return whether joint regret understates the worst case enough to show both."""
    return worst_case_regret - regret > 0.01 * abs(worst_case_regret)


def describe_regret(cases: Sequence[RegretStatistics]) -> list[str]:
    """Return the sentences that state the measured regret and its bound."""
    reasons = list(map(_format_statistics, cases))
    if not cases[0].has_theorem:
        reasons.append(
            "These learners state no regret bound, so the reference bound is what adaptive "
            "gradient descent would have guaranteed."
        )
    if not cases[0].comparator.is_global:
        reasons.append("The fixed strategy is only a local optimum, so regret may be understated.")
    return reasons


def _format_statistics(statistics: RegretStatistics) -> str:
    comparator = statistics.comparator
    radius = f" within {comparator.radius:.3g} of the start" if comparator.radius else ""
    relation = "under" if statistics.is_within_bound else "over"
    bound_name = "the theorem's bound" if statistics.has_theorem else "the reference bound"
    trend = f" It grows like {statistics.growth}." if statistics.growth else ""
    if _has_stopped_growing(statistics):
        trend = " It has stopped growing."
    elif _has_reached_gap(statistics):
        trend *= _is_sublinear(statistics.growth)
    elif statistics.has_linear_term and statistics.rounds[-1] >= MIN_ROUND_COUNT:
        trend = (
            f" Since round {statistics.rounds[-5]:,.0f} it has risen steadily, by about "
            f"{format_number(float(statistics.slopes.mean()))} a round."
        )
    if not statistics.is_positive and not statistics.has_linear_term:
        trend = " The players did at least as well as that strategy."
    return (
        f"Against {_COMPARATOR_DESCRIPTIONS[comparator.kind]}{radius}, joint regret is "
        f"{format_number(statistics.regrets[-1])}, {relation} {bound_name} of "
        f"{format_number(statistics.bounds[-1])}.{trend}"
    )


def _classify_statistics(statistics: RegretStatistics) -> tuple[str, str]:
    if statistics.has_theorem and not statistics.is_within_bound:
        return "violated", "Regret exceeds the bound that the learners state."
    if _has_stopped_growing(statistics):
        return "holds", "The game is fixed, and regret has stopped growing."
    if _has_reached_gap(statistics):
        return "holds", "The game is fixed, and play reached the requested gap."
    if statistics.rounds[-1] < MIN_ROUND_COUNT:
        return "inconclusive", f"The run is too short: play {MIN_ROUND_COUNT} rounds or more."
    if len(statistics.rounds) < _MIN_POINT_COUNT:
        limit = int(statistics.rounds[-1]) // 10
        return "inconclusive", f"Too few rounds were kept to fit growth: set every={limit} or less."
    growth, traits, is_guaranteed = statistics.growth, statistics.traits, statistics.is_guaranteed
    if statistics.has_linear_term:
        return _classify_linear_regret(statistics, is_certain=True)
    if growth and growth.exponent >= LINEAR_EXPONENT_THRESHOLD:
        is_certain = growth.exponent - growth.uncertainty >= LINEAR_EXPONENT_THRESHOLD
        return _classify_linear_regret(statistics, is_certain)
    if is_guaranteed and not statistics.has_linear_bound:
        return "holds", "Regret and its bound are sublinear, so regret per round tends to zero."
    if traits.has_constant_step and not statistics.is_constant_game and not is_guaranteed:
        return "inconclusive", (
            "The game changes, so with a constant step the bound grows linearly, which does not "
            "show no regret. Use a decreasing step."
        )
    is_plausible = growth is not None and growth.exponent < 0.75 and statistics.is_within_bound
    if is_guaranteed or is_plausible or _is_sublinear(growth) or not statistics.is_positive:
        return "holds", "On the evidence of this run, regret per round tends to zero."
    return "inconclusive", "Regret is too irregular to tell from linear growth: play more rounds."


def _classify_linear_regret(statistics: RegretStatistics, is_certain: bool) -> tuple[str, str]:
    """Decide whether linear growth is the learners' behavior, or a transient."""
    traits, regret = statistics.traits, statistics.regrets[-1]
    if statistics.unlisted_route_cost > max(regret, statistics.linear_part) / 2 > 0:
        return "inconclusive", (
            'The route lists omit cheaper routes, so regret grows linearly. Use routes="grow", or '
            "longer lists."
        )
    if traits.has_imperfect_feedback:
        # The reference bound omits the estimation error, and a random walk can look linear.
        growth = statistics.growth
        is_certain &= bool(statistics.linear_part and growth and growth.uncertainty <= 0.05)
    is_excessive = regret > statistics.reference_bound + statistics.tolerance
    if statistics.has_theorem:
        # While its own bound is sublinear, a learner is slow but not wrong.
        is_unprotected = statistics.has_linear_bound and not traits.is_no_regret
        is_excessive = is_unprotected and (is_excessive or traits.has_constant_step)
    if is_certain and is_excessive and statistics.is_positive:
        cause = " The step is constant: use a decreasing one." * traits.has_constant_step
        return "violated", f"Regret grows linearly, so regret per round stays positive.{cause}"
    if statistics.comparator.radius and is_certain:
        return "inconclusive", (
            "Regret grows linearly against a strategy at the search radius. Bound the players' "
            "sets, or check that the game has an equilibrium."
        )
    if not is_certain:
        return "inconclusive", "Regret cannot yet be told from linear growth: play more rounds."
    if traits.has_constant_step and not statistics.is_constant_game:
        return "inconclusive", (
            "With a constant step regret grows linearly, although it is still small. Use a "
            "decreasing step."
        )
    return "inconclusive", (
        "Regret per round has stopped falling, but regret is still small, so this may be a "
        "transient: play more rounds."
    )


def _has_reached_gap(statistics: RegretStatistics) -> bool:
    """Return whether a fixed game's run reached its gap, with a theorem or no linear growth."""
    if not (statistics.is_constant_game and statistics.traits.has_reached_gap):
        return False
    is_sublinear = statistics.growth is None or _is_sublinear(statistics.growth)
    return statistics.has_theorem or (is_sublinear and not statistics.linear_part)


def _has_stopped_growing(statistics: RegretStatistics) -> bool:
    is_measurable = statistics.rounds[-1] >= MIN_ROUND_COUNT and len(statistics.slopes)
    if not (statistics.is_constant_game and is_measurable):
        return False
    late_growth = abs(statistics.slopes[-1]) * statistics.rounds[-1]
    return bool(late_growth <= max(1e-4 * statistics.regrets[-1], statistics.tolerance))


def _is_sublinear(growth: Growth | None) -> bool:
    return growth is not None and growth.exponent + growth.uncertainty < LINEAR_EXPONENT_THRESHOLD
