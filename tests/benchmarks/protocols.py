"""Deep, sparse models of the Quantitative Verification Benchmark Set (qcomp.org), beside Storm.

python tests/benchmarks/protocols.py FOLDER, where FOLDER holds the set's PRISM files.
"""

import sys
from pathlib import Path

from harness import MODELS, fastest, mdpkit, peer, show

GATHERING = "B=1300,GOLD_TO_COLLECT=100,GEM_TO_COLLECT=100"
CASES = [
    ("consensus", "N=4 K=4 query=most_disagreement", "consensus.4.prism", "K=4", 'Pmax=? [F "finished"&!"agree"]'),
    ("consensus", "N=6 K=2", "consensus.6.prism", "K=2", 'R{"steps"}max=? [F "finished"]'),
    ("csma", "N=4 K=2", "csma.4-2.prism", "", 'R{"time"}max=? [F "all_delivered"]'),
    ("gathering_steps", "GOLD=100 GEMS=100", "resource-gathering.pm", GATHERING, 'Tmin=? [F "success"]'),
]


def compared(folder, name, params, file, *question):
    flags = [part for param in params.split() for part in ("--set", param)]
    path = MODELS / "protocols" / f"{name}.mdp"
    ours = fastest(2, lambda: mdpkit("solve", path, *flags), lambda result: result["wall"])
    theirs = peer("solve_storm.py", folder / file, *question)
    assert abs(abs(ours["value"]) - theirs["value"]) <= 1e-5 * theirs["value"]
    solving = ours["seconds"]["run"] + ours["seconds"]["evaluate"]
    seconds = solving, theirs["seconds"], ours["wall"], theirs["wall"]
    return f"{name} {params[:7]}", ours["states"], *seconds, ours["peak_mb"], theirs["peak_mb"]


def main():
    headings = ["", "states", "solving, s", "Storm", "whole command, s", "Storm", "peak MB", "Storm"]
    show("Protocols", headings, [compared(Path(sys.argv[1]), *case) for case in CASES])


if __name__ == "__main__":
    main()
