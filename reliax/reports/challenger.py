"""The champion beside its challenger. This reads the period's decisions, so only the pack has it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from reliax import formatting
from reliax.errors import ReliaxError
from reliax.health.compare import IntervalEstimate, ModelComparison, NothingShared, challenger_of, compare
from reliax.reports.document import Block, Cell, ReportSection, Table
from reliax.reports.queries import Facts
from reliax.reports.timeline import cutoff_on


def challenger_section(facts: Facts) -> ReportSection:
    """On the period's decisions. Until those can tell, on all that are old enough for an outcome as well."""
    blocks: list[Block] = []
    try:
        rival = challenger_of(facts.monitor)
        assert rival
        names = (facts.name, rival.name) if facts.as_of else ()
        known_to = {name: cutoff_on(facts.connection, name, facts.day).sequence for name in names}
        between = partial(compare, facts.connection, facts.monitor, rival, as_of=facts.day, known_to=known_to)
        found = between(facts.first, facts.last)
        blocks += _blocks(found, facts.smallest_group)
        if found.verdict == "too_early":
            with suppress(NothingShared):
                found = between(None, min(facts.last, facts.day - timedelta(found.horizon_days)))
                blocks += _blocks(found, facts.smallest_group) if found.first < facts.first else ()
    except ReliaxError as error:
        blocks.append(f"The two could not be compared: {error}")
    return ReportSection("challenger", "Champion and challenger", blocks)


def _blocks(found: ModelComparison, smallest: int) -> Iterator[Block]:
    span = formatting.span(found.first, found.last)
    yield f"Both scored {formatting.counted(found.decisions, 'decision')} from {span}. {found.conclusion}"
    if found.loans >= max(smallest, 1):
        yield Table(
            f"On {found.loans:,} loans with {found.defaults:,} defaults at {found.horizon_days} days",
            {"Model": "text", "Monitor": "text", "Gini": "fine", "Low": "fine", "High": "fine"}
            | {"Actual to expected": "decimal", "Brier score": "fine"},
            [
                *(
                    (role, model.monitor, *_ends(model.gini), _ends(model.actual_to_expected)[0], model.brier)
                    for role, model in (("Champion", found.champion), ("Challenger", found.challenger))
                ),
                ("Difference", None, *_ends(found.gini_difference)),
            ],
        )
    rows: list[list[Cell]] = []
    for name, swap in (("Swapped in", found.swapped_in), ("Swapped out", found.swapped_out)):
        outcomes = [swap.defaults, *_ends(swap.default_rate)] if swap.loans >= smallest else []
        amount = swap.amount if swap.decisions >= smallest else None
        rows.append([name, swap.decisions, amount, swap.not_lent, swap.awaited, swap.loans, *outcomes])
    yield Table(
        f"Swap sets, if each approves {formatting.percent(found.approval_rate)}",
        {"Applicants": "text", "Count": "count", "Amount": "amount", "Not lent": "count", "Awaited": "count"}
        | {"Outcomes": "count", "Defaults": "count", "Rate": "percent", "Low": "percent", "High": "percent"},
        rows,
        " ".join(["Swapped in are those whom only the challenger would approve.", *found.cautions]),
    )


def _ends(interval: IntervalEstimate | None) -> list[float | None]:
    return [interval.value, interval.low, interval.high] if interval else [None] * 3
