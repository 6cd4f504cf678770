"""Batch monitoring for a lender's credit model."""

from importlib import import_module
from typing import Any

# Loaded on first use, since `--help` and Airflow's DAG parser import this package.
_EXPORTS = {"Engine": "reliax.api", "ReliaxError": "reliax.errors", "load_monitor": "reliax.config"}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'reliax' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
