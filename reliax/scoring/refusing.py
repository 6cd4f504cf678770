"""A broken day is refused whole, and waits to be sent again."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date

from reliax.config import Monitor
from reliax.scoring import intake
from reliax.scoring.intake import Delivery
from reliax.scoring.parts import Tally
from reliax.scoring.planning import Plan
from reliax.warehouse.database import writing


class Broken(Exception):
    def __init__(self, faults: dict[Delivery, str]) -> None:
        self.faults = faults
        self.days = {delivery.day for delivery in faults if delivery.day}


def check_mostly_sound(plan: Plan, tallies: Iterable[Tally]) -> None:
    """Raises `Broken` for a day on which most rows are bad, counting those that were taken before."""
    problems: dict[tuple[str, date | None], Counter[str]] = defaultdict(Counter)
    rows, bad = Counter(plan.taken_before), Counter[date | None]()
    for count in (count for tally in tallies for count in tally.rows):
        rows[count.day] += count.rows
        if count.problem:
            bad[count.day] += count.rows
            problems[count.source_file, count.day][count.problem] += count.rows
    faults = {}
    for delivery in plan.taking:
        found, day = problems[delivery.source_file, delivery.day], delivery.day
        if day and 2 * found.total() > delivery.row_count and (2 * bad[day] > rows[day] or delivery.fault):
            faults[delivery] = (
                f"{delivery.source_file}: {found.total():,} of its {delivery.row_count:,} rows "
                f"for {day} are bad, most often because {found.most_common(1)[0][0]}"
            )
    if faults:
        raise Broken(faults)


def refuse(monitor: Monitor, plan: Plan, broken: Broken) -> None:
    with writing(monitor.name) as connection:
        for delivery in plan.taking:
            if delivery.day in broken.days:
                fault = broken.faults.get(delivery)
                intake.mark(connection, [delivery], "refused" if fault else "held", fault=fault)
        for day in broken.days:
            intake.set_day_state(connection, monitor.name, day, "refused")
