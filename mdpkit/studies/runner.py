"""Runs studies: finds what their folders already hold, and has a pool do the rest."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from mdpkit.solvers.base import Progress
from mdpkit.studies.design import Design
from mdpkit.studies.dispatch import Dispatch
from mdpkit.studies.outcome import StudyResult
from mdpkit.studies.pools import check_workers, open_pool
from mdpkit.studies.store import RUNS, Store
from mdpkit.studies.tasks import Done, Task


def run_studies(
    studies: Sequence[tuple[Design, Path | None]], workers: int | None, cluster: Any, progress: Progress
) -> list[StudyResult]:
    """A task that several studies share is done once. One that failed before is tried again."""
    check_workers(workers, cluster)
    manifests = [design.manifest for design, _ in studies]
    stores = [Store(folder) if folder else None for _, folder in studies]
    for (design, _), store, manifest in zip(studies, stores, manifests, strict=True):
        if store:
            store.check(manifest, design.bundle)
    done = dict[str, Done]()
    wanting = defaultdict[str, list[Store]](list)
    tasks = dict[str, Task]()
    for (design, _), store, manifest in zip(studies, stores, manifests, strict=True):
        if store:
            store.claim(manifest, design.bundle)
        for key, task in design.tasks.items():
            if store and (held := store.finished(key)):
                done[key] = held
            else:
                tasks[key] = task
                wanting[key] += [store] if store else []

    def keep(finished: Done) -> None:
        for store in wanting[finished.key]:
            store.write(finished)
        done[finished.key] = replace(finished, policy=None) if all(stores) else finished

    if tasks:
        payload = reduce(operator.or_, (design.payload for design, _ in studies))
        if stores[0] and cluster is None:  # a cluster's workers share no folder
            payload = replace(payload, checkpoints=(stores[0].folder / RUNS).absolute())
        pool = open_pool(payload, len(tasks), workers, cluster)
        is_urgent = True
        try:
            Dispatch(tasks.values(), pool, progress).run(keep)
            is_urgent = False
        finally:
            pool.close(is_urgent)
    return [
        StudyResult(manifest, done, design.bundle, folder)
        for (design, folder), manifest in zip(studies, manifests, strict=True)
    ]
