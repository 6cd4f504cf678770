"""How Airflow runs a monitor."""

from datetime import date
from typing import Annotated

from pydantic import Field, PositiveInt

from reliax.config.section import Section


class Schedule(Section):
    """When the DAGs run, and who may approve."""

    start: date | None = None
    """The first day that Airflow scores unasked. Unset, it is the first day that any run was for."""
    hour: int = Field(6, ge=0, le=23)
    """The hour, in the monitor's time zone, at which the day before is scored."""
    after_asset: str | None = Field(None, pattern=r"^\S+$", max_length=1_500)
    """The name or URI of an upstream Airflow asset. Each of its events starts scoring, and `hour` is
    then the time at which scoring runs regardless."""
    wait_for_file: str | None = None
    """A file that says the day is complete, such as `decisions/%Y-%m-%d/_SUCCESS`: a path relative to
    the monitor file, or an fsspec URL. Scoring waits for it."""
    wait_hours: PositiveInt = 12
    """How long scoring waits for that file before it gives up and raises an alert."""
    shards: int = Field(1, ge=1, le=64)
    """The most tasks that measure one large day side by side. Set it to the number of workers."""
    rows_per_shard: PositiveInt = 500_000
    """A day gets one such task for every so many decisions. A day with no more than these is not split."""
    approvers: tuple[Annotated[str, Field(pattern=r"^[^,:]+$")], ...] = ()
    """The ids of the Airflow users who may approve a candidate. Unset, anyone with the permission may."""
    approval_days: PositiveInt = 14
    """How long a candidate waits for an answer before it lapses."""
    recalibration_days: PositiveInt = 90
    """The least days between candidates for a bundle that is not suspended."""
