"""Finding a feed's files, and knowing whether one changed."""

import glob
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Decisions, Feed, Monitor, Outcomes, SqlTable
from reliax.errors import FeedError, FeedUnavailable, ReliaxError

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
class DayRange:
    """The rows whose time in `column` is in these business days, or cannot be read."""

    column: str
    zone: ZoneInfo
    first: date
    last: date = date(2999, 12, 31)

    def holds(self, days: pa.Array | pa.ChunkedArray) -> pa.Array:
        return pc.and_(pc.greater_equal(days, self.first), pc.less_equal(days, self.last)).fill_null(True)


@dataclass(frozen=True)
class Source:
    """One file, one query of a table, or a folder that is read as one."""

    name: str
    version: str | None
    path: str | None = field(default=None, repr=False, compare=False)
    """Where the file is. A table has none."""
    store: str | None = field(default=None, repr=False, compare=False)
    """For a file that is not local, an fsspec URL of its store. It may hold credentials."""
    table: SqlTable | None = None
    window: DayRange | None = None
    """The part of the table to read, if not all."""
    parts: tuple["Source", ...] = field(default=(), repr=False, compare=False)
    """A folder's files."""
    constants: Mapping[str, str | None] = field(default_factory=dict, repr=False, compare=False)
    """Columns that the file may lack, and their value in all of its rows, as its partition says."""
    renamed: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """In a Delta table, the present name of each stored column."""
    deleted_rows: tuple[int, ...] = field(default=(), repr=False, compare=False)


# Where a person says that calibration data is: a path, an fsspec URL or a table.
Location = str | Path | SqlTable


def list_sources(monitor: Monitor, feed: Feed, day: date | None = None) -> list[Source]:
    """Every file; or of a table, the decisions up to `day` or the outcomes since it, with the late days."""
    if table := feed.sql_table:
        return [replace(source_at(table), window=_window(feed, monitor.timezone, day) if day else None)]
    return _files(str(feed.path), monitor.file.parent)


def source_at(location: Location) -> Source:
    if isinstance(location, SqlTable):
        return Source(location.name, None, table=location)
    return file_source(location)


def file_source(path: str | Path) -> Source:
    """A file, or a folder with all of the files below it."""
    source = _located(str(path), Path())
    with file_errors(source.name, bool(source.store)):
        if not _is_folder(source):
            return _stamped(source)
    if not (parts := _files(str(path), Path())):
        raise FeedError(f"{source.name} is a folder with no files")
    return replace(source, version=str([part.version for part in parts]), parts=tuple(parts))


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


@contextmanager
def open_seekable(source: Source) -> Iterator[pa.NativeFile]:
    """For formats that are not read from start to end. A compressed file is unpacked first."""
    with open_bytes(source) as stream:
        yield in_memory([stream.read()]) if codec(source) else stream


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
    if _version_now(source) != source.version:
        raise StillWriting(f"{source.name} is still being written: it changed while it was read")


def await_if_fresh(source: Source, sign: str) -> None:
    if age(source) < ARRIVING_SECONDS:
        raise StillWriting(f"{source.name} is still being written: {sign}")


def cut_short(source: Source, sign: str) -> FeedError:
    await_if_fresh(source, sign)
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
        number = getattr(error, "errno", None)
        # Arrow reports a broken compressed stream as a bare OSError.
        if isinstance(error, pa.ArrowException) or (type(error) is OSError and not number):
            raise FeedError(f"{name} cannot be read: it is damaged, or not what its name says") from None
        if not remote and not isinstance(error, OSError):
            raise
        cause = os.strerror(number) if number else type(error).__name__
        raise (FeedUnavailable if remote else FeedError)(f"{name} cannot be read: {cause}") from None


def _window(feed: Feed, zone: ZoneInfo, day: date) -> DayRange | None:
    if isinstance(feed, Decisions):
        return DayRange(feed.time, zone, day - timedelta(feed.late_days), day)
    if isinstance(feed, Outcomes) and feed.updated_at:
        return DayRange(feed.updated_at, zone, day - timedelta(feed.late_days))
    return None


def _files(pattern: str, home: Path) -> list[Source]:
    """In order of name. A local pattern is relative to `home`."""
    whole = _located(pattern, home)
    with file_errors(whole.name, bool(whole.store)):
        if _is_folder(whole, "_delta_log"):
            from reliax.feeds.delta import current_files

            return sorted(map(_stamped, current_files(whole)), key=lambda source: source.name)
        listed = _remote_files(whole) if whole.store else _local_files(whole.name, home)
        found = sorted((source for source in listed if _is_data(source.name)), key=lambda source: source.name)
        if not found:
            _require_folder(whole, home)
        # Only the log says which of a Delta table's files are current.
        sample = next((source for source in found if suffix(source) == ".parquet"), None)
        for folder in PurePosixPath(str(sample.path)).parents[:-1] if sample else ():
            if _is_folder(replace(whole, path=str(folder)), "_delta_log"):
                raise FeedError(f"{whole.name} reaches into a Delta table; name just its folder, {folder}")
    return [replace(source, constants=_partition(source.name)) for source in found]


def _located(location: str, home: Path) -> Source:
    if "://" not in location:
        path = Path(location).expanduser()
        return Source(path.as_posix(), None, str(home / path))
    with file_errors(name := _without_credentials(location), remote=True):
        return Source(name, None, _filesystem(location)[1], location)


def _is_folder(source: Source, *below: str) -> bool:
    path = PurePosixPath(str(source.path), *below)
    if not source.store:
        return Path(path).is_dir()
    return not glob.has_magic(str(path)) and bool(_filesystem(source.store)[0].isdir(str(path)))


def _require_folder(pattern: Source, home: Path) -> None:
    """No file yet is no error, but a folder that is not there is a slip or a lost mount."""
    path = PurePosixPath(str(pattern.path) if pattern.store else pattern.name)
    parts = list(
        takewhile(lambda part: not glob.has_magic(part), (path.parent if path.suffix else path).parts)
    )
    # An object store has no empty folders, so only its container can be asked for.
    if pattern.store and not _filesystem(pattern.store)[0].root_marker:
        parts = parts[:1]
    folder = PurePosixPath(*parts) if pattern.store else home.joinpath(*parts)
    if (
        parts
        and not pattern.name.startswith(("http://", "https://"))
        and not _is_folder(replace(pattern, path=str(folder)))
    ):
        raise FeedUnavailable(f"{pattern.name} cannot be read: there is no folder {folder}")


def _local_files(pattern: str, home: Path) -> Iterator[Source]:
    if (home / pattern).exists():
        pattern = glob.escape(pattern) + ("/**" if (home / pattern).is_dir() else "")
    for name in glob.iglob(pattern, root_dir=home, recursive=True):  # noqa: PTH207
        # A writer may rename its temporary file at any moment.
        with suppress(FileNotFoundError):
            if (home / name).is_file():
                yield _stamped(Source(Path(name).as_posix(), None, str(home / name)))


def _remote_files(whole: Source) -> Iterator[Source]:
    filesystem, pattern = _filesystem(str(whole.store))
    found = {}
    with suppress(FileNotFoundError):
        found = filesystem.glob(f"{pattern.rstrip('/')}/**" if _is_folder(whole) else pattern, detail=True)
    for path, details in found.items():
        if details["type"] == "file":
            name = _without_credentials(filesystem.unstrip_protocol(path))
            # A listed ETag saves a request for each file. A listed time may be rounded.
            listed = details if details.keys() & {"ETag", "etag"} else filesystem.info(path)
            yield Source(name, _version(listed), path, whole.store)


def _partition(name: str) -> dict[str, str | None]:
    """The values in folders named as Hive names them, such as `day=2025-03-04`."""
    pairs = [map(unquote, folder.split("=", 1)) for folder in name.split("/")[:-1] if "=" in folder]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        filesystem, path = fsspec.url_to_fs(url)
    except ValueError:
        raise FeedError(f"{_without_credentials(url)} is not an address that fsspec knows") from None
    filesystem.invalidate_cache()
    return filesystem, path


def _stamped(source: Source) -> Source:
    return replace(source, version=_version_now(source))


def _version_now(source: Source) -> str:
    # A Delta table's files never change, but its log may delete more of their rows.
    return f"deleted:{len(source.deleted_rows)}" if source.renamed else _version(_stat(source))


def _stat(source: Source) -> dict[str, Any]:
    if source.store:
        return dict(_filesystem(source.store)[0].info(source.path))
    status = Path(str(source.path)).stat()
    return {"size": status.st_size, "mtime": status.st_mtime}


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']}:{next((details[key] for key in _VERSION_KEYS if details.get(key)), '')}"


def _without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)([^/]*:.*|[^/]*)@|\?\w+=.*", "", location) if "://" in location else location


def _is_data(name: str) -> bool:
    return not _UNFINISHED.search(PurePosixPath(name).name) and "/_temporary/" not in f"/{name}"
