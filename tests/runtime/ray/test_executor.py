"""Runs on one cluster of two nodes, with one and two CPUs."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import ray
from support.ray_cluster import assert_runs_equal, call_in_actor, start_cluster
from support.small_games import make_random_game, make_simplex_players

import omo_agents as omo
from omo_agents.runtime.executor_config import ExecutorConfig
from omo_agents.runtime.ray import worker


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(head_cpu_count=1) as cluster:
        cluster.add_node(num_cpus=2)
        yield cluster


@pytest.fixture
def session(cluster):
    """The user's own session."""
    if not ray.is_initialized():
        ray.init(address=cluster.address)
    return cluster


def describe_actors(coordinator):
    """Return the process id, the node id and the thread count of each actor."""

    def describe_actor():
        from threadpoolctl import threadpool_info

        from omo_agents._support.threads import get_thread_count

        thread_counts = [get_thread_count(), *(pool["num_threads"] for pool in threadpool_info())]
        return os.getpid(), ray.get_runtime_context().get_node_id(), max(thread_counts)

    return [call_in_actor(each.actor, describe_actor) for each in coordinator.executor.workers]


def test_address_is_joined_and_cluster_keeps_running(cluster):
    ray.shutdown()
    game = omo.load("mln")
    run = omo.play(game, rounds=30, workers=2, address=cluster.address)
    assert_runs_equal(run, omo.play(game, rounds=30))
    assert not ray.is_initialized()
    assert cluster.remaining_processes_alive()


def test_firms_get_single_threaded_actors_on_all_nodes(session):
    actors = set()

    def record_actors(coordinator, _):
        actors.update(describe_actors(coordinator))

    game = omo.load("mln")
    run = omo.play(game, rounds=50, ray=True, progress=record_actors)
    assert_runs_equal(run, omo.play(game, rounds=50))
    _, node_ids, thread_counts = zip(*actors, strict=True)
    assert (len(actors), len(set(node_ids)), set(thread_counts)) == (5, 2, {1})
    assert ray.is_initialized()


def test_cluster_listens_on_loopback_only(session):
    connections = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # an earlier test's actor may be exiting
            connections += process.net_connections()
    addresses = {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.parametrize("settings", [{}, {"routes": "grow"}], ids=["route-free", "growing lists"])
def test_roads_agree_to_rounding(session, settings):
    game = omo.load("grid-city", **settings)
    expected, run = (omo.play(game, rounds=20, workers=count) for count in (None, 2))
    assert run.x == pytest.approx(expected.x, rel=1e-5, abs=1e-6 * expected.x.max())
    assert run.gap == pytest.approx(expected.gap, rel=1e-3)


def test_road_classes_and_turns_agree_to_rounding(session):
    classes = [
        omo.TrafficClass("car", demand_scale=0.5),
        omo.TrafficClass("truck", demand_scale=0.1, pce=2, banned_links=[40]),
        omo.TrafficClass("habit", demand_scale=0.3),
    ]
    network = omo.load("grid-city").network.with_classes(classes).with_turns({(44, 45, 46): 2})
    game = omo.RoadGame(omo.fix_routes(network, "habit", "free_flow"))
    learners = {"car": "adaweight", "truck": "hedge"}
    expected, run = (omo.play(game, learners, rounds=20, workers=count) for count in (None, 2))
    assert run.x == pytest.approx(expected.x, rel=1e-5, abs=1e-6 * expected.x.max())
    assert run.errors == pytest.approx(expected.errors, rel=1e-3)


def test_shards_share_one_message_whose_size_ignores_the_pair_count(session):
    sizes = set()

    def record_sizes(coordinator, _):
        first, second = (each.replay_log[-1] for each in coordinator.executor.workers)
        assert first is second
        sizes.add(len(first))

    game = omo.load("grid-city")
    omo.play(game, rounds=5, workers=2, progress=record_sizes)
    assert 0 < max(sizes) < 2 * 8 * len(game.network.tail) + 1000


def test_locally_defined_learner_and_game_run_on_actors(session):
    @dataclass(frozen=True)
    class ProjectedGradient(omo.Learner):
        def start(self, context):
            return omo.State(x=context.space.centre)

        def update(self, context, state, feedback):
            state.x = context.space.project(state.x - 0.1 * feedback.gradient)

    game = omo.MapGame(lambda x: x + x**3 - [2, 10], {"a": omo.Box(0, 3), "b": omo.Box(0, 3)})
    assert omo.play(game, ProjectedGradient(), 100, ray=True).x == pytest.approx([1, 2])


def test_learner_exception_reports_player_round_and_traceback(session):
    class RaisingLearner(omo.MirrorDescent):
        def update(self, context, state, feedback):
            if feedback.round == 3 and "p1" in context.names:
                raise ZeroDivisionError("oops")

    with pytest.raises(omo.PlayError, match=r"(?s)'p1' in round 3.*Traceback.*in update.*oops"):
        omo.play(make_random_game(0, make_simplex_players(2)), RaisingLearner(), workers=1)


def test_learner_that_always_kills_its_actor_ends_the_run(session):
    class CrashingLearner(omo.MirrorDescent):
        def update(self, context, state, feedback):
            os._exit(1)

    with pytest.raises(omo.ClusterError, match="died 3 times"):
        omo.play(make_random_game(0, make_simplex_players(2)), CrashingLearner(), workers=1)


def test_killing_actors_at_any_point_changes_no_bit(session, monkeypatch, tmp_path):
    """Actors die between calls, and inside a call both before and after the state has changed."""
    round_count, rng = 12, np.random.default_rng(0)
    stages = ("probe", "before", "after")
    all_points = [(number, stage) for number in range(1, round_count + 1) for stage in stages]
    failure_points = {all_points[index] for index in rng.choice(len(all_points), 6, replace=False)}
    driver_pid = os.getpid()

    def inject_failure(round_number, stage):
        marker = tmp_path / f"{round_number}-{stage}"
        is_due = (round_number, stage) in failure_points and not marker.exists()
        if is_due and os.getpid() != driver_pid:
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    class FaultInjectingLearner(omo.MirrorProx):
        def after_probe(self, context, state, feedback):
            super().after_probe(context, state, feedback)
            inject_failure(feedback.round, "probe")

        def update(self, context, state, feedback):
            inject_failure(feedback.round, "before")
            super().update(context, state, feedback)
            inject_failure(feedback.round, "after")

    monkeypatch.setattr(worker, "_MAX_LOG_BYTES", 2500)
    game = make_random_game(1, make_simplex_players(2))
    learner = omo.Noisy(FaultInjectingLearner(), 0.1)
    coordinator = omo.Coordinator(game, learner, every=1)
    with ExecutorConfig(workers=2).attach_executor(coordinator):
        for round_index in range(round_count):
            if round_index in (0, 7):
                ray.kill(coordinator.executor.workers[rng.integers(2)].actor)
            coordinator.step()
        assert all(len(each.replay_log) < round_count for each in coordinator.executor.workers)
        run = coordinator.result()
    assert len(list(tmp_path.iterdir())) == len(failure_points)
    assert np.array_equal(run.trajectory, omo.play(game, learner, round_count, every=1).trajectory)


def test_asynchronous_run_survives_memory_monitor_and_replays(session):
    @dataclass(frozen=True)
    class SlowLearner(omo.DualAveraging):
        def update(self, context, state, feedback):
            time.sleep(0.05)
            super().update(context, state, feedback)

    game = make_random_game(0, make_simplex_players(2))
    learners = {"p0": SlowLearner(), "p1": "optimistic"}
    coordinator = omo.Coordinator(game, learners, horizon=60, every=1)
    with ExecutorConfig(asynchronous=True, max_staleness=5).attach_executor(coordinator):
        slow_worker = coordinator.executor._executor.workers[0]
        coordinator.step()
        first_actor = slow_worker.actor
        # Ray reports a kill by its memory monitor as this result of the running call.
        slow_worker.reply = ray.put(ray.exceptions.OutOfMemoryError("killed"))
        for _ in range(59):
            coordinator.step()
        assert slow_worker.actor is not first_actor
        run = coordinator.result()
    slow_update_count, fast_update_count = run.schedule.sum(axis=(0, 1))
    assert 10 <= slow_update_count < fast_update_count
    assert_runs_equal(omo.play(game, learners, 60, every=1, schedule=run.schedule), run)


def test_sweep_uses_open_session(session, tmp_path):
    file = tmp_path / "grid.toml"
    file.write_text(
        'scenario = "rotation"\nrounds = 40\n[sweep]\nlearner = ["ogd", "optimistic"]\n'
    )
    assert list(omo.sweep(file).tables["cells"]["status"]) == ["done", "done"]
    assert ray.is_initialized()


def test_node_lost_with_its_reply_changes_no_bit(session):
    """A reply above 100 kB stays on its node until the coordinator fetches it."""
    (node,), size = session.worker_nodes, 20_000
    players = {"a": omo.Orthant(size), "b": omo.Orthant(size)}
    game = omo.MapGame(lambda x: x - 1, players)
    coordinator, expected = omo.Coordinator(game), omo.Coordinator(game)
    with ExecutorConfig(workers=2).attach_executor(coordinator):
        executor, node_ids = coordinator.executor, [a[1] for a in describe_actors(coordinator)]
        assert node.node_id in node_ids
        submit_calls = executor.submit_calls

        def submit_and_remove_node(method, arguments):
            submit_calls(method, arguments)
            if coordinator.round == 3 and session.worker_nodes:
                executor.wait_for_results([0, 1], 2, None)
                session.remove_node(node, allow_graceful=False)

        executor.submit_calls = submit_and_remove_node
        for _ in range(5):
            coordinator.step()
            expected.step()
        assert not session.worker_nodes
        assert np.array_equal(executor.joint_strategy, expected.executor.joint_strategy)
