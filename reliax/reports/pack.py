"""The committee pack that a monitor file asks for each month or quarter."""

from datetime import date, timedelta
from urllib.parse import quote

from reliax import formatting
from reliax.alerts import outbox
from reliax.alerts.content import Alert
from reliax.alerts.tables import alerts
from reliax.audit.destinations import full_address, shown
from reliax.config import Monitor
from reliax.reports import periods
from reliax.reports.build import build_report, save_report
from reliax.reports.document import Headline
from reliax.reports.queries import Facts, Selection
from reliax.warehouse.database import reading, writing

_MONTHS = {"month": 1, "quarter": 3}


def issue_due_packs(monitor: Monitor, day: date) -> list[str]:
    """Writes and announces the last period's pack, once. Gives the files' addresses.

    Its date is fixed by the calendar, so a run that is late, or is tried again, writes the same figures.
    """
    settings = monitor.report
    if not settings.every:
        return []
    wait = timedelta(settings.after_days)
    period = periods.before(periods.whole(day - wait + timedelta(1), _MONTHS[settings.every]))
    selection, name = Selection(period, as_of=period[1] + wait), periods.in_words(period)
    topic = f"pack:{name}"
    with reading() as connection:
        announced = connection.execute(alerts.select().filter_by(monitor=monitor.name, topic=topic)).first()
        if announced or not Facts(connection, monitor, selection).routes(date.min, period[1]):
            return []

    report = build_report([monitor], selection)
    folder = full_address(settings.to, monitor.file.parent)
    files = [f"{monitor.name}-{name}.{suffix}" for suffix in dict.fromkeys(settings.formats)]
    for file in files:
        save_report(report, f"{folder}/{file}")

    headlines = [
        block.title for block in report.chapters[0].sections[0].blocks if isinstance(block, Headline)
    ]
    base = (settings.link or shown(folder)).rstrip("/")
    notice = Alert(
        severity="info",
        title=f"The committee pack for {name}",
        summary=" ".join(map(formatting.sentence, [f"As of {selection.as_of}", *headlines])),
        details=tuple(f"{base}/{quote(file)}" for file in files),
        next_step="This writes the same figures again.",
        command=monitor.command(
            "report", f"--date {period[0]} --until {period[1]} --as-of {selection.as_of} --out {files[0]}"
        ),
    )
    with writing(monitor.name) as connection:
        outbox.notify(connection, monitor, topic, day, notice)
    return [f"{shown(folder)}/{file}" for file in files]
