import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ray import cloudpickle

import omo_agents as omo
from omo_agents.models import classics

LOW, HIGH = np.array([0, 0, -1, -2]), np.array([1, 3, 1, -2])
#: Sets whose operations have closed forms, each with the same set as constraints.
CLOSED_FORM_SETS = {
    "box": (omo.Box(LOW, HIGH), lambda x: [x >= LOW, x <= HIGH]),
    "ball": (omo.Ball(4, 2.0), lambda x: [cp.norm(x) <= 2]),
    "squares": (omo.Ball(4, 2.0), lambda x: [cp.sum_squares(x) <= 4]),
    "tiny ball": (omo.Ball(4, 1e-5), lambda x: [cp.norm(x) <= 1e-5]),
    "simplex": (omo.Simplex(4, geometry="euclidean"), lambda x: [x >= 0, cp.sum(x) == 1]),
    "spectrahedron": (
        omo.Spectrahedron(2, geometry="euclidean"),
        lambda x: [x.reshape((2, 2), order="C") >> 0, x[1] == x[2], x[0] + x[3] == 1],
    ),
}
ROWS = np.random.default_rng(0).normal(size=(12, 4))
GENERAL_CONSTRAINTS = {
    "polytope": lambda x: [ROWS @ x <= 1, cp.abs(x) <= 3],
    "cut ellipsoid": lambda x: [ROWS[:2] @ x <= 1, [1, 2, 3, 4] @ x**2 <= 2],
    "one-norm": lambda x: [cp.norm1(x) <= 2, cp.sum(x) == 1],
    "log-sum-exp": lambda x: [cp.log_sum_exp(x) <= 3, x >= -2],
    "entropy": lambda x: [cp.sum(cp.entr(x)) >= 0.5, cp.sum(x) == 1],
    "power": lambda x: [cp.sum(cp.power(x, 1.7, approx=False)) <= 1],
    "cone": lambda x: [cp.norm(x[1:]) <= x[0]],
    "paraboloid": lambda x: [cp.sum_squares(x[1:]) <= x[0]],
}


def sample_vectors(count=5):
    return np.random.default_rng(1).normal(size=(count, 4))


def compute_violation(constraints, point):
    return max(np.max(each.violation()) for each in constraints(cp.Constant(point)))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e3, 1e12])
@pytest.mark.parametrize("name", CLOSED_FORM_SETS)
def test_operations_match_closed_forms_at_any_scale(name, scale):
    closed_form, constraints = CLOSED_FORM_SETS[name]
    convex_set = omo.ConvexSet(4, constraints)
    x, accuracy = closed_form.mirror(sample_vectors()[0] / 3), 1e-10 * closed_form.diameter[0]
    for scores in scale * sample_vectors():
        point = closed_form.mirror(scores)
        assert_allclose(convex_set.mirror(scores), point, rtol=0, atol=accuracy)
        assert_allclose(
            convex_set.prox(x, scores), closed_form.prox(x, scores), rtol=0, atol=accuracy
        )
        best = closed_form.best_response(scores)
        assert_allclose(convex_set.best_response(scores), best, rtol=0, atol=accuracy)
        assert_allclose(convex_set.divergence(point, x), closed_form.divergence(point, x))
        assert_allclose(convex_set.dual_norm(scores), np.linalg.norm(scores))


def test_mirror_resolves_differences_of_large_scores():
    closed_form, constraints = CLOSED_FORM_SETS["simplex"]
    convex_set = omo.ConvexSet(4, constraints)
    for scores in 1e12 + sample_vectors():
        point = convex_set.mirror(scores)
        assert_allclose(point, closed_form.mirror(scores), atol=2 * np.spacing(1e12))
        assert compute_violation(constraints, point) <= 1e-12


@pytest.mark.parametrize("name", CLOSED_FORM_SETS)
def test_affine_hull_and_bounds_match_closed_forms(name):
    closed_form, constraints = CLOSED_FORM_SETS[name]
    convex_set = omo.ConvexSet(4, constraints)
    assert convex_set.affine_dimension == closed_form.affine_dimension
    assert_allclose(
        convex_set.project_onto_tangent_space(sample_vectors()[0]),
        closed_form.project_onto_tangent_space(sample_vectors()[0]),
        atol=1e-9,
    )
    assert (
        closed_form.regularizer_range * (1 - 1e-9)
        <= convex_set.regularizer_range
        <= 4.001 * closed_form.regularizer_range
    )
    assert closed_form.diameter * (1 - 1e-9) <= convex_set.diameter <= 2.001 * closed_form.diameter


@pytest.mark.parametrize("name", GENERAL_CONSTRAINTS)
def test_projections_are_feasible_and_nearest(name):
    convex_set = omo.ConvexSet(4, GENERAL_CONSTRAINTS[name])
    outside = 3 * sample_vectors(12)
    points = np.array([convex_set.project(z) for z in outside])
    for z, point in zip(outside, points, strict=True):
        assert compute_violation(GENERAL_CONSTRAINTS[name], point) <= 1e-11
        assert ((points - point) @ (z - point)).max() <= 1e-10
    x = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum_squares(x - outside[0])), GENERAL_CONSTRAINTS[name](x)).solve(
        cp.CLARABEL
    )
    assert_allclose(points[0], x.value, atol=1e-3)


@pytest.mark.parametrize("name", GENERAL_CONSTRAINTS)
def test_projection_derivative_matches_differences(name):
    convex_set, (z, step) = omo.ConvexSet(4, GENERAL_CONSTRAINTS[name]), 2 * sample_vectors(2)
    slope = (convex_set.project(z + 1e-6 * step) - convex_set.project(z - 1e-6 * step)) / 2e-6
    assert_allclose(
        convex_set.compute_projection_jacobian(z, convex_set.project(z)).multiply_vector(step),
        slope,
        atol=1e-6,
    )


@pytest.mark.parametrize("name", GENERAL_CONSTRAINTS)
def test_inner_ball_is_feasible_and_not_degenerate(name):
    convex_set = omo.ConvexSet(4, GENERAL_CONSTRAINTS[name])
    ball_centre, radius = convex_set.inner_ball(1.0)
    assert radius > 0.02
    for direction in map(convex_set.project_onto_tangent_space, sample_vectors(20)):
        edge = ball_centre + radius * direction / np.linalg.norm(direction)
        assert compute_violation(GENERAL_CONSTRAINTS[name], edge) <= 1e-9


@pytest.mark.parametrize("name", ["polytope", "cut ellipsoid", "cone", "paraboloid"])
def test_centre_is_exactly_zero_if_feasible(name):
    assert not omo.ConvexSet(4, GENERAL_CONSTRAINTS[name]).centre.any()


def test_truncate_to_radius_bounds_only_unbounded_axes():
    convex_set = omo.ConvexSet(2, lambda x: [x >= 0, x <= [2, np.inf]])
    assert not convex_set.supports_operation("bounded")
    assert convex_set.best_response(np.array([1.0, -1.0]))[1] == np.inf
    assert_allclose(
        convex_set.truncate_to_radius(7.0).best_response(np.array([-1.0, -1.0])), [2, 7]
    )
    assert_allclose(convex_set.mirror(np.array([-1e12, 1e12])), [0, 1e12], atol=1e-3)


def test_large_set_matches_closed_form():
    scores = np.random.default_rng(0).normal(size=400)
    convex_set = omo.ConvexSet(400, lambda x: [x >= 0, cp.sum(x) == 30])
    assert_allclose(convex_set.project(scores), omo.Simplex(400, 30).project(scores), atol=1e-11)


def test_constraints_are_compiled_once(monkeypatch):
    convex_set = omo.ConvexSet(4, GENERAL_CONSTRAINTS["cut ellipsoid"])
    monkeypatch.delattr(cp, "Problem")
    game = omo.AffineGame(np.eye(4), [-5, 1, 2, 0], {"only": convex_set})
    assert_allclose(
        omo.play(game, omo.OptimisticMirrorDescent(), rounds=200).x, omo.solve(game).x, atol=1e-6
    )


@pytest.mark.parametrize(
    "learner",
    [omo.DualAveraging, omo.GradientDescent, omo.OptimisticMirrorDescent, omo.Extragradient],
)
def test_learner_reaches_published_fukushima_solution(learner):
    run = omo.play(classics.fukushima_cut(), learner(), rounds=150)
    assert_allclose(run.x, [0.9168, 0.4850, 0.3303], atol=2e-2)


def test_pickled_copy_is_bit_identical():
    convex_set = omo.ConvexSet(4, GENERAL_CONSTRAINTS["log-sum-exp"])
    points = [convex_set.mirror(scores) for scores in 5 * sample_vectors()]
    copy = cloudpickle.loads(cloudpickle.dumps(convex_set))
    assert_array_equal([copy.mirror(scores) for scores in 5 * sample_vectors()[::-1]], points[::-1])


def test_ray_run_matches_local_run():
    game, learner = classics.fukushima_cut(), omo.OptimisticMirrorDescent()
    remote = omo.play(game, learner, rounds=20, ray=True)
    assert_array_equal(remote.x, omo.play(game, learner, rounds=20).x)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda x: [x >= 1, cp.sum(x) <= 1], "is empty"),
        (lambda x: [x >= 0, cp.norm(x) >= 1], "constraint 1 is not convex"),
        (lambda x: [x == cp.Variable(4, integer=True)], "constraint 0 is not convex"),
        (lambda x: x >= 0, "must return a list"),
        (lambda x: [x[7] >= 0], "failed on 4 variables"),
        ([], "must be a function"),
    ],
)
def test_invalid_constraints_raise_input_error(constraints, message):
    with pytest.raises(omo.InputError, match=message):
        omo.ConvexSet(4, constraints)


def test_infeasible_start_raises_input_error():
    assert_allclose(omo.ConvexSet(2, lambda x: [x >= 0], start=[1, 2]).centre, [1, 2])
    with pytest.raises(omo.InputError, match="start must lie in the set"):
        omo.ConvexSet(2, lambda x: [x >= 0], start=[1, -2])
