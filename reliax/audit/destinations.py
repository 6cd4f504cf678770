"""Where packs and tables are written: a folder, or an address on object storage."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from reliax.errors import ReliaxError


def full_address(given: Path | str, start: Path = Path()) -> str:
    """An absolute path, or else a store's URL."""
    address = str(given)
    if address.startswith("file://"):
        address = unquote(urlsplit(address).path)
    return address.rstrip("/") if is_remote(address) else str((start / address).resolve())


def is_remote(address: str) -> bool:
    return "://" in address


def shown(address: str) -> str:
    """Without the credentials that it may hold."""
    return re.sub(r"(?<=://)([^/]*|[^/]*:.*)@|\?\w+=.*", "", address) if is_remote(address) else address


@contextmanager
def store_errors(address: str) -> Iterator[None]:
    """Each store's library has its own exceptions. Their words may quote a signed URL, or a row."""
    try:
        yield
    except ReliaxError:
        raise
    except ImportError as error:
        raise ReliaxError(f"{shown(address)} needs a package that is not installed: {error}") from None
    except Exception as error:
        status = re.search(r"\b[45]\d\d [A-Z][a-z]+( [A-Z][a-z]+)*", str(error))
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else status[0] if status else type(error).__name__
        raise ReliaxError(
            f"cannot use {shown(address)} ({cause}); check the address, and the right to write there"
        ) from None


@contextmanager
def opened_store(address: str) -> Iterator[tuple[Any, str]]:
    """The fsspec file system of a remote address, and the path within it."""
    import fsspec

    with store_errors(address):
        store, path = fsspec.url_to_fs(address)
        store.invalidate_cache()
        yield store, path
