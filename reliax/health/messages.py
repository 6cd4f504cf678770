"""The model's health in words, for alerts and the terminal."""

from datetime import date
from functools import partial

from reliax import formatting
from reliax.alerts.content import Alert, Option, recovery
from reliax.config import Monitor
from reliax.health.results import TRAILING, Figure, ModelHealth
from reliax.methods.metrics import ENOUGH_DEFAULTS, METRIC, Limits, Metric

COLOUR_TOPIC = "model_colour"
_DRIVERS_SHOWN = 6
_WAITING_FOR = {
    "defaults": f"its outcomes do not yet say enough. A figure needs about {ENOUGH_DEFAULTS} defaults",
    "outcomes": "no outcomes have come for some months",
    "proof": "a figure for the trailing year is past red, and more outcomes must show whether that is chance",
}


def limits_of(monitor: Monitor, metric: Metric) -> Limits:
    own = monitor.thresholds.get(metric.name)
    return Limits(own.amber, own.red, own.relative) if own else metric.limits


def thresholds_in_words(monitor: Monitor, metric: Metric) -> str:
    limits = limits_of(monitor, metric)
    if not limits.relative:
        side, show = (
            "above" if limits.red > limits.amber else "below",
            partial(formatting.write, unit=metric.unit),
        )
        return f"amber {side} {show(limits.amber)}, red {side} {show(limits.red)}"
    side = {"lower": "below", "higher": "above", "either": "from"}[metric.worse]
    reference = "the calibration's" if metric.against == "calibration" else "that of the three months before"
    amber, red = map(formatting.exact_percent, (limits.amber, limits.red))
    return f"amber at {amber} {side} {reference}, red at {red}"


def describe(figure: Figure) -> str:
    """As in "Gini at 365 days, channel=broker, 2026-Q1: 0.31 (0.24 to 0.38), against 0.55"."""
    metric = METRIC[figure.metric]
    show = partial(formatting.write, unit=metric.unit)
    names = [f"{metric.title} at {figure.horizon_days} days" if figure.horizon_days else metric.title]
    names += [] if figure.kind == "all" else [figure.slice]
    trailing = "all immature loans" if metric.basis == "forecast" else "trailing year"
    names += [trailing if figure.period == TRAILING else figure.period]
    against = "" if figure.reference is None else f", against {show(figure.reference)}"
    return f"{', '.join(names)}: {show(figure.value)} ({show(figure.low)} to {show(figure.high)}){against}"


def summary_lines(health: ModelHealth, drivers: int = _DRIVERS_SHOWN) -> list[str]:
    if health.colour == "unknown":
        lines = [f"The model's colour is unknown: {_WAITING_FOR[health.waiting_for or 'defaults']}."]
    else:
        lines = [f"The model is {health.colour}, since {health.since}."]
    headline = [figure for figure in (health.gini, health.actual_to_expected, health.forecast) if figure]
    told = {(figure.metric, figure.slice, figure.status) for figure in headline}
    others = [f for f in health.drivers if (f.metric, f.slice, f.status) not in told]
    lines += [f"  {describe(figure)} [{_status(figure)}]" for figure in headline + others[:drivers]]
    return lines + [f"  {note}" for note in (mending(health), health.forecast_needs) if note]


def _status(figure: Figure) -> str:
    if figure.is_unproven:
        return "unknown: past its threshold, but not proven"
    return "unknown: too little data" if figure.status == "unknown" else figure.status


def mending(health: ModelHealth) -> str | None:
    """Only where the level of the scores is at fault: no shift mends their ranking."""
    off_level = any(METRIC[figure.metric].section in ("calibration", "forecast") for figure in health.drivers)
    if not off_level or health.odds_factor is None or health.odds_factor < 1.1:
        return None
    return f"Multiplying the scores' odds of default by {health.odds_factor:.2f} would mend their level."


def needs_history(monitor: Monitor) -> str:
    assert monitor.outcomes
    start = "The forecast rests on scores and mature outcomes alone. To use early arrears it needs"
    if monitor.outcomes.as_of:
        return (
            f"{start} the calibration loans' own rows in the outcomes feed, from their first months on book."
        )
    if len(monitor.outcomes.horizons) == 1:
        return f"{start} a loan tape, or labels at an earlier horizon, for the calibration loans too."
    return f"{start} the calibration loans' own {monitor.outcomes.horizons[0]}-day labels in the feed."


def colour_changed(monitor: Monitor, health: ModelHealth, before: str) -> Alert:
    drivers = health.drivers
    details = [f"{describe(figure)} [{figure.status}]" for figure in drivers[:_DRIVERS_SHOWN]]
    if more := len(drivers[_DRIVERS_SHOWN:]):
        details.append(f"and {more} more")
    early = all(METRIC[figure.metric].basis == "forecast" for figure in drivers)
    cause = (
        "Early arrears point to more defaults than the scores imply." if early else f"{describe(drivers[0])}."
    )
    return Alert(
        severity="critical" if health.colour == "red" else "warning",
        title=f"The model is {health.colour}",
        summary=f"On {health.check_date} it went from {before} to {health.colour}. {cause}",
        details=(*details, *filter(None, [mending(health)])),
        effect="A colour changes no route. A new bundle repairs the guarantee, but not the model.",
        next_step="Review the model with its owner. The report has each figure by month, segment and band.",
        command=monitor.command("report", "--out report.html"),
    )


def colour_recovered(health: ModelHealth) -> Alert:
    if health.colour == "green":
        return recovery(
            "The model is green again", f"On {health.check_date} no metric is proven past a threshold."
        )
    return recovery(
        "The model's colour is now unknown",
        f"On {health.check_date} no metric is proven past a threshold, but outcomes are too few to say more.",
    )


def model_failed(monitor: Monitor, bundle_id: str, proof: Figure, began: date) -> Alert:
    return Alert(
        severity="critical",
        title="The model has lost half of its Gini",
        summary=f"Among {proof.n:,} loans since {began}, with {proof.defaults:,} defaults, the Gini is "
        f"{formatting.decimal(proof.value)}. At calibration it was {formatting.decimal(proof.reference)}.",
        effect=f"Bundle {bundle_id} is suspended, so its decisions are routed BLOCK.",
        next_step="First check that outcomes and scores are joined to the right loans.",
        options=(
            Option(
                "The feed was wrong, and is mended", monitor.command("clear-alarm", "--by NAME --reason TEXT")
            ),
            Option("The model is replaced", monitor.command("recalibrate", "--data FILE")),
        ),
    )
