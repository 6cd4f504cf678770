import doctest
import importlib
import pkgutil

from reliax import methods


def test_the_examples_in_docstrings_give_what_they_show():
    names = (found.name for found in pkgutil.iter_modules(methods.__path__, "reliax.methods."))
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
