"""Room for a batch between passes: memory up to a limit, and then disk."""

import os
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import IO, Self, TypeVar

from reliax.errors import ReliaxError

T = TypeVar("T")
BYTES_IN_MEMORY = 100_000_000


class Scratch:
    """Its file has no name, so even a killed process leaves no applicant's data behind."""

    def __init__(self) -> None:
        self._room = BYTES_IN_MEMORY
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            self._file.close()

    def keep(
        self, value: T, size: int, dump: Callable[[T], bytes | memoryview], load: Callable[[bytes], T]
    ) -> Callable[[], T]:
        """Returns a function that gives the value back. `size` is the memory that it takes."""
        self._room -= size
        if self._room >= 0:
            return lambda: value
        rest = memoryview(dump(value))
        try:
            file = self._file = self._file or TemporaryFile(buffering=0)  # noqa: SIM115
            length, offset = len(rest), file.tell()
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise ReliaxError(f"the batch needs more room in TMPDIR: {error.strerror}") from None
        return lambda: load(os.pread(file.fileno(), length, offset))
