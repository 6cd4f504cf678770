import pytest

from tests.outcomes.book import Book


@pytest.fixture
def book(tmp_path):
    return Book(tmp_path)
