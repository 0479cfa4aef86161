"""Each default step's regret bound holds against seeded adversaries, and is sublinear."""

import numpy as np
import pytest

import omo_agents as omo
from omo_agents.learners.registry import LEARNER_ALIASES, as_learner
from omo_agents.learners.safeguard import Safeguard
from omo_agents.roads.examples import grid_city
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs
from omo_agents.sets.base import Scales
from omo_agents.sets.product import stack_sets

RULES = [
    aliases[0]
    for rule, aliases in LEARNER_ALIASES.items()
    if rule not in (omo.AcceleWeight, omo.BestResponse)
]
WRAPPED = [
    omo.Noisy("omomd", 2.0),
    omo.Noisy("tracking", 2.0),
    omo.Delayed("optimistic", 5),
    omo.Delayed("tracking", 3),
    omo.Delayed("mirror-prox", 4, random=True),
    omo.Intermittent("ogd", 0.3),
    omo.Intermittent("dual-extrapolation", 0.3),
    omo.Noisy(omo.Intermittent(omo.Delayed("omomd", 2), 0.5), 1.0),
    omo.PayoffOnly("omomd"),
    omo.Bandit("hedge"),
]
SETS = [omo.Simplex(3, 2), omo.Box([-1, 0, 0], [1, 2, 1]), omo.Ball(3)]


def compute_adversarial_costs(t, x, centre, rng):
    """Return a cost for each of four copies of a set: each copy meets another adversary."""
    direction = np.array([1.0, -1.0, 0.0])
    return np.concatenate(
        [
            direction * np.sign((x[:3] - centre[:3]) @ direction + 1e-9),  # opposes the query
            direction * (-1) ** int(np.log(t) / np.log(3)),  # reverses after ever longer phases
            direction * (-1) ** t,
            rng.normal(size=3),
        ]
    )


def play_against_adversaries(learner, single_set, checkpoints):
    """Yield the regret and the bound of each copy at each checkpoint, for several comparators."""
    space = learner.prepare_set(stack_sets([single_set] * 4))
    rule, rng = learner.specialize_for_set(space), np.random.default_rng(0)
    context = omo.Seat(list("abcd"), space, Scales(1.0, 1.0, 1.0), 1000, seed=0)
    state, cost_sum, cumulative_cost = rule.start(context), 0, 0
    assert rule.is_no_regret
    for t in range(1, checkpoints[-1] + 1):
        cost = compute_adversarial_costs(t, state.x, space.centre, rng)
        if rule.has_extrapolation_step:
            rule.after_probe(context, state, omo.Feedback(t, cost))
        round_cost = space.inner(cost, state.x)
        cost_sum, cumulative_cost = cost_sum + cost, cumulative_cost + round_cost
        payoff = -round_cost if rule.reads_payoff else None
        rule.update(context, state, omo.Feedback(t, cost, payoff=payoff))
        if t in checkpoints:
            weight, max_divergence, constant = rule.guarantee(context, state)
            for radius in (1e-9, 3):
                u = space.truncate_to_radius(radius).best_response(cost_sum)
                distance = np.sqrt(space.divergence(u, space.centre)) + np.sqrt(max_divergence)
                yield cumulative_cost - space.inner(cost_sum, u), weight * distance**2 + constant


def list_supported_cases(learners, sets):
    for learner in map(as_learner, learners):
        for space in sets:
            try:
                learner.prepare_set(space)
            except omo.InputError:
                continue
            yield pytest.param(learner, space, id=f"{learner!r:.70}-{type(space).__name__}")


@pytest.mark.parametrize(
    ("learner", "space"),
    [*list_supported_cases(RULES, SETS[:2]), *list_supported_cases(WRAPPED, SETS[::2])],
)
def test_default_bound_holds_and_is_sublinear(learner, space):
    results = list(play_against_adversaries(learner, space, [1, 2, 9, 30, 80, 240, 720]))
    for regret, bound in results:
        assert (regret <= bound + 1e-9).all()
    # Linear growth would multiply the bound by 9, and T^¾ by 5.2.
    assert results[-1][1].sum() < 6 * results[-5][1].sum()


@pytest.mark.parametrize(
    "name", ["omomd", "ogd", "lazy-gradient-descent", "optimistic", "anchored"]
)
def test_bound_holds_on_unbounded_set(name):
    line = omo.Box([-np.inf] * 3, np.inf)
    for regret, bound in play_against_adversaries(as_learner(name), line, [30, 240, 720]):
        assert (regret <= bound + 1e-9).all()


def test_ogd_regret_is_sublinear_when_pushed_away_and_back():
    games = [omo.AffineGame([[0]], [cost], {"a": omo.Box(-np.inf, np.inf)}) for cost in (-1, 1)]

    def compute_regret(round_count):
        nature = omo.Scheduled(games, hold=round_count // 2)
        return omo.play(games[0], "ogd", round_count, nature=nature).against([0.0]).regret_n

    # Without stabilization, regret against the start grows as T^1.5.
    assert compute_regret(4000) < 3 * max(compute_regret(1000), 100)


@pytest.mark.parametrize("name", ["hedge", "mirror-descent", "lazy-mirror-descent"])
def test_entropic_default_recovers_from_one_swap(name):
    players, round_count = {"a": omo.Simplex(2)}, 1000
    games = [omo.AffineGame(np.zeros((2, 2)), cost, players) for cost in ([1, 0], [0, 1])]
    nature = omo.FromFunction(lambda t, _: games[t > round_count // 4], games)
    run = omo.play(games[0], name, round_count, nature=nature)
    assert run.regret <= run.bound <= 4 * np.sqrt(round_count * np.log(2))


def test_safeguard_replaces_a_heuristic_with_linear_regret():
    learner = Safeguard(omo.BestResponse())
    *_, (regret, bound) = play_against_adversaries(learner, SETS[0], [2000])
    # Against the first adversary, best response alone has a regret of 2 in every round.
    assert (regret <= bound).all()
    assert 0.3 * bound[0] < regret[0] < 4000 / 4


def test_published_undergrad_keeps_constant_term_for_small_lipschitz_constant():
    lipschitz, round_count, squared_constant = 1e-4, 100, 1.5
    game = omo.AffineGame([[lipschitz]], [-0.01], {"a": omo.Box(0, 1)})
    excess = game.integral(np.ones(1), omo.play(game, omo.UnderGrad("published"), round_count).x)
    lipschitz_term = 32 * 2**0.5 * squared_constant * lipschitz / round_count**2
    assert lipschitz_term < excess < lipschitz_term + 2 * squared_constant**0.5 / round_count**2


def test_anchored_default_converges_when_slope_is_underestimated():
    def compute_costs(x):
        return np.array([1, 0.1]) * x - 10 + 25 * np.logaddexp(0, 4 * (x - np.array([1e3, 50])))

    game = omo.MapGame(compute_costs, {name: omo.Orthant(1) for name in "ab"})
    errors = omo.play(game, "anchored", 3000, every=500).errors
    assert errors[-1] < errors[1] / 3


@pytest.mark.parametrize(
    "learner",
    [
        *("adaweight", "omomd", "hedge", "mirror-descent", "adaptive-expweight"),
        *("optimistic", "optimistic-dual-averaging", "dual-extrapolation", "mirror-prox"),
        omo.DualAveraging(0.5),
        omo.Noisy("adaweight", 3.0),
        omo.Noisy("omomd", 3.0),
        omo.Delayed("adaweight", 3),
        omo.Intermittent("omomd", 0.5),
    ],
    ids=lambda learner: f"{learner!r:.40}",
)
def test_road_bound_holds_against_adversary(learner):
    network, rng = grid_city(3), np.random.default_rng(0)
    game, learner = omo.RoadGame(network), as_learner(learner)
    rule = learner.specialize_for_set(game.space)
    context = omo.Seat(game.names, game.space, game.get_analytic_scales(), 1000, seed=0)
    state, cost_sum, cumulative_cost, bounds = rule.start(context), 0, 0, {}
    for t in range(1, 361):
        # The links that the query uses most become expensive.
        factors = 1 + 2 * (state.x > np.median(state.x)) + rng.random(len(state.x))
        costs = network.costs.scale_costs(factors)
        if rule.has_extrapolation_step:
            rule.after_probe(context, state, omo.Feedback(t, costs(state.x), state.x))
        cost = costs(state.x)
        cost_sum, cumulative_cost = cost_sum + cost, cumulative_cost + cost @ state.x
        rule.update(context, state, omo.Feedback(t, cost, state.x))
        if t in (1, 2, 10, 40, 120, 360):
            bounds[t] = rule.guarantee(context, state).stability_term[0]
            min_cost = compute_shortest_costs(network, cost_sum) @ network.demand
            assert cumulative_cost - min_cost <= bounds[t]
    if rule.is_no_regret:
        assert bounds[360] < 6 * bounds[40]
