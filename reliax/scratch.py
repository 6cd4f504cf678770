"""Room on disk for a batch that is too large for memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Self

from reliax.errors import ReliaxError


@dataclass(frozen=True)
class Slot:
    offset: int
    size: int


class Scratch:
    """The file has no name, so even a killed process leaves no applicant's data behind."""

    def __init__(self) -> None:
        with _needing_room():
            self._file = TemporaryFile(buffering=0)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def put(self, content: bytes | memoryview) -> Slot:
        rest = memoryview(content)
        slot = Slot(self._file.tell(), len(rest))
        with _needing_room():
            while rest:
                rest = rest[self._file.write(rest) :]
        return slot

    def get(self, slot: Slot) -> bytes:
        return os.pread(self._file.fileno(), slot.size, slot.offset)


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReliaxError(f"the batch needs more room in TMPDIR: {error.strerror}") from None
