"""Renders the templates. Every value is escaped, and the page may load and run nothing."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from reliax import formatting
from reliax.evidence.wording import REASONS
from reliax.spreadsheet import csv_text

_FOLDER = Path(__file__).parent / "templates"

_templates = Environment(
    loader=FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": formatting.count,
    "counted": formatting.counted,
    "percent": formatting.percent,
    "exact_percent": formatting.exact_percent,
    "decimal": formatting.decimal,
    "day": formatting.day,
    "sentence": formatting.sentence,
}


def render(template: str, **content: object) -> str:
    shared = {"style_sheet": _style_sheet(), "security_policy": content_security_policy(), "reasons": REASONS}
    return _templates.get_template(template).render(shared | content)


def content_security_policy() -> str:
    style = b64encode(sha256(_style_sheet().encode()).digest()).decode()
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; img-src data:; base-uri 'none'; form-action 'none'"
    )


def csv_address(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A CSV file held within its link. The byte-order mark tells Excel that it is UTF-8."""
    return "data:text/csv;base64," + b64encode(csv_text(headings, rows).encode("utf-8-sig")).decode()


@cache
def _style_sheet() -> str:
    return (_FOLDER / "style.css").read_text(encoding="utf-8")
