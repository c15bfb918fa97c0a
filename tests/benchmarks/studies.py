"""What a sweep gains from a second worker, and what it spends on overhead.

    python tests/benchmarks/studies.py [--tiny]

Run it on a quiet machine with at least two cores. It exits 1 if a target is missed; `--tiny` only tries it out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import mean, median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mdpkit

LEAST_SPEED_UP, MOST_OVERHEAD = 1.7, 0.2
ROUNDS = 7  # on a shared machine, one round can be off by more than the overhead itself
MODEL, ALGO = "forest", "qlearning"


def fires(points):
    return [round((point + 1) / (2 * points), 6) for point in range(points)]


def sweep(points, seeds, steps, workers):
    """The seconds of the whole command, from its start to its last figure, and its rows."""
    over = ",".join(map(str, fires(points)))
    with tempfile.TemporaryDirectory() as folder:
        flags = {
            "over": f"fire={over}",
            "algo": ALGO,
            "seeds": seeds,
            "steps": steps,
            "workers": workers,
            "out": folder,
        }
        command = [sys.executable, "-m", "mdpkit", "sweep", MODEL, "--json", *(f"--{k}={v}" for k, v in flags.items())]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - started, json.loads(done.stdout)["rows"]


def bare_loop(points, seeds, steps):
    """The same runs in a warm process, with nothing saved."""
    started, values = time.perf_counter(), []
    for fire in fires(points):
        model = mdpkit.load(MODEL, fire=fire)
        values.append([model.solve(ALGO, seed=seed, steps=steps).value for seed in range(seeds)])
    return time.perf_counter() - started, values


def bare_pair(points, seeds, steps):
    """The mean seconds of two bare loops side by side, with half the runs each."""
    with ProcessPoolExecutor(2, initializer=bare_loop, initargs=(1, 1, 1000)) as pool:
        halves = [pool.submit(bare_loop, points // 2, seeds, steps) for _ in range(2)]
        return mean(half.result()[0] for half in halves)


def overheads(*sizes):
    """The bare loop's seconds, the overhead on one worker, on two and of a bare pair, and whether the numbers agree."""
    (alone, rows), (bare, values), (shared, _) = sweep(*sizes, 1), bare_loop(*sizes), sweep(*sizes, 2)
    is_same = values == [row["values"] for row in rows]
    return bare, 1 - bare / alone, 1 - bare / 2 / shared, 1 - bare / 2 / bare_pair(*sizes), is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    is_tiny = parser.parse_args().tiny
    long, small = ((2, 2, 10_000),) * 2 if is_tiny else ((24, 5, 40_000_000), (100, 10, 1_000_000))
    bare_loop(1, 1, 1000)  # fills the cache of compiled code

    (one, rows), (two, other_rows) = sweep(*long, workers=1), sweep(*long, workers=2)
    print(f"{long[0] * long[1]} runs of {long[2]:,} steps: {one:.1f} s on one worker, {two:.1f} s on two")
    print(f"  speed-up {one / two:.2f} (target {LEAST_SPEED_UP}); the same numbers: {rows == other_rows}")
    # What the machine allows: its cores may share a cache, or be two threads of one.
    with ThreadPoolExecutor() as pool:
        halves = max(seconds for seconds, _ in pool.map(lambda _: sweep(long[0] // 2, *long[1:], workers=1), range(2)))
    print(f"  two commands side by side, with half the runs each: {halves:.1f} s, a speed-up of {one / halves:.2f}")

    rounds = [overheads(*small) for _ in range(1 if is_tiny else ROUNDS)]
    bare, *shares, floor, agreements = zip(*rounds, strict=True)
    runs = small[0] * small[1]
    print(f"{runs:,} runs of {1000 * median(bare) / runs:.0f} ms: {min(bare):.1f} to {max(bare):.1f} s in a bare loop")
    for workers, share in zip(("one worker", "two"), shares, strict=True):
        spread = f"{min(share):.1%} to {max(share):.1%}"
        print(f"  overhead on {workers}: median {median(share):.1%}, from {spread} (target {MOST_OVERHEAD:.0%})")
    print(
        f"  lost by two bare loops side by side: median {median(floor):.1%}, from {min(floor):.1%} to {max(floor):.1%}"
    )

    is_same = rows == other_rows and all(agreements)
    return is_same and (is_tiny or (one / two >= LEAST_SPEED_UP and max(map(median, shares)) < MOST_OVERHEAD))


if __name__ == "__main__":
    sys.exit(not main())
