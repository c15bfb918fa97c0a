"""Does tasks. It remembers compiled models and repeated work, but only where that cannot change a number."""

import os
import tempfile
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mdpkit._support.formatting import strict
from mdpkit._support.progress import in_words, is_stopping, reporting
from mdpkit._support.version import VERSION
from mdpkit.api import Model, ModelOrigin
from mdpkit.errors import MdpkitError, Source, describe
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.evaluator import effort_for, evaluate
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.results import Result
from mdpkit.running import runner
from mdpkit.running.multi_seed import solve_seeds
from mdpkit.runtime.policies import CODE, Policy
from mdpkit.saved import kinds, storage
from mdpkit.saved.backups import BackupFiles, Resumed
from mdpkit.saved.tables import unplanned_share
from mdpkit.solvers import plugins
from mdpkit.solvers.base import Backups, Run
from mdpkit.studies.planning import objects
from mdpkit.studies.planning.tasks import Done, Pairs, Payload, Task
from mdpkit.studies.storage import reads

T = TypeVar("T")
BATCH_SECONDS = 0.25  # a worker reports back after this long, so that little is lost with it
_SECONDS_BETWEEN_REPORTS = 0.5


class _Recent:
    def __init__(self, size: int) -> None:
        self._size = size
        self._items = OrderedDict[Hashable, Any]()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._items:
            if len(self._items) == self._size:  # first, since an item may hold gigabytes
                self._items.popitem(last=False)
            self._items[key] = make()
        self._items.move_to_end(key)
        return self._items[key]


@dataclass(frozen=True)
class _SentOrigin(ModelOrigin):
    """Finds a saved policy among those that were sent. Its folder's name ends in @ and its fingerprint."""

    policies: Mapping[str, kinds.Packed]

    def saved_policy(self, folder: str, problem: Problem) -> Policy:
        packed = self.policies.get(folder.rpartition("@")[2])
        return kinds.unpack(packed, problem) if packed else super().saved_policy(folder, problem)


class Worker:
    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self._roots = dict[str, Path]()
        self._problems = _Recent(2)
        self._repeated = _Recent(1)
        self._trained = _Recent(64)

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="mdpkit-", ignore_cleanup_errors=True)

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.cleanup()

    def do_some(self, tasks: Sequence[Task]) -> list[Done]:
        """At least the first."""
        deadline = time.perf_counter() + BATCH_SECONDS
        done = list[Done]()
        while len(done) < len(tasks) and (not done or time.perf_counter() < deadline):
            done.append(self._do(tasks[len(done)]))
        return done

    def _do(self, task: Task) -> Done:
        started = time.perf_counter()
        try:
            if self.payload.release != VERSION:
                raise MdpkitError(f"a worker has mdpkit {VERSION}, but the study was started by {self.payload.release}")
            with self._tracking(task) as files:
                results = self._results(task)
            if is_stopping() or any(result.is_interrupted for result in results):
                raise KeyboardInterrupt
            shown = [_record(result, task.with_curve) for result in results]
            with warnings.catch_warnings(action="ignore", category=kinds.UnsavedPolicy):  # drawing it will say so
                policy = kinds.pack(results[0].policy, results[0].problem) if task.with_policy else None
            seconds = time.perf_counter() - started
            compiling = sum(result.seconds["compile"] for result in results)
            seconds -= compiling if compiling < seconds else 0.0
            return Done(task.key, storage.plain(shown), seconds, policy, reads=dict(files))
        except MdpkitError as error:
            failure = str(error)
        except MemoryError:
            failure = "error: the machine ran out of memory"
        except Exception as error:  # whatever went wrong, the other runs are still wanted
            failure = describe("error", f"{type(error).__name__}: {error}", None, plugins.own_frames(error))
        for fingerprint, root in self._roots.items():
            failure = failure.replace(str(root), self.payload.bundles[fingerprint].origin)
        return Done(task.key, [], time.perf_counter() - started, failure=failure)

    def _tracking(self, task: Task) -> AbstractContextManager[dict[str, str]]:
        if not task.is_own:
            return nullcontext({})
        return reads.tracking(task.algo, filter(None, [Path(self._scratch.name), self.payload.checkpoints]))

    def _build(self, fingerprint: str, params: Pairs, instance: int) -> Problem:
        model = self._read(fingerprint, params, instance)
        origin = _SentOrigin(model.source, model.params, instance, model.inputs, self.payload.policies)
        return Problem(model.problem.model, origin)

    def _read(self, fingerprint: str, params: Pairs, instance: int) -> Model:
        bundle = self.payload.bundles[fingerprint]
        if len(bundle.files) == 1:
            source = Source(str(Path(bundle.origin, bundle.main)), bundle.files[bundle.main].decode())
            return Model(source, dict(params), instance)
        if fingerprint not in self._roots:
            bundle.write(root := Path(self._scratch.name, fingerprint[:16]))
            self._roots[fingerprint] = root
        root = self._roots[fingerprint]
        return Model(bundle.source_at(root), bundle.params_at(root, dict(params)), instance)

    def _problem(self, task: Task) -> Problem:
        shared = self._problems.get(task.setting, lambda: self._build(*task.setting))
        # An exact solver may build larger tables than the evaluator would, and a later task must not find them.
        return Problem(shared.model, shared.origin) if task.role == "exact" and not task.train else shared

    def _results(self, task: Task) -> list[Result]:
        if task.role == "learner":
            return self._fresh(task)
        seed = task.seeds[0]
        unseeded = replace(task, seeds=(), with_policy=False)
        first = self._repeated.get(unseeded, lambda: self._fresh(task)[0])
        if first.method != "simulation" or first.seed == seed:
            return [replace(first, seed=seed)]
        score = evaluate(first.problem, first.policy, seed, effort_for(task.eval_steps), None)
        return [replace(first, seed=seed, score=score)]

    def _fresh(self, task: Task) -> list[Result]:
        problem = self._problem(task)
        if task.role == "policy":
            return [_scored(problem, task, named_policy(problem, task.algo), task.seeds[0])]
        if task.role == "saved":
            return [_carried_over(problem, task, self.payload.policies[task.algo], task.seeds[0])]
        if task.role == "object":
            return [_carried_over(problem, task, self.payload.objects[task.algo].content, task.seeds[0])]
        if task.algo in self.payload.solvers:
            plugins.receive(task.algo, self.payload.solvers[task.algo], Path(self._scratch.name))
        if not task.train:
            return _solved(problem, task, self.payload)
        params = tuple(sorted((dict(task.params) | dict(task.train)).items()))
        training = replace(task, params=params, train=(), with_policy=False)
        made = self._trained.get(training, lambda: self._packed(training))
        return [
            replace(result := _carried_over(problem, task, packed, seed), **kept, extras=result.extras | extras)
            for seed, (packed, kept, extras) in zip(task.seeds, made, strict=True)
        ]

    def _packed(self, task: Task) -> list[tuple[kinds.Packed | Policy, dict[str, Any], dict[str, Any]]]:
        results = _solved(self._problem(task), task, self.payload)
        if any(result.is_interrupted for result in results):
            raise KeyboardInterrupt
        return [
            (
                r.policy if r.policy.saved_as == CODE else kinds.pack(r.policy, r.problem),
                {"steps": r.steps, "seconds": r.seconds},
                {name: r.extras[name] for name in ("options", "chosen", "planning") if name in r.extras},
            )
            for r in results
        ]


def _solved(problem: Problem, task: Task, payload: Payload) -> list[Result]:
    name, solver = objects.find_solver(problem.model, task.algo, dict(task.options), payload.objects)
    folder = payload.checkpoints
    files = BackupFiles(folder, task.key, f"{task.key}-") if folder and task.role == "learner" else None
    run = Run(task.seeds[0], task.steps, backups=files or Backups())
    with warnings.catch_warnings(action="ignore", category=Resumed):
        results = solve_seeds(problem, name, solver, run, len(task.seeds), effort_for(task.eval_steps))
    if files and not any(result.is_interrupted for result in results):
        files.clear()
    return [replace(result, extras=result.extras | {"options": asdict(solver)}) for result in results]


def _scored(problem: Problem, task: Task, policy: Policy, seed: int) -> Result:
    return runner.timed_score(problem, task.algo, policy, seed, effort_for(task.eval_steps))


def _record(result: Result, with_curve: bool) -> dict[str, Any]:
    record = (result if with_curve else replace(result, trace_curve=list)).as_json()
    if record["constraints"]:
        record["mixed_policies"] = len(result.policy.mixture_weights())
    return record | strict({"decision_seconds": result.decision_seconds})


def _carried_over(problem: Problem, task: Task, made: kinds.Packed | Policy, seed: int) -> Result:
    """A policy that holds a model's masks and observations takes those of this problem."""
    policy = kinds.unpack(made, problem) if isinstance(made, kinds.Packed) else made.carried_to(problem)
    result = _scored(problem, task, policy, seed)
    share = unplanned_share(problem, result.policy)
    return replace(result, extras=result.extras | {"unplanned_share": share})


_resident: list[Worker] = []
_ONE_AT_A_TIME = threading.Lock()  # the compilers and the caches are not made for threads


def do_some(tasks: Sequence[Task], payload: Payload | None, send: Callable[[str], None]) -> list[Done]:
    """What a worker process runs. A new payload gets a new `Worker`. `send` takes its progress to the study."""
    os.environ["MDPKIT_THREADS"] = "1"
    last = "", 0.0

    def show(activity: str, done: float | None) -> None:
        nonlocal last
        phase = activity.partition(" ")[0]
        if phase != last[0] or time.monotonic() > last[1] + _SECONDS_BETWEEN_REPORTS:
            last = phase, time.monotonic()
            send(in_words(activity, done))

    with _ONE_AT_A_TIME, reporting(show):
        if payload and not (_resident and _resident[0].payload is payload):
            if _resident:
                _resident.pop().close()
            _resident.append(Worker(payload))
        return _resident[0].do_some(tasks)
