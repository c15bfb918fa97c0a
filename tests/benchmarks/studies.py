"""What a sweep gains from a second worker, and its fixed cost.

    python tests/benchmarks/studies.py [--tiny]

Run it on a quiet machine with at least two cores. It exits 1 if a target is missed; `--tiny` only tries it out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

LEAST_SPEED_UP = 1.7
ROUNDS = 5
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    is_tiny = parser.parse_args().tiny
    long = (2, 2, 10_000) if is_tiny else (24, 5, 40_000_000)
    sweep(1, 1, 1000, workers=1)  # fills the cache of compiled code

    (one, rows), (two, other_rows) = sweep(*long, workers=1), sweep(*long, workers=2)
    print(f"{long[0] * long[1]} runs of {long[2]:,} steps: {one:.1f} s on one worker, {two:.1f} s on two")
    print(f"  speed-up {one / two:.2f} (target {LEAST_SPEED_UP}); the same numbers: {rows == other_rows}")
    # What the machine allows: its cores may share a cache, or be two threads of one.
    with ThreadPoolExecutor() as pool:
        halves = max(seconds for seconds, _ in pool.map(lambda _: sweep(long[0] // 2, *long[1:], workers=1), range(2)))
    print(f"  two commands side by side, with half the runs each: {halves:.1f} s, a speed-up of {one / halves:.2f}")

    for workers in () if is_tiny else (1, 2):
        seconds = median(sweep(2, 1, 1000, workers)[0] for _ in range(ROUNDS))
        print(f"the fixed cost with {workers} worker(s): {seconds:.1f} s")
    return rows == other_rows and (is_tiny or one / two >= LEAST_SPEED_UP)


if __name__ == "__main__":
    sys.exit(not main())
