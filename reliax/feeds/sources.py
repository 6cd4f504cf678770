"""Finding a feed's files, and knowing whether one changed."""

import glob
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path, PurePosixPath
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Decisions, Feed, Monitor, Outcomes, SqlTable
from reliax.errors import FeedError, ReliaxError

# A file that looks cut short is taken to be still arriving for this long, and to be damaged after it.
ARRIVING_SECONDS = 15 * 60

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_UNFINISHED = re.compile(
    r"^(\.|~\$|#|_SUCCESS|_started_|_committed_|_metadata$|_common_metadata$|thumbs\.db$|desktop\.ini$)"
    r"|(~|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc|_COPYING_))$",
    re.IGNORECASE,
)
# Each store has its own names for these.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")
_VERSION_KEYS = ("ETag", "etag", "generation", "CRC", *_TIME_KEYS)


class StillWriting(FeedError):
    """The file is not whole yet. A later run can read it."""


@dataclass(frozen=True)
class Window:
    """The rows whose time in `column` is in these business days, or cannot be read."""

    column: str
    zone: ZoneInfo
    first: date
    last: date = date(2999, 12, 31)

    def holds(self, days: pa.Array | pa.ChunkedArray) -> pa.Array:
        return pc.and_(pc.greater_equal(days, self.first), pc.less_equal(days, self.last)).fill_null(True)


@dataclass(frozen=True)
class Source:
    """One file, or one query of a table."""

    name: str
    version: str | None
    path: str | None = field(default=None, repr=False, compare=False)
    """Where the file is. A table has none."""
    store: str | None = field(default=None, repr=False, compare=False)
    """For a file that is not local, an fsspec URL of its store. It may hold credentials."""
    table: SqlTable | None = None
    window: Window | None = None
    """The part of the table to read, if not all."""


# Where a person says that calibration data is: a path, an fsspec URL or a table.
Location = str | Path | SqlTable


def list_sources(monitor: Monitor, feed: Feed, day: date | None = None) -> list[Source]:
    """Every file; or of a table, the decisions up to `day` or the outcomes since it, with the late days."""
    if table := feed.sql_table:
        return [replace(source_at(table), window=_window(feed, monitor.timezone, day) if day else None)]
    path = str(feed.path)
    with file_errors(_without_credentials(path), "://" in path):
        found = _remote_files(path) if "://" in path else _local_files(monitor, path)
        return sorted((source for source in found if _is_data(source.name)), key=lambda source: source.name)


def source_at(location: Location) -> Source:
    if isinstance(location, SqlTable):
        return Source(location.name, None, table=location)
    return file_source(location)


def file_source(path: str | Path) -> Source:
    location = str(path)
    name, store = _without_credentials(location), location if "://" in location else None
    if Path(location).is_dir():
        raise FeedError(f"{name} is a folder; name one file")
    with file_errors(name, bool(store)):
        return _stamped(Source(name, None, _filesystem(store)[1] if store else location, store))


def suffix(source: Source) -> str:
    """The file's extension, in lower case and less that of its compression."""
    path = PurePosixPath(source.name.lower())
    return (path.with_suffix("") if path.suffix in _CODECS else path).suffix


def codec(source: Source) -> str | None:
    return _CODECS.get(PurePosixPath(source.name.lower()).suffix)


@contextmanager
def open_bytes(source: Source) -> Iterator[pa.NativeFile]:
    """The file's bytes, decompressed."""
    if source.store:
        # An archive's files close with their filesystem, so it is held until the end.
        filesystem, _ = _filesystem(source.store)
        stream = pa.PythonFile(filesystem.open(source.path, "rb"), mode="r")
    else:
        stream = pa.OSFile(source.path)
    with stream:
        yield pa.CompressedInputStream(stream, codec(source)) if codec(source) else stream


def in_memory(parts: Iterable[bytes]) -> pa.NativeFile:
    """A copy that Arrow owns, so that its threads never wait for Python's lock, even as Python exits."""
    sink = pa.BufferOutputStream()
    sink.writelines(parts)
    return pa.BufferReader(sink.getvalue())


def changed_at(source: Source) -> float:
    """When the file last changed, in seconds since 1970. It is 0 where its store does not say."""
    details = _stat(source)
    changed = next((details[key] for key in _TIME_KEYS if details.get(key)), 0)
    if hasattr(changed, "timestamp"):
        changed = changed.timestamp()
    return changed if isinstance(changed, int | float) else 0


def age(source: Source) -> float:
    return abs(time.time() - changed_at(source))


def refuse_if_changed(source: Source) -> None:
    if _version(_stat(source)) != source.version:
        raise StillWriting(f"{source.name} is still being written: it changed while it was read")


def cut_short(source: Source, sign: str) -> FeedError:
    if age(source) < ARRIVING_SECONDS:
        return StillWriting(f"{source.name} is still being written: {sign}")
    return FeedError(f"{source.name} is cut short or damaged: {sign}. Send it again")


@contextmanager
def file_errors(name: str, remote: bool) -> Iterator[None]:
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
        if not isinstance(error, OSError | pa.ArrowException) and not remote:
            raise
        number = getattr(error, "errno", None)
        unexplained = type(error).__name__ if remote else "it is damaged, or not what its name says"
        cause = os.strerror(number) if number else unexplained
        raise FeedError(f"{name} cannot be read: {cause}") from None


def _window(feed: Feed, zone: ZoneInfo, day: date) -> Window | None:
    if isinstance(feed, Decisions):
        return Window(feed.time, zone, day - timedelta(feed.late_days), day)
    if isinstance(feed, Outcomes) and feed.updated_at:
        return Window(feed.updated_at, zone, day - timedelta(feed.late_days))
    return None


def _local_files(monitor: Monitor, pattern: str) -> Iterator[Source]:
    folder = monitor.file.parent
    pattern = str(Path(pattern).expanduser())
    if (folder / pattern).is_dir():
        pattern = f"{glob.escape(pattern)}/**"
    elif (folder / pattern).is_file():
        pattern = glob.escape(pattern)
    for name in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
        path = folder / name
        # A writer may rename its temporary file at any moment.
        with suppress(FileNotFoundError):
            if path.is_file():
                yield _stamped(Source(Path(name).as_posix(), None, str(path)))


def _remote_files(url: str) -> Iterator[Source]:
    filesystem, pattern = _filesystem(url)
    if not glob.has_magic(pattern) and filesystem.isdir(pattern):
        pattern = f"{pattern.rstrip('/')}/**"
    for path, details in filesystem.glob(pattern, detail=True).items():
        if details["type"] == "file":
            name = _without_credentials(filesystem.unstrip_protocol(path))
            # A listed ETag saves a request for each file. A listed time may be rounded.
            listed = details if details.keys() & {"ETag", "etag"} else filesystem.info(path)
            yield Source(name, _version(listed), path, url)


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        filesystem, path = fsspec.url_to_fs(url)
    except ValueError:
        raise FeedError(f"{_without_credentials(url)} is not an address that fsspec knows") from None
    filesystem.invalidate_cache()
    return filesystem, path


def _stamped(source: Source) -> Source:
    return replace(source, version=_version(_stat(source)))


def _stat(source: Source) -> dict[str, Any]:
    if source.store:
        return dict(_filesystem(source.store)[0].info(source.path))
    status = Path(str(source.path)).stat()
    return {"size": status.st_size, "mtime": status.st_mtime}


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']}:{next((details[key] for key in _VERSION_KEYS if details.get(key)), '')}"


def _without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)([^/]*|[^/]*:.*)@|\?\w+=.*", "", location) if "://" in location else location


def _is_data(name: str) -> bool:
    return not _UNFINISHED.search(PurePosixPath(name).name) and "/_temporary/" not in f"/{name}"
