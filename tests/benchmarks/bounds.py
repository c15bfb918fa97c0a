"""Times the relaxation and Whittle's indices against the number of users, and `belief` on a folder of .pomdp files.

python tests/benchmarks/bounds.py [FOLDER]
"""

import sys
import time
from pathlib import Path

import mdpkit
from mdpkit.exact.coupling.policy import IndexPolicy


def many_users(users):
    model = mdpkit.load("age_scheduling", N=users)
    started = time.perf_counter()
    model.problem.relaxation.bound(1e9)
    bounded = time.perf_counter()
    IndexPolicy(model.problem.relaxation, 0, 1e9).find_indices(lambda done: None)
    return bounded - started, time.perf_counter() - bounded


def main():
    many_users(10)  # compiles
    for users in (20, 200, 2000):
        bound, indices = many_users(users)
        print(f"{users} users: bound {bound:.2f} s, indices {indices:.2f} s")
    for path in sorted(Path(sys.argv[1]).glob("*.pomdp")) if sys.argv[1:] else ():
        result = mdpkit.load(path).solve("belief", seconds=20, tolerance=1e-6)
        print(f"{path.stem}: {result.bounds[0]:.6f} to {result.bounds[1]:.6f} in {result.seconds['run']:.2f} s")


if __name__ == "__main__":
    main()
