"""What a new worker process runs first. It imports nothing slow until the process is set up."""

import os
import pickle
import signal
import threading
import time

from mdpkit.lifetime import take_over_process


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def start_worker(pickled_cargo: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends the workers
    threading.Thread(target=_leave_with, args=[os.getppid()], daemon=True).start()
    take_over_process()
    from mdpkit.studies import worker

    worker.settle(pickle.loads(pickled_cargo))
