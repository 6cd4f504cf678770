"""Mistakes that a user can mend. The CLI prints their message alone, with no traceback.

A message names the file, column or setting. It may reach a log or Slack, so it holds no secret
and no applicant's values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class ReliaxError(Exception):
    """The request cannot be met as it stands."""


class ConfigError(ReliaxError):
    """A monitor file or an environment variable is wrong."""


class FeedError(ReliaxError):
    """Data that the lender sent cannot be used."""


class FeedUnavailable(ReliaxError):
    """A feed's database, store or folder cannot be reached. Its data is not at fault, so try again."""


class WarehouseError(ReliaxError):
    """The warehouse cannot be reached or written."""


class DeliveryError(ReliaxError):
    """A channel did not take an alert, which stays pending."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the path's folder, and words any failure to write there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ReliaxError(f"cannot write {path}: {error.strerror or error}") from None
