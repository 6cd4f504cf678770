"""Python's collector, in a process that is Reliax's own: a command or an Airflow task."""

import gc


def collect_seldom() -> None:
    """Imports and bulk writes make millions of objects with few cycles, and collecting them costs seconds."""
    gc.set_threshold(200_000)
