"""A report as one HTML page. Every value is escaped, and the page may load nothing."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from reliax.charts import Chart, to_svg
from reliax.reports.document import Cell, Detail, Report, Table, in_words
from reliax.spreadsheet import csv_text

TEMPLATES = Path(__file__).parent / "templates"
_PROSE = 60  # a table with text this long is stacked on a phone

# Airflow's menu leaves its frame where it was, so inside that frame the page follows the click itself.
_MENU_SCRIPT = """parent.document.addEventListener("click", event => {
  if (event.target.closest("a[href$='/plugin/reliax']")) location.replace("./");
});"""


def to_html(report: Report, served: bool = False) -> str:
    """A page that Airflow serves links to the others. A file runs no script."""
    script = Markup(_MENU_SCRIPT) if served else None
    page = _templates().get_template("report.html")
    return page.render(report=report, script=script, style=Markup(_style()), policy=security_policy(served))


def security_policy(served: bool) -> str:
    script = f"script-src {_hash(_MENU_SCRIPT)}; " * served
    rest = "img-src data:; base-uri 'none'; form-action 'none'"
    return f"default-src 'none'; style-src {_hash(_style())}; {script}{rest}"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"in_words": in_words, "csv": _csv_address, "svg": _svg, "is_prose": _is_prose}
    templates.filters["kind"] = lambda value: type(value).__name__
    return templates


@cache
def _style() -> str:
    return (TEMPLATES / "style.css").read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _svg(chart: Chart, width: int) -> Markup:
    return Markup(to_svg([[chart]], width))


def _is_prose(table: Table) -> bool:
    cells = (cell for row in table.rows for cell in row)
    return len(table.columns) <= 3 and any(isinstance(c, Detail) or len(str(c)) > _PROSE for c in cells)


def _csv_address(headings: Iterable[str], rows: Iterable[Sequence[Cell]]) -> str:
    """A CSV file held within its link. The byte-order mark tells Excel that it is UTF-8."""
    return "data:text/csv;base64," + b64encode(csv_text(list(headings), rows).encode("utf-8-sig")).decode()
