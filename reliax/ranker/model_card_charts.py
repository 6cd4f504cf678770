"""The model card's charts. Each function gives one row of them."""

from reliax.charts import Chart, Point, Series
from reliax.methods.fairness import PRIORITY_SHARE, Audit
from reliax.methods.intervals import wilson_interval
from reliax.ranker.evaluation import Driver, Evaluation

MAX_BARS = 15
_MODELS = {"champion": "blue", "challenger": "orange"}


def lift(evaluation: Evaluation) -> list[Chart]:
    holdout, lifts, gains = evaluation.holdout, [], []
    for name, colour in _MODELS.items():
        model = getattr(evaluation, name)
        ratios = [each.default_rate * holdout.rows / holdout.defaults for each in model.deciles]
        lifts.append(Series(name.capitalize(), _numbered(ratios), "bars", colour))
        reached = _by_percent([each.defaults / holdout.defaults for each in model.capacities])
        gains.append(Series(name.capitalize(), reached, "line", colour))
    gains.append(Series("Random order", [Point(0, 0), Point(1, 1)], "dashes", "grey"))
    return [
        Chart("Lift", lifts, "decimal", "Decile (1 is the riskiest)", "count", {"Random order": 1}),
        Chart("Defaults reached", gains, "percent", "Accounts worked", "percent"),
    ]


def queue_value(evaluation: Evaluation) -> list[Chart]:
    champion, rival = evaluation.champion.capacities, evaluation.challenger.capacities
    chosen = evaluation.champion.chosen_capacity
    series = [
        Series("Champion", _by_percent([each.value for each in champion])),
        Series("Champion, expected", _by_percent([each.expected_value for each in champion]), "dashes"),
        Series("Challenger", _by_percent([each.value for each in rival]), "line", "orange"),
        Series(
            "Chosen capacity", [Point(chosen.accounts / evaluation.holdout.rows, chosen.value)], "dots", "ink"
        ),
    ]
    return [Chart("Value of the queue", series, "amount", "Accounts worked", "percent")]


def reliability(evaluation: Evaluation) -> list[Chart]:
    charts = []
    for name, colour in _MODELS.items():
        deciles = getattr(evaluation, name).deciles
        before = [Point(each.uncalibrated_probability, each.default_rate) for each in deciles]
        after = [Point(each.probability, each.default_rate) for each in deciles]
        reach = max(point.x for point in before + after)
        series = [
            Series("Perfect", [Point(0, 0), Point(reach, reach)], "dashes", "grey"),
            Series("Before calibration", before, "dots", "grey"),
            Series("After", after, "line", colour),
        ]
        charts.append(
            Chart(f"{name.capitalize()}: default rate", series, "percent", "Mean probability", "percent")
        )
    return charts


def drivers(each_driver: tuple[Driver, ...]) -> list[Chart]:
    strongest = sorted(each_driver, key=lambda driver: -driver.champion)[:MAX_BARS]
    series = [
        Series(
            name.capitalize(), [Point(each.name, getattr(each, name)) for each in strongest], "bars", colour
        )
        for name, colour in _MODELS.items()
    ]
    return [Chart("Mean absolute SHAP value (log-odds)", series, x_unit="text")]


def group_rates(audit: Audit) -> list[Chart]:
    def point(group: str, rate: float | None, among: int) -> Point:
        return Point(group, rate, *(() if rate is None else wilson_interval(round(rate * among), among)))

    groups = [each for each in audit.slices if each.counts]
    false = [point(each.group, each.false_positive_rate, each.accounts - each.defaults) for each in groups]
    true = [point(each.group, each.true_positive_rate, each.defaults) for each in groups]
    series = [
        Series("FPR", false, "dots", "orange"),
        Series(
            "Priority rate", [point(each.group, each.priority_rate, each.accounts) for each in groups], "dots"
        ),
        Series("TPR", true, "dots", "green"),
    ]
    overall = {"Overall priority rate": PRIORITY_SHARE}
    return [Chart("Rates by group", series, "percent", x_unit="text", levels=overall)]


def score_shares(evaluation: Evaluation) -> list[Chart]:
    series = []
    for name, colour in (("training", "grey"), ("calibration", "green"), ("holdout", "blue")):
        part = getattr(evaluation, name)
        shares = [count / part.rows for count in part.score_counts[::-1]]
        series.append(Series(name.capitalize(), _numbered(shares), "bars", colour))
    return [Chart("Share of rows", series, "percent", "Training score bin (1 is the riskiest)", "count")]


def _numbered(values: list[float]) -> list[Point]:
    return [Point(number, value) for number, value in enumerate(values, start=1)]


def _by_percent(values: list[float]) -> list[Point]:
    return [Point(percent / 100, value) for percent, value in enumerate(values)]
