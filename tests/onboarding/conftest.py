from tests.feeds.conftest import lender  # noqa: F401
