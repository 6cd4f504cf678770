"""The tables, one module for each subject. Importing this registers them all on `metadata`."""

from importlib import import_module
from pkgutil import iter_modules

from reliax.warehouse.schema.base import metadata

__all__ = ["metadata"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
