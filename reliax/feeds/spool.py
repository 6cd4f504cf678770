"""Parsed decisions, handed back in order of id. What does not fit in memory spills to disk."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.feeds.decisions import decisions_schema, read_decisions
from reliax.feeds.sources import Source

_MEMORY_LIMIT = "700MB"
_CELLS_PER_CHUNK = 4_000_000


class Spool:
    """Keeps each file that it has read, so that scoring a range of days reads a file once."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._schema = monitor, decisions_schema(monitor)
        self._folder = TemporaryDirectory(prefix="reliax-")
        settings = {
            "temp_directory": self._folder.name,
            "memory_limit": _MEMORY_LIMIT,
            "autoinstall_known_extensions": False,
        }
        self._database = duckdb.connect(config=settings)  # type: ignore[arg-type]
        # DuckDB folds the case of names, so columns go by number.
        self._names = {name: f"c{place}" for place, name in enumerate(self._schema.names)}
        self._numbers: dict[Source, int] = {}
        self._next_number = 0
        self._query("CREATE TABLE spooled AS SELECT 0 AS source, * FROM chunk", self._schema.empty_table())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._database.close()
        self._folder.cleanup()
        if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException):
            raise ReliaxError(
                f"sorting the batch needs more room in TMPDIR: {str(error).splitlines()[0]}"
            ) from None

    def add(self, source: Source) -> None:
        """A file that raises leaves no rows that `in_order` can return."""
        if source in self._numbers and source.version is not None:
            return
        self._next_number += 1
        for chunk in read_decisions(self._monitor, source):
            self._query(f"INSERT INTO spooled SELECT {self._next_number}, * FROM chunk", chunk)
        self._numbers[source] = self._next_number

    def in_order(self, wanted: Collection[tuple[Source, date | None]]) -> Iterator[pa.Table]:
        """Those days' rows of those sources, in chunks that never part two rows with the same id."""
        numbers, days = [self._numbers[source] for source, _ in wanted], [day for _, day in wanted]
        self._database.register(
            "wanted", pa.table({"source": pa.array(numbers, pa.int32()), "day": pa.array(days, pa.date32())})
        )
        day, *order = (self._names[name] for name in ("day", "decision_id", "source_file", "source_row"))
        result = self._database.sql(
            f"SELECT * EXCLUDE source FROM spooled s SEMI JOIN wanted w"
            f" ON s.source = w.source AND s.{day} IS NOT DISTINCT FROM w.day ORDER BY {', '.join(order)}"
        )
        pieces = result.to_arrow_reader(chunk_rows(self._schema))
        return whole_ids(
            pa.table(piece.columns, names=self._schema.names).cast(self._schema) for piece in pieces
        )

    def _query(self, statement: str, chunk: pa.Table) -> None:
        self._database.register("chunk", chunk.rename_columns(list(self._names.values())))
        self._database.execute(statement)
        self._database.unregister("chunk")


def chunk_rows(schema: pa.Schema) -> int:
    return max(1_000, _CELLS_PER_CHUNK // len(schema))


def whole_ids(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Recut sorted pieces so that each id's rows lie in one of them."""
    held: pa.Table | None = None
    for piece in pieces:
        if held is not None:
            carried = pc.sum(pc.equal(piece["decision_id"], held["decision_id"][-1]), min_count=0).as_py()
            held, piece = pa.concat_tables([held, piece[:carried]]), piece[carried:]
            if not len(piece):
                continue
            yield held
        held = piece
    if held is not None:
        yield held
