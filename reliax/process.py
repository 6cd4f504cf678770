"""Settings for a process that is Reliax's own: a command or an Airflow task."""

import gc
import os
import sys


def tune_process() -> None:
    # Imports and bulk writes make millions of objects with few cycles, and collecting them costs seconds.
    gc.set_threshold(200_000)
    # A thread that calls NumPy or SQLite would wait 5 ms after each call for one that is hashing.
    sys.setswitchinterval(0.0005)
    # OpenBLAS's idle threads would spin for a tenth of a second after each product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
