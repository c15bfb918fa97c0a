"""Where tasks run: in this process, in processes of this machine, or on a Dask cluster."""

import logging
import multiprocessing
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import loky

from mdpkit.errors import MdpkitError, UsageError
from mdpkit.studies.planning.tasks import Done, Payload, Task
from mdpkit.studies.workers import worker
from mdpkit.studies.workers.spawn import new_executor, send

_CONNECTION_SECONDS = 10
_RECOUNT_SECONDS = 1.0


class Pool(ABC):
    deaths: tuple[type[BaseException], ...] = ()  # what a future raises if its worker died

    @abstractmethod
    def size(self) -> int:
        """How many batches can run at once, just now."""

    @abstractmethod
    def submit(self, slot: int, tasks: Sequence[Task]) -> Future[list[Done]]: ...

    def activities(self) -> dict[int, str]:
        """What each slot's worker last said that it was doing."""
        return {}

    @abstractmethod
    def close(self, is_urgent: bool) -> None: ...


class ThisProcess(Pool):
    def __init__(self, payload: Payload) -> None:
        self._worker = worker.Worker(payload)

    def size(self) -> int:
        return 1

    def submit(self, slot: int, tasks: Sequence[Task]) -> Future[list[Done]]:
        future: Future[list[Done]] = Future()
        future.set_result(self._worker.do_some(tasks))
        return future

    def close(self, is_urgent: bool) -> None:
        self._worker.close()


class Processes(Pool):
    """One executor for each process, so that a process that dies takes only its own batch with it."""

    deaths = (loky.BrokenProcessPool,)

    def __init__(self, payload: Payload, count: int) -> None:
        self._payload = payload
        self._executors = dict[int, Any]()
        self._count = count
        self._pipes = dict[int, tuple[Connection, Connection]]()
        self._activities = dict[int, str]()

    def size(self) -> int:
        return self._count

    def submit(self, slot: int, tasks: Sequence[Task]) -> Future[list[Done]]:
        is_new = slot not in self._executors
        if is_new:
            self._pipes[slot] = multiprocessing.Pipe(duplex=False)
            self._executors[slot] = new_executor(self._pipes[slot][1])
        try:
            return self._executors[slot].submit(worker.do_some, tasks, self._payload if is_new else None, send)
        except loky.BrokenProcessPool:
            self._executors.pop(slot).shutdown(kill_workers=True)
            return self.submit(slot, tasks)

    def activities(self) -> dict[int, str]:
        for slot, (pipe, _) in self._pipes.items():
            while pipe.poll():
                self._activities[slot] = pipe.recv()
        return self._activities

    def close(self, is_urgent: bool) -> None:
        with ThreadPoolExecutor(self._count) as closers:
            for executor in self._executors.values():
                closers.submit(executor.shutdown, True, is_urgent)


def _same(payload: Payload) -> Payload:
    return payload


class _StartedBefore(Exception):
    """Dask has begun a batch again, so its first worker died."""


def _do_once(name: str, tasks: Sequence[Task], payload: Payload, topic: str, slot: int) -> list[Done]:
    """Left to itself, Dask would let one batch kill four workers before it gave up."""
    import distributed

    has_started = distributed.Event(name)
    try:
        if has_started.is_set():
            raise _StartedBefore
        has_started.set()
        return worker.do_some(tasks, payload, lambda words: distributed.get_worker().log_event(topic, (slot, words)))
    finally:
        has_started.clear()


class Cluster(Pool):
    """`cluster` is a scheduler's address, or a Dask cluster or client."""

    def __init__(self, payload: Payload, cluster: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise MdpkitError("`cluster=` needs Dask; install it with `pip install 'mdpkit[cluster]'`") from None
        self.deaths = (distributed.KilledWorker, _StartedBefore)
        self._owns_client = not isinstance(cluster, distributed.Client)
        try:
            self._client = (
                distributed.Client(cluster, timeout=_CONNECTION_SECONDS, set_as_default=False)
                if self._owns_client
                else cluster
            )
        except (ValueError, TypeError) as problem:
            raise UsageError(
                f"`{cluster}` is not the address of a scheduler, such as tcp://HOST:8786: {problem}"
            ) from None
        except OSError:
            raise MdpkitError(f"no Dask scheduler answers at {cluster}") from None
        logging.getLogger("distributed.client").setLevel(logging.ERROR)
        # As a task's result, and not scattered, so that the scheduler can make it again when a worker is lost.
        self._payload = self._client.submit(_same, payload, pure=False)
        self._executor = self._client.get_executor(pure=False)
        self._count = 0
        self._counted = -_RECOUNT_SECONDS
        self._activities = dict[int, str]()
        self._topic = f"mdpkit-{uuid.uuid4().hex}"
        self._client.subscribe_topic(self._topic, lambda event: self._activities.update([event[1]]))

    def size(self) -> int:
        if time.monotonic() - self._counted >= _RECOUNT_SECONDS:
            try:
                self._count = len(self._client.nthreads())
                self._counted = time.monotonic()
            except Exception as problem:  # Dask has no one class for a lost connection
                raise MdpkitError(f"the scheduler no longer answers: {problem}") from None
        return self._count

    def submit(self, slot: int, tasks: Sequence[Task]) -> Future[list[Done]]:
        name = f"mdpkit-{uuid.uuid4().hex}"
        return self._executor.submit(_do_once, name, tuple(tasks), self._payload, self._topic, slot)

    def activities(self) -> dict[int, str]:
        return self._activities

    def close(self, is_urgent: bool) -> None:
        self._payload.release()
        if self._owns_client:
            self._client.close()


def open_pool(payload: Payload, tasks: int, workers: int | None, cluster: Any) -> Pool:
    if cluster is not None:
        return Cluster(payload, cluster)
    count = min(workers or loky.cpu_count(), tasks)
    return Processes(payload, count) if count > 1 else ThisProcess(payload)
