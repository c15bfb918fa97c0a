"""How the cost of a step and the compile time grow with the network: `python agents.py [NODES …]`."""

import os
import sys
import tempfile

from harness import fastest, mdpkit, run_seconds, show

_LINK_STEPS = 2e7


def measure(nodes):
    links = nodes * (nodes - 1)
    steps = max(200, min(100_000, round(_LINK_STEPS / links)))
    command = ("solve", "link_stability", "--algo", "paper", "--set", f"N={nodes}", "--set", "test_rounds=1")
    command += ("--opt", "checkpoints=0", "--steps")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MDPKIT_CACHE"] = cache
        compiling = mdpkit(*command, 1)["seconds"]["compile"]
        step = run_seconds(fastest(3, lambda: mdpkit(*command, steps), run_seconds)) / steps
    return nodes, links, compiling, 1e6 * step, 1e9 * step / links


def main():
    rows = [measure(int(nodes)) for nodes in sys.argv[1:] or (15, 50, 150)]
    show("Q-learning on link_stability", ["nodes", "links", "s to compile, cold", "µs a step", "ns a link"], rows)


if __name__ == "__main__":
    main()
