"""One shard of learner groups on a Ray actor, which is restored whenever it is lost.

Every call that changes a state is logged since the last snapshot of the states. A lost actor is
replaced by a new one that replays the log, so no update is skipped or applied twice. Ray's own
restarts and retries are off, since they could apply an update twice or to a blank state.
"""

import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from time import monotonic
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import (
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    WorkerCrashedError,
)
from threadpoolctl import threadpool_limits

from omo_agents._support.errors import ClusterError, OmoError
from omo_agents._support.threads import set_threads
from omo_agents._support.timer import excluded_time
from omo_agents.learners.base import State
from omo_agents.runtime.executor import Shard, call_groups
from omo_agents.runtime.group import LearnerGroup, format_players
from omo_agents.runtime.ray.placement import Placement, wait_in_queue

#: The errors by which Ray reports the loss of a process, of its node, or of a reply on that node.
LOSS_ERRORS = (RayActorError, OutOfMemoryError, NodeDiedError, ObjectLostError, WorkerCrashedError)
MAX_ATTEMPT_COUNT = 3
_SNAPSHOT_INTERVAL_SECONDS = 5.0
_MAX_LOG_BYTES = 128 * 2**20
_PACKAGE_VERSION = version("omo-agents")

log = logging.getLogger("omo_agents")


class WorkerActor:
    """Runs a shard's groups, or a sweep's tasks. Messages as bytes bypass Ray's serialiser."""

    def limit_threads(self, thread_count: int) -> tuple[str, str]:
        """Limit the threads of the kernels and of BLAS. Return the node and the package version."""
        set_threads(thread_count)
        threadpool_limits(thread_count)
        return ray.get_runtime_context().get_node_id(), version("omo-agents")

    def handle_message(self, message: bytes) -> bytes:
        """Apply a message of `encode_call`. Return its results or error, and its compile time."""
        method, arguments = pickle.loads(message)
        if method is None:
            self._groups = arguments
            return pickle.dumps(([], 0.0))
        earlier_seconds = excluded_time.seconds
        try:
            results = call_groups(self._groups, method, arguments)
        except OmoError as error:
            return pickle.dumps((type(error)(str(error)), 0.0))
        # The coordinator's clock is already paused while the states are loaded.
        is_loading = method is LearnerGroup.load_state
        compile_seconds = 0.0 if is_loading else excluded_time.seconds - earlier_seconds
        return _serialize_message(method, (results, compile_seconds))

    def run_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`."""
        return function(*arguments)


_ACTOR_CLASS: Any = ray.remote(WorkerActor)


def launch_actor(options: Mapping[str, Any], thread_count: int) -> tuple[Any, Any]:
    """Request a `WorkerActor`, and return it with the reply that `wait_for_start` takes."""
    # Recording every call for Ray's dashboard would slow small rounds.
    actor = _ACTOR_CLASS.options(enable_task_events=False, **options).remote()
    return actor, actor.limit_threads.remote(thread_count)


def wait_for_start(start_reply: Any, description: str, timeout: float) -> str:
    """Wait until an actor has started, and return the id of its node.

    Raises:
        ClusterError: The actor cannot start, or its node has another version of this package.
        RayError: One of `LOSS_ERRORS`, if the actor was lost meanwhile.
    """
    wait_in_queue([start_reply], description, timeout, monotonic(), is_starting=True)
    try:
        node_id, node_version = ray.get(start_reply)
    except RayError as error:
        if isinstance(error, LOSS_ERRORS) and not getattr(error, "actor_init_failed", False):
            raise
        raise ClusterError(
            f"{description} did not start; check actor_options, and that every node has "
            f"omo-agents. {error}"
        ) from error
    if node_version != _PACKAGE_VERSION:
        raise ClusterError(
            f"node {node_id} has omo-agents {node_version}, but this process has "
            f"{_PACKAGE_VERSION}; install the same version on every node"
        )
    return str(node_id)


def encode_call(method: Callable[..., Any] | None, arguments: Sequence[Any]) -> bytes:
    """Return the message that calls `method` on each group. None assigns groups to the actor."""
    return _serialize_message(method, (method, arguments))


def _serialize_message(method: object, value: object) -> bytes:
    # cloudpickle is slower, but also handles classes that exist only in the user's script.
    pickler = pickle if method is LearnerGroup.apply_feedback else cloudpickle
    message: bytes = pickler.dumps(value)
    return message


class RemoteWorker:
    """The coordinator's handle of one actor. At most one call is in progress at a time.

    Attributes:
        actor: The current Ray actor.
        reply: The reference to the reply to the last call.
        compile_seconds: The time that the actor spent on compiling kernels in the last call.
        replay_log: The messages that bring a new actor to the current state.
    """

    reply: Any
    compile_seconds: float

    def __init__(self, placement: Placement, actor_index: int) -> None:
        self._placement, self._actor_index = placement, actor_index
        self._node_id: str | None = None
        self.replay_log: list[bytes] = []
        self._launch_actor()

    def assign_shard(self, shard: Shard) -> None:
        """Start the call that gives the actor the groups of `shard`."""
        self._player_names = [name for group in shard for name in group.context.names]
        try:
            message = encode_call(None, shard)
        except (TypeError, pickle.PicklingError) as error:
            raise ClusterError(
                f"cannot send the learner of {self._format_players()} to Ray: {error}; create that "
                "object in the learner's start() instead"
            ) from error
        # An actor that is lost this early is replaced by `receive_results`.
        with suppress(*LOSS_ERRORS):
            self._wait_for_start()
        self._reset_log([])
        self.submit_call(message, message, is_logged=True)

    def submit_call(self, message: bytes, payload: Any, is_logged: bool) -> None:
        """Start a call. `payload` is `message`, or a reference to it in the object store."""
        self._unlogged_messages = [] if is_logged else [message]
        if is_logged:
            self.replay_log.append(message)
            self._log_bytes += len(message)
        self.reply = self.actor.handle_message.remote(payload)

    def receive_results(self) -> list[Any]:
        """Wait for the results of the last call, from a new actor if necessary.

        Raises:
            ClusterError: The actor failed, or was lost `MAX_ATTEMPT_COUNT` times in this call.
            PlayError: A learner raised an exception.
        """
        attempt_count = 1
        while True:
            try:
                reply = self.reply if attempt_count == 1 else self._restore_actor()
                results, self.compile_seconds = pickle.loads(ray.get(reply))
                break
            except LOSS_ERRORS as error:
                self._report_loss(error, attempt_count)
                attempt_count += 1
            except RayError as error:
                message = f"the worker of {self._format_players()} failed: {error}"
                raise ClusterError(message) from error
        if isinstance(results, OmoError):
            raise results
        return list(results)

    @property
    def is_snapshot_due(self) -> bool:
        """Whether the log has become too old or too large to replay quickly."""
        return self._log_bytes > _MAX_LOG_BYTES or monotonic() > self._snapshot_deadline

    def truncate_log(self, states: Sequence[State]) -> None:
        """Replace the logged updates by one call that loads the current `states`."""
        message = encode_call(LearnerGroup.load_state, [(state,) for state in states])
        self._reset_log([self.replay_log[0], message])

    def _reset_log(self, messages: list[bytes]) -> None:
        self.replay_log, self._log_bytes = messages, 0
        self._snapshot_deadline = monotonic() + _SNAPSHOT_INTERVAL_SECONDS

    def _launch_actor(self) -> None:
        options = self._placement.get_actor_options(self._actor_index, self._node_id)
        self.actor, self._start_reply = launch_actor(options, self._placement.thread_count)

    def _wait_for_start(self) -> None:
        description = f"the worker of {self._format_players()}"
        timeout = self._placement.queue_timeout
        self._node_id = wait_for_start(self._start_reply, description, timeout)

    def _restore_actor(self) -> Any:
        ray.kill(self.actor)
        self._launch_actor()
        self._wait_for_start()
        messages = [*self.replay_log, *self._unlogged_messages]
        return [self.actor.handle_message.remote(message) for message in messages][-1]

    def _report_loss(self, error: Exception, attempt_count: int) -> None:
        cause = format_loss(error)
        if attempt_count == MAX_ATTEMPT_COUNT:
            raise ClusterError(
                f"the worker of {self._format_players()} died {attempt_count} times at the same "
                f"point ({cause}). Check that its learner runs in-process, and that every node "
                "has omo-agents and enough memory"
            ) from error
        log.warning("Lost the worker of %s (%s); restoring it.", self._format_players(), cause)

    def _format_players(self) -> str:
        return format_players(self._player_names)


def format_loss(error: Exception) -> str:
    """Return the cause of one of `LOSS_ERRORS` in a few words. Ray's text fills many lines."""
    if isinstance(error, OutOfMemoryError):
        return "its node ran out of memory"
    return type(error).__name__
