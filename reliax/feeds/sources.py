"""Finding a feed's files, and knowing whether one changed."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from reliax.config import Decisions, Feed, Monitor
from reliax.errors import FeedError, ReliaxError

# A file that looks cut short is taken to be still arriving for this long, and to be damaged after it.
ARRIVING_SECONDS = 15 * 60

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_UNFINISHED = re.compile(
    r"^(\.|~\$|#|_SUCCESS|_started_|_committed_|_metadata$|_common_metadata$|thumbs\.db$|desktop\.ini$)"
    r"|(~|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc|_COPYING_))$",
    re.IGNORECASE,
)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")


class StillWriting(FeedError):
    """The file is not whole yet. A later run can read it."""


@dataclass(frozen=True)
class Source:
    """One file, or one query of a table."""

    name: str
    version: str | None
    location: str | None = field(default=None, repr=False, compare=False)
    """A file's path or URL, which may hold credentials. A table has none."""
    days: tuple[date, date] | None = None
    """The first and last business day to read from a table."""


def list_sources(monitor: Monitor, feed: Feed, day: date | None = None) -> list[Source]:
    if feed.path is None:
        days = (day - timedelta(feed.late_days), day) if day and isinstance(feed, Decisions) else None
        return [Source(str(feed.table), None, days=days)]
    with file_errors(_without_credentials(feed.path), feed.path):
        found = _remote_files(feed.path) if "://" in feed.path else _local_files(monitor, feed.path)
        return sorted((source for source in found if _is_data(source.name)), key=lambda source: source.name)


def file_source(path: str | Path) -> Source:
    location = str(path)
    name = _without_credentials(location)
    if Path(location).is_dir():
        raise FeedError(f"{name} is a folder; name one file")
    with file_errors(name, location):
        return Source(name, _version(_stat(location)), location)


def suffix(source: Source) -> str:
    """The file's extension, in lower case and less that of its compression."""
    path = PurePosixPath(source.name.lower())
    return (path.with_suffix("") if path.suffix in _CODECS else path).suffix


def codec(source: Source) -> str | None:
    return _CODECS.get(PurePosixPath(source.name.lower()).suffix)


@contextmanager
def open_bytes(source: Source) -> Iterator[pa.NativeFile]:
    """The file's bytes, decompressed."""
    location = str(source.location)
    if "://" in location:
        filesystem, path = _filesystem(location)
        stream = pa.PythonFile(filesystem.open(path, "rb"), mode="r")
    else:
        stream = pa.OSFile(location)
    with stream:
        yield pa.CompressedInputStream(stream, codec(source)) if codec(source) else stream


def age(source: Source) -> float:
    """Seconds since the file last changed. Infinite where its store does not say."""
    details = _stat(str(source.location))
    changed = next((details[key] for key in _VERSION_KEYS[3:] if details.get(key)), 0)
    if hasattr(changed, "timestamp"):
        changed = changed.timestamp()
    return abs(time.time() - changed) if isinstance(changed, int | float) else float("inf")


def refuse_if_changed(source: Source) -> None:
    if _version(_stat(str(source.location))) != source.version:
        raise StillWriting(f"{source.name} is still being written: it changed while it was read")


def cut_short(source: Source, sign: str) -> FeedError:
    if age(source) < ARRIVING_SECONDS:
        return StillWriting(f"{source.name} is still being written: {sign}")
    return FeedError(f"{source.name} is cut short or damaged: {sign}. Send it again")


@contextmanager
def file_errors(name: str, location: str) -> Iterator[None]:
    """A store's own message may quote a signed URL or a cell, so only its kind is passed on."""
    try:
        yield
    except ReliaxError:
        raise
    except FileNotFoundError:
        raise FeedError(f"{name} does not exist") from None
    except ImportError as error:
        raise FeedError(f"{name} needs a package that is not installed: {error}") from None
    except Exception as error:
        if not isinstance(error, OSError | pa.ArrowException) and "://" not in location:
            raise
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else type(error).__name__
        raise FeedError(f"{name} cannot be read: {cause}") from None


def _local_files(monitor: Monitor, pattern: str) -> Iterator[Source]:
    folder = monitor.file.parent
    pattern = str(Path(pattern).expanduser())
    if (folder / pattern).is_dir():
        pattern = f"{glob.escape(pattern)}/**"
    elif (folder / pattern).is_file():
        pattern = glob.escape(pattern)
    for name in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
        path = folder / name
        if path.is_file():
            yield Source(Path(name).as_posix(), _version(_stat(str(path))), str(path))


def _remote_files(url: str) -> Iterator[Source]:
    filesystem, pattern = _filesystem(url)
    if not glob.has_magic(pattern) and filesystem.isdir(pattern):
        pattern = f"{pattern.rstrip('/')}/**"
    # The filesystem's own names drop the host and login, so each file's URL is built on the feed's.
    fixed = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    address, mark, query = url.partition("?") if re.search(r"\?\w+=", url) else (url, "", "")
    root = address[: address.rindex(fixed.lstrip("/")) + len(fixed.lstrip("/"))] if fixed.strip("/") else None
    for path, details in filesystem.glob(pattern, detail=True).items():
        if details["type"] == "file":
            rest = path[len(fixed) :]
            location = (
                (root + rest if root else address.rpartition("/")[0] + "/" + rest.lstrip("/")) + mark + query
            )
            yield Source(_without_credentials(location), _version(_stat(location)), location)


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        filesystem, path = fsspec.url_to_fs(url)
    except ValueError:
        raise FeedError(f"{_without_credentials(url)} is not an address that fsspec knows") from None
    filesystem.invalidate_cache()
    return filesystem, path


def _stat(location: str) -> dict[str, Any]:
    if "://" in location:
        filesystem, path = _filesystem(location)
        return dict(filesystem.info(path))
    status = Path(location).stat()
    return {"size": status.st_size, "mtime": status.st_mtime}


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']}:{next((details[key] for key in _VERSION_KEYS if details.get(key)), '')}"


def _without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?\w+=.*", "", location) if "://" in location else location


def _is_data(name: str) -> bool:
    return not _UNFINISHED.search(PurePosixPath(name).name) and "/_temporary/" not in f"/{name}"
