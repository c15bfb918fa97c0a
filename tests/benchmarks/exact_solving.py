"""`exact` beside QuantEcon's modified policy iteration. `--huge` adds eh_link with 1e7 states."""

import sys

from harness import MODELS, fastest, mdpkit, peer, run_seconds, show

CASES = [
    ("eh_link", "eh_link", "n", (157, 499)),
    ("car_rental", MODELS / "car_rental.mdp", "most", (20, 65)),
    ("age_scheduler", MODELS / "age_scheduler.mdp", "oldest", (18, 32)),
]


def solved(model, param, size, repeats=3):
    return fastest(repeats, lambda: mdpkit("solve", model, "--algo", "exact", "--set", f"{param}={size}"), run_seconds)


def ours(name, result):
    seconds = run_seconds(result)
    per_sweep = 1e9 * seconds / result["iterations"] / result["states"]
    return name, f"{result['states']:,}", f"{result['value']:.8f}", seconds, per_sweep, result["peak_mb"]


def main():
    rows = []
    for name, model, param, sizes in CASES:
        for size in sizes:
            result, theirs = solved(model, param, size), peer("solve_quantecon.py", name, size)
            if abs(result["value"] - theirs["value"]) > 1e-5:
                sys.exit(f"{name}: mdpkit gives {result['value']}, and QuantEcon {theirs['value']}")
            tuned = peer("solve_numba_factored.py", size)["seconds"] if name == "eh_link" else ""
            rows.append((*ours(name, result), theirs["seconds"], theirs["seconds"] / run_seconds(result), tuned))
    if "--huge" in sys.argv:
        rows.append(ours("eh_link", solved("eh_link", "n", 1580, repeats=1)))
    headings = ["model", "states", "value", "seconds", "ns a state and sweep", "MB", "QuantEcon", "ratio", "hand-tuned"]
    show("Building the tables and solving", headings, rows)


if __name__ == "__main__":
    main()
