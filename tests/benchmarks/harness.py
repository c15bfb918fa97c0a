"""Runs mdpkit and its peers, each in a process of its own, and reads the JSON that they print."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent
MODELS = HERE.parent / "models"


def _measured(*arguments):
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: python {' '.join(map(str, arguments))}")
    return json.loads(printed) | {"peak_mb": usage.ru_maxrss // 1024, "wall": time.perf_counter() - started}


def mdpkit(*arguments):
    return _measured("-m", "mdpkit", *arguments, "--json")


def peer(script, *arguments):
    return _measured(HERE / "baselines" / script, *arguments)


def fastest(repeats, run, seconds):
    """The best of a few runs, since a shared machine only ever adds time."""
    return min((run() for _ in range(repeats)), key=seconds)


def run_seconds(result):
    return result["seconds"]["run"]


def show(title, headings, rows):
    table = Table(*headings, title=title, title_justify="left")
    for row in rows:
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=140).print(table)
