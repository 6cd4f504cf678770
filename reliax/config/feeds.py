"""Where the lender's data is, and what its columns mean."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from reliax.config.scores import ScoreScale
from reliax.config.section import Section

MAX_FIELDS = 2_000
MAX_CAPACITY = 1_000_000


@dataclass(frozen=True)
class SqlTable:
    """A table or view, and the environment variable or the Airflow connection that holds its address."""

    name: str
    url_env: str | None = None
    connection: str | None = None


class Feed(Section):
    """A set of files or a SQL table, and how its values are spelled."""

    path: str | None = None
    """Files to read, as a glob, a folder or a Delta table, relative to the monitor file or at a URL."""
    table: str | None = None
    """A SQL table or view to read in place of files, as `name` or `schema.name`."""
    url_env: str | None = None
    """The environment variable that holds the table's SQLAlchemy URL."""
    connection: str | None = None
    """The Airflow connection that holds the table's address, in place of `url_env`."""
    timeout_seconds: int = Field(600, ge=1, le=86_400)
    """For a `table`: how long to wait for the database's next rows before calling it an outage."""
    date_format: str | None = None
    """A strptime pattern such as `%d/%m/%Y` or `%b-%y`; or `serial` or `sas`, for counts of days."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as `1,234` that read both ways."""
    missing: tuple[str, ...] = ()
    """Texts that stand for a missing value in any column, besides an empty cell."""
    missing_in: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each column, texts that stand for a missing value in it alone, as in `{income: [unknown]}`."""
    encoding: str = "utf-8"
    """The encoding of CSV files, such as `cp1252` or `utf-16`."""
    header: tuple[str, ...] = ()
    """The names of all the columns, in order, for CSV files that have no header row."""
    sheet: str | None = None
    """The sheet to read in a workbook, where several have the columns."""

    @property
    def sql_table(self) -> SqlTable | None:
        return SqlTable(self.table, self.url_env, self.connection) if self.table else None

    def missing_for(self, column: str) -> tuple[str, ...]:
        return self.missing + self.missing_in.get(column, ())

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding such as utf-8 or cp1252") from None
        return codecs.lookup(encoding).name

    @field_validator("date_format")
    @classmethod
    def _spells_a_date(cls, pattern: str | None) -> str | None:
        if pattern is None or pattern in ("serial", "sas"):
            return pattern
        sample = datetime(2025, 11, 23, tzinfo=UTC)
        month = None if "%d" in pattern else sample.date().replace(day=1)
        with suppress(ValueError, re.error):
            if datetime.strptime(sample.strftime(pattern), pattern).date() in (sample.date(), month):
                return pattern
        raise ValueError(
            f"{pattern!r} is not the pattern of a date or a month, such as '%d/%m/%Y' or '%b-%y'"
        )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.table):
            raise ValueError("set either `path` or `table`")
        if self.table and (self.url_env is None) == (self.connection is None):
            raise ValueError("a `table` needs either `url_env` or `connection`")
        return self


class Decisions(Feed):
    """The feed of decisions: one row for each."""

    id: str
    """The column that identifies a decision, or with `ranker` an account. It is read as text."""
    time: str
    """The column with the time of the decision. A time with no offset is in the monitor's time zone."""
    score: str | None = None
    """The column with the model's score: a probability of default, from 0 to 1, unless `scale` is set."""
    scale: ScoreScale | None = None
    """The scale of `score`, where that is points or grades."""
    scorecard: str | None = None
    """A file with the scorecard's table: characteristic, bin and points. PSI then uses its bins, and gives
    effects in points."""
    ranker: str | None = None
    """The name or id of a trained work-queue ranker, which scores the accounts in place of `score`."""
    capacity: int | None = Field(None, ge=1, le=MAX_CAPACITY)
    """With `ranker`: how many accounts each day's `work_queue` holds."""
    decision: str | None = None
    """The column with the lender's own decision. Reliax never releases its opposite."""
    approve_value: str | None = None
    """The value of `decision` that means approve, where the words do not make it plain."""
    decline_value: str | None = None
    """The value of `decision` that means decline, where the column holds more than two."""
    booked: str | None = None
    """The column that says whether the loan was booked. Only booked loans are due an outcome."""
    model_version: str | None = None
    """The column with the model's version. Each version has its own bundle."""
    segment: str | None = None
    """The column with the business segment, for cell errors, drift streams and coverage."""
    reason_codes: str | None = None
    """The column with the lender's own reason codes, which are carried through untouched."""
    exposure: str | None = None
    """The column with the amount at risk, for rates by amount. A negative amount counts as 0."""
    expectations: str | None = None
    """A Great Expectations suite, as a JSON file, to run on each batch.

    See [Data checks](feeds.md#data-checks).
    """
    late_days: PositiveInt = 7
    """For a `table`: how many earlier days each run reads again, to find late rows."""

    @property
    def score_column(self) -> str:
        """What `score` is called in a table of parsed decisions."""
        return "score" if not self.scale else "grade" if self.scale.grades else "points"

    @property
    def by_account(self) -> bool:
        """The same accounts are scored day after day, so a record's id is `ACCOUNT@DATE`."""
        return self.ranker is not None

    @property
    def fields_from(self) -> str | None:
        """The setting that brings fields of its own, besides those under `features`."""
        return "decisions.ranker" if self.ranker else None

    @model_validator(mode="after")
    def _has_one_model(self) -> Self:
        if bool(self.score) == bool(self.ranker):
            raise ValueError("set either `score`, the column with the model's score, or `ranker`")
        if self.scale and not self.score:
            raise ValueError("`scale` describes `score`, so leave it out with `ranker`")
        if bool(self.ranker) != bool(self.capacity):
            raise ValueError("set `ranker` and `capacity`, the size of its daily queue, together")
        if self.ranker and self.model_version:
            raise ValueError("leave out `model_version`: with `ranker`, it is the ranker's id")
        return self


class Features(Section):
    """The fields that the model sees. A ranker's inputs need no listing; other monitors need one or more."""

    numeric: tuple[str, ...] = ()
    """Columns that hold numbers."""
    categorical: tuple[str, ...] = ()
    """Columns that hold categories. They are read as text."""
    special: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """For each numeric field, codes such as -9 that are states and not amounts."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric + self.categorical

    @model_validator(mode="after")
    def _names_each_field_once(self) -> Self:
        if len(self.names) > MAX_FIELDS:
            raise ValueError(f"list from 1 to {MAX_FIELDS:,} fields, not {len(self.names):,}")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice")
        if strangers := sorted(self.special.keys() - set(self.numeric)):
            raise ValueError(f"`special` names {strangers[0]!r}, which is not under `numeric`")
        return self
