"""A simulation's charts: where each policy sends applications, and what that costs or earns."""

from collections.abc import Mapping

from reliax.charts import Chart, Point, Series
from reliax.evidence.simulation import Simulation

_ROUTES = {"approved": "green", "reviewed": "orange", "declined": "grey"}
_MEASURES = {
    "bad_approvals": "Bad approvals",
    "wrong_rejections": "Wrong rejections",
    "margin": "Margin, before reviews",
}


def simulation_chart(simulations: Mapping[str, Simulation]) -> list[list[Chart]]:
    """Two rows of charts for each simulation, the first under its title."""
    rows = []
    for title, simulation in simulations.items():
        books = {"lender alone": simulation.lender_alone} | {
            each.name: each.book for each in simulation.effects
        }
        cuts = {each.name: each.confidence_cut for each in simulation.effects}
        routes = [
            Series(route.capitalize(), _points(books, route), "stack", colour)
            for route, colour in _ROUTES.items()
        ]
        charts = [Chart(f"Routes per 1,000 applications. {title}", routes, "count", x_unit="text")]
        for measure, heading in _MEASURES.items():
            if getattr(simulation.lender_alone, measure) is not None:
                rule = Series("The rule", _points(books, measure), "bars", "pale")
                cut = Series("A confidence cut that reviews as many", _points(cuts, measure), "dots", "ink")
                charts.append(Chart(heading, [rule, cut], x_unit="text"))
        rows += [charts[:2], charts[2:]]
    return rows


def _points(books: Mapping[str, object], measure: str) -> list[Point]:
    return [Point(name, getattr(book, measure)) for name, book in books.items()]
