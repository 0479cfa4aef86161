"""A real Ray cluster of several nodes, all on loopback."""

from contextlib import contextmanager

import numpy as np
import ray
from ray.cluster_utils import Cluster

from omo_agents.runtime.ray.local_cluster import (
    isolate_local_cluster,
    reload_ray_settings,
    set_environment,
)


class LoopbackCluster(Cluster):
    def __init__(self, directory, head_cpu_count):
        self._node_options = {"num_gpus": 0, "temp_dir": str(directory)}
        head_options = {"num_cpus": head_cpu_count, "include_dashboard": False}
        super().__init__(initialize_head=True, head_node_args=head_options)

    def add_node(self, wait=True, resources=(), **options):
        resources = {"TPU": 0, **dict(resources)}
        return super().add_node(wait, resources=resources, **{**self._node_options, **options})


@contextmanager
def start_cluster(head_cpu_count):
    """Yield a cluster that has Ray's default limit on inline replies, as a user's has."""
    default_limit = {"RAY_max_direct_call_object_size": str(100 * 1024)}
    with isolate_local_cluster() as directory, set_environment(default_limit):
        reload_ray_settings()
        (directory / "ray").mkdir()  # the cluster writes its address here
        cluster = LoopbackCluster(directory, head_cpu_count)
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def call_in_actor(actor, function):
    return ray.get(actor.__ray_call__.remote(lambda _: function()))


def assert_runs_equal(run, expected):
    assert np.array_equal(run.trajectory, expected.trajectory)
    assert (run.regret, run.bound) == (expected.regret, expected.bound)
    assert run.own_regret == expected.own_regret
