"""What the health checks found, now or as of a date. `status` reads this, so it imports no NumPy."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from reliax.health.tables import health_checks, latest_metrics, metric_history
from reliax.methods.colours import Colour, worst
from reliax.methods.metrics import METRIC, METRICS, Metric

__all__ = ["Colour", "Figure", "ModelHealth", "read_colours", "read_figures", "read_health", "worst"]

TRAILING = "trailing"
DECISIONS, FORECAST = "decisions", "forecast"


@dataclass(frozen=True)
class Figure:
    metric: str
    kind: Literal["all", "segment", "version", "band"]
    slice: str  # `all` or `column=value`
    group: str  # the value alone
    period: str
    horizon_days: int | None
    n: int
    defaults: int | None
    value: float
    low: float
    high: float
    reference: float | None
    status: Colour
    p_value: float | None
    amber: float | None  # the thresholds that applied, in the metric's unit
    red: float | None
    score_from: float | None  # a band's or grade's edges, as probabilities
    score_to: float | None
    model: str | None  # the first bundle of the model that scored them; of several, a replaced one
    check_date: date
    expected: float | None = None  # the sum of the scores, for a metric of outcomes

    @property
    def key(self) -> tuple[str, str, str, int | None]:
        return self.metric, self.slice, self.period, self.horizon_days

    @property
    def is_past_red(self) -> bool:
        return self._is_past(self.red)

    @property
    def is_unproven(self) -> bool:
        """It has no colour, though it lies past amber. Otherwise a figure with none has too little data."""
        return self.status == "unknown" and self._is_past(self.amber)

    def _is_past(self, limit: float | None) -> bool:
        if limit is None or self.amber is None or self.red is None:
            return False
        return (self.value - limit) * (self.red - self.amber) > 0


@dataclass(frozen=True)
class ModelHealth:
    check_date: date | None = None  # None before the first check
    colour: Colour = "unknown"
    since: date | None = None
    gini: Figure | None = None  # of the book, over the trailing year
    actual_to_expected: Figure | None = None
    forecast: Figure | None = None  # of the latest whole month's loans
    drivers: tuple[Figure, ...] = ()  # the worst first
    odds_factor: float | None = None  # multiplying the scores' odds by this would mend them
    forecast_basis: Literal["early_outcomes", "scores"] | None = None
    forecast_needs: str | None = None
    waiting_for: Literal["defaults", "outcomes", "proof"] | None = None  # while the colour is unknown


class Part(NamedTuple):
    """Figures that are computed together, from the same loans."""

    period: str
    name: str  # `DECISIONS`, `FORECAST`, or a horizon

    @property
    def horizon(self) -> int | None:
        return int(self.name) if self.name.isdigit() else None


class StoredPart(NamedTuple):
    inputs: str  # a digest of the loans and settings; empty once it has no loans
    packed: bytes

    def figures(self) -> list[Figure]:
        return list(map(_figure, _unpack(self.packed)))


def metrics_of(part: str) -> list[Metric]:
    bases = (part,) if part in (DECISIONS, FORECAST) else ("outcomes", "score_horizon")
    return [metric for metric in METRICS if metric.basis in bases]


def read_health(connection: sa.Connection, monitor: str, as_of: date | None = None) -> ModelHealth:
    row = last_check(connection, monitor, as_of)
    if row is None:
        return ModelHealth()
    found = _unpack(row.summary)
    for name in ("gini", "actual_to_expected", "forecast"):
        found[name] = found[name] and _figure(found[name])
    found["drivers"] = tuple(map(_figure, found["drivers"]))
    return ModelHealth(**found | {"check_date": row.check_date, "since": date.fromisoformat(found["since"])})


def read_figures(
    connection: sa.Connection, monitor: str, as_of: date | None = None, periods: Collection[str] | None = None
) -> list[Figure]:
    """By period, with the bands in order of score."""
    parts = read_parts(connection, monitor, as_of, periods).values()
    return [figure for part in parts for figure in part.figures() if figure.metric in METRIC]


def read_colours(
    connection: sa.Connection, monitor: str, as_of: date | None = None
) -> list[tuple[date, Colour]]:
    """Each change of colour, oldest first."""
    day = health_checks.c.check_date
    query = sa.select(day, health_checks.c.colour).filter_by(monitor=monitor).order_by(day)
    rows = connection.execute(query.where(day <= (as_of or date.max)))
    return [(next(run).check_date, colour) for colour, run in groupby(rows, lambda row: row.colour)]


def last_check(connection: sa.Connection, monitor: str, as_of: date | None = None) -> sa.Row[Any] | None:
    day = health_checks.c.check_date
    query = health_checks.select().filter_by(monitor=monitor).where(day <= (as_of or date.max))
    return connection.execute(query.order_by(day.desc()).limit(1)).first()


def read_parts(
    connection: sa.Connection, monitor: str, as_of: date | None, periods: Collection[str] | None
) -> dict[Part, StoredPart]:
    """The last version of each, by period."""
    history = metric_history.c
    key = history.monitor, history.period, history.part
    latest = sa.select(*key, sa.func.max(history.check_date)).filter_by(monitor=monitor).group_by(*key)
    latest = latest.where(history.check_date <= (as_of or date.max))
    if periods is not None:
        latest = latest.where(history.period.in_(periods))
    query = metric_history.select().where(sa.tuple_(*key, history.check_date).in_(latest.correlate(None)))
    rows = connection.execute(query.order_by(*key))
    return {Part(row.period, row.part): StoredPart(row.inputs, row.figures) for row in rows}


def store_parts(
    connection: sa.Connection, monitor: str, day: date, parts: Mapping[Part, tuple[str, Sequence[Figure]]]
) -> None:
    """Each with its inputs' digest."""
    if not parts:
        return
    history, latest = metric_history.c, latest_metrics.c
    redone = metric_history.delete().filter_by(monitor=monitor, check_date=day)
    connection.execute(
        redone.where(
            history.period.in_({part.period for part in parts}),
            sa.tuple_(history.period, history.part).in_(parts),
        )
    )
    rows = [
        {"period": part.period, "part": part.name, "inputs": inputs, "figures": _pack(figures)}
        for part, (inputs, figures) in parts.items()
    ]
    connection.execute(metric_history.insert().values(monitor=monitor, check_date=day), rows)

    replaced = latest_metrics.delete().filter_by(monitor=monitor)
    replaced = replaced.where(latest.period == sa.bindparam("period"), latest.part == sa.bindparam("name"))
    connection.execute(replaced, [part._asdict() for part in parts])
    names = [name for name in latest.keys() if name in Figure.__dataclass_fields__]  # noqa: SIM118
    rows = [
        {name: getattr(figure, name) for name in names} | {"part": part.name}
        for part, (_, figures) in parts.items()
        for figure in figures
    ]
    if rows:
        connection.execute(latest_metrics.insert().values(monitor=monitor), rows)


def store_health(
    connection: sa.Connection, monitor: str, health: ModelHealth, sequence: int, settings: str
) -> None:
    place = {"monitor": monitor, "check_date": health.check_date}
    row = {"colour": health.colour, "sequence": sequence, "settings": settings}
    connection.execute(health_checks.delete().filter_by(**place))
    summary = _pack(vars(replace(health, check_date=None)))
    connection.execute(health_checks.insert(), place | row | {"summary": summary})


def forget_checks_after(connection: sa.Connection, monitor: str, day: date) -> None:
    for table in (health_checks, metric_history, latest_metrics):
        connection.execute(table.delete().filter_by(monitor=monitor).where(table.c.check_date > day))


def _values(value: Figure | date) -> Any:
    """A figure is stored as its fields in order, so a new field goes last and has a default.

    Seven digits are more than any page shows, and take half the room. The `metrics` view has all of them.
    """
    if isinstance(value, date):
        return value.isoformat()
    return [float(f"{field:.7g}") if isinstance(field, float) else field for field in vars(value).values()]


def _figure(values: list[Any]) -> Figure:
    fields = dict(zip(Figure.__dataclass_fields__, values, strict=False))
    fields["check_date"] = date.fromisoformat(fields["check_date"])
    return Figure(**fields)


def _pack(content: object) -> bytes:
    return zlib.compress(json.dumps(content, default=_values, separators=(",", ":")).encode())


def _unpack(content: bytes) -> Any:
    return json.loads(zlib.decompress(content))
