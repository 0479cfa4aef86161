import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import linprog, minimize

import omo_agents as omo
from omo_agents.sets.product import stack_sets

SETS = {
    "box": lambda: omo.Box([-1, 0, 2], [1, 0, 5], start=[0.5, 0, 3]),
    "ball": lambda: omo.Ball(3, radius=2, middle=[1, -1, 0], start=[1, 0, 0]),
    "entropic simplex": lambda: omo.Simplex(4, total=3, start=[1, 0.5, 0.5, 1]),
    "euclidean simplex": lambda: omo.Simplex(4, total=3, geometry="euclidean"),
    "entropic spectrahedron": lambda: omo.Spectrahedron(3, trace=2),
    "euclidean spectrahedron": lambda: omo.Spectrahedron(3, trace=2, geometry="euclidean"),
    "product": lambda: omo.Product(omo.Box(0, 1), omo.Simplex(3), omo.Simplex(2), omo.Ball(2)),
}


@pytest.fixture(params=SETS)
def space(request):
    return SETS[request.param]()


@pytest.fixture
def sample_vector(space):
    rng = np.random.default_rng(0)
    return lambda: rng.normal(size=space.dimension)


def is_inside(space, x):
    return np.allclose(space.project(x), x, atol=1e-9)


def test_project_satisfies_variational_inequality(space, sample_vector):
    for _ in range(30):
        outside, other = 3 * sample_vector(), space.project(3 * sample_vector())
        nearest = space.project(outside)
        assert is_inside(space, nearest)
        assert (outside - nearest) @ (other - nearest) <= 1e-9


def test_prox_satisfies_three_point_inequality(space, sample_vector):
    for _ in range(30):
        x, u, step = space.mirror(sample_vector()), space.mirror(sample_vector()), sample_vector()
        moved = space.prox(x, step)
        slack = space.divergence(u, x) - space.divergence(u, moved) - space.divergence(moved, x)
        assert step @ (u - moved) <= slack[0] + 1e-9


def test_mirror_equals_prox_from_centre(space, sample_vector):
    scores = sample_vector()
    assert space.mirror(scores) == pytest.approx(space.prox(space.centre, scores))
    assert space.mirror(0 * scores) == pytest.approx(space.centre)


def test_normalize_scores_preserves_mirror_image(space, sample_vector):
    x, scores = space.normalize_scores(5 * sample_vector())
    assert space.mirror(scores) == pytest.approx(x)


def test_local_and_dual_norms_bound_step_gain(space, sample_vector):
    for _ in range(50):
        x, u, gradient = (
            space.mirror(sample_vector()),
            space.mirror(3 * sample_vector()),
            sample_vector(),
        )
        gain = gradient @ (x - u) - space.divergence(u, x)[0]
        squared_local_norm = space.compute_squared_local_norm(gradient, x)[0]
        assert gain <= squared_local_norm / 2 + 1e-9
        assert (
            squared_local_norm
            <= space.dual_norm(gradient)[0] ** 2 / space.strong_convexity[0] + 1e-9
        )


def test_best_response_is_optimal_and_within_range(space, sample_vector):
    for _ in range(30):
        cost, other = sample_vector(), space.project(9 * sample_vector())
        best = space.best_response(cost)
        assert is_inside(space, best)
        assert cost @ best <= cost @ other + 1e-9
        assert space.divergence(best, space.centre) <= space.regularizer_range + 1e-9


def test_large_scores_give_best_response(space, sample_vector):
    cost = sample_vector()
    x, dual_point = space.normalize_scores(-1e12 * cost)
    assert x == pytest.approx(space.best_response(cost), abs=1e-9)
    assert np.isfinite(dual_point).all()
    assert is_inside(space, space.prox(x, 1e12 * cost))


def test_inner_ball_is_feasible(space, sample_vector):
    middle, radius = space.inner_ball(1.0)
    assert radius > 0
    for _ in range(30):
        direction = space.project_onto_tangent_space(sample_vector())
        assert is_inside(space, middle + radius * direction / np.linalg.norm(direction))


@pytest.mark.parametrize("geometry", ["entropy", "euclidean"])
def test_simplex_mirror_is_shift_invariant(geometry):
    simplex, scores = omo.Simplex(3, geometry=geometry), np.array([0.0, 0.25, 0.5])
    assert simplex.mirror(scores + 1e12) == pytest.approx(simplex.mirror(scores), abs=1e-12)


def test_simplex_matches_scipy_solvers():
    simplex, y = omo.Simplex(6, total=2.5), np.random.default_rng(1).normal(size=6)
    nearest = minimize(
        lambda x: (x - y) @ (x - y),
        simplex.centre,
        bounds=[(0, None)] * 6,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 2.5},
        tol=1e-12,
    )
    assert simplex.project(y) == pytest.approx(nearest.x, abs=1e-6)
    assert simplex.best_response(y) == pytest.approx(linprog(y, A_eq=[[1] * 6], b_eq=[2.5]).x)


def test_spectrahedron_mirror_matches_matrix_exponential():
    scores = np.random.default_rng(2).normal(size=(3, 3))
    power = expm((scores + scores.T) / 2)
    image = omo.Spectrahedron(3, trace=2).mirror(scores.ravel())
    assert image == pytest.approx((2 * power / np.trace(power)).ravel())


def test_orthant_best_response_to_negative_cost_is_infinite():
    orthant = omo.Orthant(2)
    assert list(orthant.project(np.array([-1e12, 1e12]))) == [0, 1e12]
    assert list(orthant.best_response(np.array([1.0, -1.0]))) == [0, np.inf]


def test_stacked_set_matches_individual_sets():
    sets = [build() for build in SETS.values() for _ in range(2)]
    stacked, rng = stack_sets(sets), np.random.default_rng(3)
    scores = [rng.normal(size=member.dimension) for member in sets]
    for method in ("mirror", "project", "best_response", "dual_norm", "compute_squared_local_norm"):
        individual_results = [
            getattr(member, method)(member_scores)
            for member, member_scores in zip(sets, scores, strict=True)
        ]
        assert np.array_equal(
            getattr(stacked, method)(np.concatenate(scores)), np.concatenate(individual_results)
        )


@pytest.mark.parametrize(
    ("build", "expected_message"),
    [
        (lambda: omo.Box([0, 3], [1, 2]), r"low\[1\] is 3"),
        (lambda: omo.Box([0, 0], [1, 2, 3]), "low must be 3 numbers"),
        (lambda: omo.Box(0, 1, start=2), "start must lie in the set"),
        (lambda: omo.Orthant(0), "dimension must be a whole number"),
        (lambda: omo.Ball(2, radius=-1), "radius must be a positive"),
        (lambda: omo.Simplex(2, total=0), "total must be a positive"),
        (lambda: omo.Simplex(2, start=[1, 0]), "all positive"),
        (lambda: omo.Simplex(2, geometry="kl"), "geometry must be"),
        (lambda: omo.Product([omo.Box(0, 1)]), "Product takes"),
    ],
)
def test_invalid_argument_raises_input_error(build, expected_message):
    with pytest.raises(omo.InputError, match=expected_message):
        build()


#: The number of vectors that each public method takes.
VECTOR_METHODS = dict.fromkeys(
    [
        "project",
        "mirror",
        "compute_dual_point",
        "normalize_scores",
        "dual_norm",
        "best_response",
        "project_onto_tangent_space",
        "totals",
    ],
    1,
) | dict.fromkeys(["prox", "divergence", "inner"], 2)
ALL_SETS = SETS | {
    "convex": lambda: omo.ConvexSet(3, lambda x: [x >= 0, x <= 1]),
    "stacked": lambda: stack_sets([omo.Box(0, 1), omo.Simplex(3)]),
}


@pytest.mark.parametrize("name", ALL_SETS)
def test_wrong_vector_shape_raises_input_error(name):
    space = ALL_SETS[name]()
    size, valid = space.dimension, space.centre
    for invalid in map(np.ones, [0, 1, size - 1, size + 1, (size, 1), (1, size)]):
        calls = [
            (method, [invalid if index == invalid_index else valid for index in range(count)])
            for method, count in VECTOR_METHODS.items()
            for invalid_index in range(count)
        ]
        weights = np.ones(space.player_count)
        calls += [
            ("compute_squared_local_norm", [invalid, valid]),
            ("combine_blocks", [weights, valid, weights, invalid]),
            ("combine_blocks", [weights[1:], valid, weights, valid]),
        ]
        for method, arguments in calls:
            with pytest.raises(omo.InputError, match="must have shape"):
                getattr(space, method)(*arguments)


def test_list_is_accepted_as_vector():
    assert omo.Simplex(3).project([1, 1, 0]) == pytest.approx([0.5, 0.5, 0])


def test_mirror_scaled_follows_a_new_start_and_new_bounds():
    orthant, factors, scores = omo.Orthant(2), np.array([2.0]), np.array([-1.0, 3.0])
    assert orthant.mirror_scaled(factors, scores).tolist() == [0, 6]
    assert orthant.with_start(np.array([5.0, 1.0])).mirror_scaled(factors, scores).tolist() == [
        3,
        7,
    ]
    assert orthant.truncate_to_radius(4).mirror_scaled(factors, scores).tolist() == [0, 4]


def test_threaded_logit_map_equals_each_players_own():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 9, 30_000)
    space = omo.Simplex.from_block_sizes(sizes, rng.uniform(1, 2, len(sizes)))
    scores = rng.normal(size=space.dimension)
    expected = [
        space.select_players(players).mirror(scores[space.get_coordinate_indices(players)])
        for players in np.split(np.arange(len(sizes)), 3)
    ]
    assert np.array_equal(space.mirror(scores), np.concatenate(expected))
