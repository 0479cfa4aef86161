"""Queueing and resources, on a cluster whose head has no CPUs, as KubeRay's often has."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from support.ray_cluster import assert_runs_equal, call_in_actor, start_cluster

import omo_agents as omo
from omo_agents.runtime.ray.tasks import put_object, run_tasks


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(head_cpu_count=0) as cluster:
        ray.init(address=cluster.address)
        yield cluster


@pytest.fixture
def empty_cluster(cluster):
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)
    return cluster


@pytest.fixture
def session(cluster):
    """The cluster with one worker node."""
    if not cluster.worker_nodes:
        add_worker_node(cluster)
    return cluster


def add_worker_node(cluster):
    return cluster.add_node(num_cpus=2, num_gpus=1, resources={"licence": 1})


def get_reservation_states():
    return [entry["state"] for entry in ray.util.placement_group_table().values()]


def run_with_late_resources(job, provide_resources):
    """Return `job()`, and call `provide_resources` once it queues, as an autoscaler would."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        while "PENDING" not in get_reservation_states():
            assert not future.done(), future.result()
            time.sleep(0.05)
        provide_resources()
        return future.result()


def inspect_actors(game, function, **options):
    """Play one round, and return the result of `function` in each actor."""
    results = []

    def call_actors(coordinator, _):
        results[:] = [call_in_actor(each.actor, function) for each in coordinator.executor.workers]

    omo.play(game, rounds=1, ray=True, progress=call_actors, queue_timeout=60, **options)
    return results


def test_timeout_is_announced_and_leaves_the_queue(empty_cluster, caplog):
    with pytest.raises(omo.ClusterError, match=r"queue_timeout=2.5 s \(0 of 0 CPUs are free\)"):
        omo.play(omo.load("rotation"), ray=True, queue_timeout=2.5)
    assert "Waiting for Ray to provide a free CPU" in caplog.text
    assert "PENDING" not in get_reservation_states()


def test_run_waits_for_a_node_and_uses_all_its_threads(empty_cluster):
    def count_threads():
        from omo_agents._support.threads import get_thread_count

        return get_thread_count()

    thread_counts = run_with_late_resources(
        lambda: inspect_actors(omo.load("grid-city"), count_threads),
        lambda: add_worker_node(empty_cluster),
    )
    assert thread_counts == [2]


def test_run_waits_for_a_busy_cluster(session):
    other_job = placement_group([{"CPU": 2}])
    ray.get(other_job.ready())
    game = omo.load("rotation")
    run = run_with_late_resources(
        lambda: omo.play(game, rounds=5, workers=1, queue_timeout=60),
        lambda: remove_placement_group(other_job),
    )
    assert_runs_equal(run, omo.play(game, rounds=5))


def test_actors_get_requested_resources_and_default_count_respects_them(session):
    def get_resources():
        context = ray.get_runtime_context()
        return context.get_accelerator_ids()["GPU"], context.get_assigned_resources()

    options = {"num_gpus": 1, "memory": 2**20, "resources": {"licence": 0.5}}
    ((gpu_ids, resources),) = inspect_actors(omo.load("mln"), get_resources, actor_options=options)
    assert gpu_ids == ["0"]
    assert resources == {"CPU": 1, "GPU": 1, "memory": 2**20, "licence": 0.5}


def test_lost_actor_regains_its_gpu(session):
    gpu_ids = []

    def kill_actor(coordinator, _):
        (worker,) = coordinator.executor.workers
        gpu_ids.append(call_in_actor(worker.actor, ray.get_gpu_ids))
        if coordinator.round == 1:
            ray.kill(worker.actor)

    game = omo.load("rotation")
    run = omo.play(game, rounds=3, actor_options={"num_gpus": 1}, progress=kill_actor)
    assert_runs_equal(run, omo.play(game, rounds=3))
    assert len(gpu_ids[-1]) == 1


def test_unavailable_resources_are_named(session):
    with pytest.raises(omo.ClusterError, match="2 actors with 1 CPU, 1 GPU each"):
        omo.play(omo.load("mln"), workers=2, actor_options={"num_gpus": 1}, queue_timeout=0.5)


@pytest.mark.parametrize("caller", ["task", "actor", "placement group"])
def test_caller_that_holds_every_cpu_can_play(session, caller):
    def play_run(*_):
        return omo.play(omo.load("rotation"), rounds=5, workers=1, queue_timeout=30).rounds

    actor_class = ray.remote(type("Trial", (), {"play_run": play_run}))
    if caller == "task":
        assert ray.get(ray.remote(num_cpus=2)(play_run).remote()) == 5
        return
    group = placement_group([{"CPU": 1}] * 2) if caller == "placement group" else None
    strategy = PlacementGroupSchedulingStrategy(group, 0, True) if group else "DEFAULT"
    trial = actor_class.options(num_cpus=1 if group else 2, scheduling_strategy=strategy).remote()
    try:
        assert ray.get(trial.play_run.remote()) == 5
    finally:
        ray.kill(trial)
        if group:
            remove_placement_group(group)


def test_tasks_use_a_node_that_joins_later_and_survive_a_lost_worker(session, tmp_path):
    new_node_marker, crash_marker = tmp_path / "new-node", tmp_path / "crash"
    (old_node_id,) = (node.node_id for node in session.worker_nodes)

    def add_numbers(offset, index):
        import os

        if index == 1:
            raise ZeroDivisionError("oops")
        if index == 2 and not crash_marker.exists():
            crash_marker.touch()
            os._exit(1)
        if ray.get_runtime_context().get_node_id() != old_node_id:
            new_node_marker.touch()
        while index > 2 and not new_node_marker.exists():
            time.sleep(0.05)
        return offset + index

    offset, results = put_object(10), {}
    for index, result in run_tasks(add_numbers, [(offset, i) for i in range(6)], None, 30):
        if not results:
            session.add_node(num_cpus=1)
        results[index] = result
    assert "ZeroDivisionError('oops')" in str(results.pop(1))
    assert results == {0: 10, 2: 12, 3: 13, 4: 14, 5: 15}
