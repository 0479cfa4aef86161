from dataclasses import dataclass

import numpy as np
import pytest
from support.fitting import fit_exponent
from support.small_games import (
    make_adversarial_game,
    make_linear_game,
    make_mixed_players,
    make_random_game,
    make_simplex_players,
)

import omo_agents as omo
from omo_agents.learners.registry import LEARNER_ALIASES, get_learner_class

RULES = list(LEARNER_ALIASES)
STEPPED = [rule for rule in RULES if issubclass(rule, omo.SteppedLearner)]
WITH_BOUNDS = [
    omo.DualAveraging(),
    omo.DualAveraging("published"),
    omo.DualAveraging(lambda t: t**-0.5),
    omo.GradientDescent(),
    omo.MirrorDescent(0.05),
    omo.LazyMirrorDescent("published"),
    omo.OptimisticMirrorDescent(),
    omo.OptimisticDualAveraging(),
    omo.OptimisticDualAveraging("published"),
    omo.DualExtrapolation(),
    omo.MirrorProx(),
    omo.RegretMatchingPlus(),
]


def get_trajectory(game, learner, rounds=40, **options):
    return omo.play(game, learner, rounds, every=1, **options).trajectory


def test_ogd_and_omomd_match_manual_calculation():
    line = {"a": omo.Box(-1, 1)}
    nature = omo.Scheduled([omo.AffineGame([[0]], [z], line) for z in (-2, 1, 0)])
    game = nature.games[0].against(nature)
    assert get_trajectory(game, omo.GradientDescent(1.0), 3).ravel().tolist() == [0, 1, 0]
    assert get_trajectory(game, omo.OnlineMonotoneMirrorDescent(1.0), 3).ravel().tolist() == [
        0,
        1,
        1,
    ]


def test_expweight_matches_closed_form():
    cost = np.array([1.0, 0.0, 0.4])
    weights = np.exp(-0.3 * np.outer(np.arange(40), cost))
    played = get_trajectory(make_linear_game(cost), omo.ExpWeight(0.3))
    assert played == pytest.approx(weights / weights.sum(axis=1, keepdims=True))


def test_extragradient_matches_korpelevich_iteration():
    game = make_random_game(0, {"a": omo.Box([-1] * 3, 1), "b": omo.Box([0] * 2, 1)})
    base, project = game.space.centre, game.space.project
    for played in get_trajectory(game, omo.Extragradient(0.2)):
        assert played == pytest.approx(project(base - 0.2 * game(base)))
        base = project(base - 0.2 * game(played))


@pytest.mark.parametrize("step", [None, 0.1, lambda t: 1 / t])
@pytest.mark.parametrize("name", ["rock-paper-scissors", "quantum-pennies"])
def test_lazy_equals_eager_with_entropy(name, step):
    game = omo.load(name)
    eager = get_trajectory(game, omo.EntropicDescent(step))
    assert get_trajectory(game, omo.ExpWeight(step)) == pytest.approx(eager, abs=1e-10)
    assert np.ptp(eager, axis=0).max() > 0.01


@pytest.mark.parametrize("name", ["rotation", "matching-pennies", "quantum-pennies"])
def test_descent_cycles_and_optimistic_converges(name):
    game = omo.load(name)
    plain = omo.play(game, omo.MirrorDescent(), 3000, every=10)
    assert min(plain.errors[100:]) > 0.05
    assert omo.play(game, omo.OptimisticMirrorDescent(), 3000).residual < 1e-8


@pytest.mark.parametrize(
    "learner", WITH_BOUNDS, ids=lambda value: repr(value).partition(" at 0x")[0]
)
def test_bound_holds_against_adversaries_and_is_tight(learner):
    for seed in range(3):
        pool = [make_random_game(10 * seed + k, make_simplex_players()) for k in range(3)]
        run = omo.play(pool[0], learner, 200, nature=omo.FarthestEquilibrium(pool))
        worst = run.against("worst-case")
        assert worst.has_theorem
        assert worst.regret_n <= worst.linearised + 1e-9
        assert worst.linearised <= worst.bound
    if (
        not learner.has_extrapolation_step
    ):  # this adversary sees the probe, so it cannot affect the play
        run = omo.play(make_adversarial_game(), learner, 1000)
        assert run.bound / 10 < run.regret <= run.bound < 1000 / 10


def test_omomd_regret_grows_as_square_root():
    run = omo.play(make_adversarial_game(), rounds=5000)
    assert run.verdict.growth.exponent == pytest.approx(0.5, abs=0.05)


def test_published_ogd_meets_published_bound():
    rounds, radius, norm = 400, 1.0, 1.0
    games = [omo.AffineGame([[0]], [z], {"a": omo.Box(-radius, radius)}) for z in (norm, -norm)]
    adversary = omo.FromFunction(lambda _, x: games[int(x[0] < 0)], games)
    learner = omo.GradientDescent(omo.Horizon(gradient_bound=norm))
    run = omo.play(games[0], learner, rounds, nature=adversary, every=1)
    assert run.trajectory[1, 0] == pytest.approx(-radius / (norm * np.sqrt(2 * rounds)))
    assert 0 < run.regret <= radius * norm * np.sqrt(2 * rounds)


def test_published_expweight_regret_is_logarithmic_in_choices():
    choices, rounds = 500, 2000
    learner = omo.ExpWeight(omo.Horizon(gradient_bound=1))
    run = omo.play(make_linear_game(np.arange(choices) > 0), learner, rounds)
    assert 0.1 < run.regret / np.sqrt(rounds * np.log(choices)) < 1.5


@pytest.mark.parametrize(
    "learner",
    [
        omo.OptimisticDualAveraging(),
        omo.OptimisticMirrorDescent(),
        omo.DualExtrapolation("published"),
        omo.MirrorProx("published"),
    ],
    ids=lambda value: repr(value).partition(" at 0x")[0],
)
def test_optimistic_regret_is_bounded_in_fixed_zero_sum_game(learner):
    game = make_random_game(1, make_simplex_players(), curvature=0)
    early, late = (omo.play(game, learner, t).against("worst-case") for t in (500, 5000))
    assert 0 < late.regret_n < 1.2 * early.regret_n


def test_anchored_residual_has_rate_one_over_t():
    # Rotations at many speeds, so that no rule converges linearly.
    speeds = np.diag(np.geomspace(1e-4, 1, 20))
    players = {name: omo.Box([-np.inf] * 20, np.inf, start=1) for name in "ab"}
    game = omo.AffineGame(np.kron([[0, 1], [-1, 0]], speeds), 0, players)
    anchored, plain = (
        omo.play(game, rule, 3000, every=300)
        for rule in (omo.AnchoredGradient(), omo.OptimisticMirrorDescent(omo.Smooth(6**-0.5)))
    )
    assert fit_exponent(anchored.kept_rounds[1:], anchored.errors[1:]) < -0.9
    assert fit_exponent(plain.kept_rounds[1:], plain.errors[1:]) > -0.7


@pytest.mark.parametrize("rule", [omo.GradientDescent, omo.LazyGradientDescent, omo.DualAveraging])
def test_average_converges_under_noise(rule):
    game = make_random_game(2, make_mixed_players(), skew=0)
    best = omo.solve(game).x

    def compute_excess(rounds):
        runs = (omo.play(game, omo.Noisy(rule(), 1.0), rounds, seed) for seed in range(4))
        return np.mean([game.integral(best, run.average) for run in runs])

    assert fit_exponent([100, 3000], [compute_excess(100), compute_excess(3000)]) < -0.45


@pytest.mark.parametrize(
    ("name", "rounds"),
    [(f"mln-example-{n}", 5000) for n in (1, 2)]
    + [(f"supply-chain-example-{n}", 30_000) for n in (1, 2)],
)
def test_optimistic_default_reaches_market_equilibria(name, rounds):
    assert omo.play(omo.load(name), "optimistic", rounds, until_gap=1e-6).reached


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("cost", "length"), [(3600, 1), (1, 1000)])
def test_default_step_is_unit_invariant(rule, cost, length):
    game = make_random_game(3, make_simplex_players())
    players = {
        n: omo.Simplex(s.dimension, length * s.total[0]) for n, s in make_simplex_players().items()
    }
    scaled = omo.AffineGame(cost / length * game.matrix.toarray(), cost * game.offset, players)
    assert get_trajectory(scaled, rule(), 20) / length == pytest.approx(
        get_trajectory(game, rule(), 20), abs=1e-6
    )


@pytest.mark.parametrize("learner", ["omomd", "ogd", "optimistic", "extragradient", "anchored"])
def test_default_step_is_unit_invariant_on_unbounded_set(learner):
    game = omo.load("mln-example-1")
    scaled = omo.AffineGame(3.6 * game.matrix.toarray(), 3600 * game.offset, game.players)
    assert get_trajectory(scaled, learner) / 1000 == pytest.approx(
        get_trajectory(game, learner), abs=1e-6
    )


@pytest.mark.parametrize("rule", STEPPED)
def test_published_step_reduces_potential(rule):
    game = make_random_game(4, make_simplex_players(), skew=0)
    best = omo.solve(game).x
    run = omo.play(game, rule("published"), 1000)
    assert game.integral(best, run.average) < game.integral(best, game.space.centre) / 10


def test_play_accepts_one_rule_per_player():
    game = make_random_game(5, make_mixed_players())
    run = omo.play(game, {"a": "ogd", "b": omo.RegretMatchingPlus(), "*": "mirror-prox"}, 2000)
    assert run.queries == 4000
    assert run.x == pytest.approx(omo.solve(game).x, abs=0.02)
    assert list(run.tables()["own_regret"]["learner"]) == ["ogd", "regret-matching+", "mirror-prox"]


@dataclass(frozen=True)
class FollowTheLeader(omo.Learner):
    def start(self, context):
        return omo.State(x=context.space.centre, total=0.0)

    def update(self, context, state, feedback):
        state.total = state.total + feedback.gradient
        state.x = context.space.best_response(state.total)


def test_custom_rule_needs_only_start_and_update():
    assert list(omo.play(make_linear_game([2, 1, 3]), FollowTheLeader(), 5).x) == [0, 1, 0]


def test_infeasible_play_raises():
    class InfeasibleLearner(FollowTheLeader):
        def update(self, context, state, feedback):
            state.x = state.x - feedback.gradient

    with pytest.raises(omo.PlayError, match="'chooser' played outside its set in round 2"):
        omo.play(make_linear_game([2, 1, 3]), InfeasibleLearner())


@pytest.mark.parametrize(
    ("scenario", "learner", "missing", "supported"),
    [
        ("mln", "expweight", "no entropy geometry", "ogd"),
        ("mln", "regret-matching+", "a simplex", "optimistic"),
        ("mln", "best-response", "a bounded set", "omomd"),
        ("mln", omo.UnderGrad("published"), "a bounded set", "omomd"),
        ("braess", "ogd", "euclidean", "adaweight"),
    ],
)
def test_unsupported_set_raises_before_first_round(scenario, learner, missing, supported):
    with pytest.raises(omo.InputError, match=f"(?i){missing}.*Rules that fit: .*{supported}"):
        omo.Coordinator(omo.load(scenario), learner)


def test_nonfinite_feedback_error_names_player_and_round():
    players = {"a": omo.Box(0, 9), "b": omo.Box(0, 9)}
    game = omo.MapGame(lambda x: [-1, np.nan if x[1] == 2 else -1], players)
    with pytest.raises(omo.PlayError, match="feedback of player 'b' is nan in round 3"):
        omo.play(game, omo.GradientDescent(1.0))


def test_get_learner_class_ignores_case_and_punctuation():
    assert get_learner_class("Ada_Weight") is omo.AdaWeight
    with pytest.raises(omo.InputError, match="did you mean 'adaweight'"):
        get_learner_class("adawieght")


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: omo.MirrorDescent(-1), "step"),
        (lambda: omo.MirrorDescent("fast"), "published"),
        (lambda: omo.MirrorDescent(omo.Adaptive(boldness=-1)), "boldness"),
        (lambda: omo.MirrorDescent(omo.Smooth(0)), "share"),
        (lambda: omo.play(omo.load("rotation"), omo.MirrorDescent), r"write MirrorDescent\(\)"),
        (lambda: omo.play(omo.load("rotation"), {"nobody": "ogd"}), "key 'nobody'"),
        (lambda: omo.play(omo.load("rotation"), rounds=0), "rounds"),
        (lambda: omo.play("mln"), "game must be a game"),
    ],
)
def test_invalid_argument_error_names_argument(call, expected_message):
    with pytest.raises(omo.InputError, match=expected_message):
        call()


@pytest.mark.parametrize("rule", RULES)
def test_rule_docstring_states_theory(rule):
    for heading in ("Update:", "Assumes:", "Guarantee:", "Source:"):
        assert heading in rule.__doc__


def test_update_returning_state_raises():
    class ReturningLearner(omo.Learner):
        def start(self, context):
            return omo.State(x=context.space.centre)

        def update(self, context, state, feedback):
            return omo.State(x=state.x)

    with pytest.raises(omo.PlayError, match="must change `state`"):
        omo.play(make_linear_game([1, 2]), ReturningLearner())


def test_in_place_update_does_not_modify_set():
    class MutatingLearner(omo.Learner):
        def start(self, context):
            return omo.State(x=context.space.centre)

        def update(self, context, state, feedback):
            state.x[:] = context.space.project(state.x - feedback.gradient)

    game = make_linear_game([1, 2])
    assert omo.play(game, MutatingLearner(), 5).x == pytest.approx([1, 0])
    assert game.space.centre == pytest.approx([0.5, 0.5])


def test_constant_step_function_is_inconclusive():
    run = omo.play(omo.load("mln"), omo.GradientDescent(lambda _: 0.01))
    assert run.verdict == "inconclusive"


def test_game_without_equilibrium_is_inconclusive():
    assert omo.play(omo.AffineGame([[0]], [-1], {"a": omo.Orthant(1)})).verdict == "inconclusive"
