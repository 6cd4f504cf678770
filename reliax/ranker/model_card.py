"""A ranker's model card. It is written once, in Markdown, and the HTML page is rendered from that."""

import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt

from reliax.charts import to_svg
from reliax.errors import ReliaxError, writing_to
from reliax.methods.fairness import MIN_SLICE, PRIORITY_SHARE
from reliax.ranker import model_card_charts as charts
from reliax.ranker.features import MAX_CATEGORIES, MIN_CATEGORY_ROWS
from reliax.ranker.queue import MAX_REASONS
from reliax.ranker.store import StoredRanker

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&|#~$@]|:(?=//)|(?<=www)\.")


class _Markdown(str):
    """Text that is Markdown already."""


def _as_text(value: object) -> str:
    """Every value in the template passes through here, so a name from the data cannot become markup."""
    if isinstance(value, _Markdown):
        return value
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", re.sub(r"\s+", " ", str(value)))


def _number(value: float | None, pattern: str = ",.0f") -> str:
    return "n/a" if value is None else format(value, "z" + pattern).replace("-", "−")


def _signed(value: float, pattern: str) -> str:
    return format(value, "+z" + pattern).replace("-", "−")


def _points(difference: float | None) -> str:
    return "n/a" if difference is None else f"{100 * difference:.1f} points"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters |= {"n": _number, "signed": _signed, "points": _points}
_markdown_templates = _templates.overlay(finalize=_as_text)
_html_templates = _templates.overlay(autoescape=True)


def write_card(stored: StoredRanker, files: Sequence[Path]) -> None:
    writers = {".html": _write_html, ".md": _write_markdown}
    if unknown := [file for file in files if file.suffix.lower() not in writers]:
        raise ReliaxError(f"--out must end in .html or .md, unlike {unknown[0]}")
    for file in files:
        with writing_to(file):
            writers[file.suffix.lower()](stored, file)


def _write_markdown(stored: StoredRanker, path: Path) -> None:
    """Writes the card, and its charts into a folder beside it."""
    folder = path.with_name(f"{path.stem}-charts")
    folder.mkdir(exist_ok=True)
    for name, svg in _charts(stored).items():
        (folder / name).write_text(svg, encoding="utf-8")
    path.write_text(_markdown(stored, f"{quote(folder.name)}/"), encoding="utf-8")


def _write_html(stored: StoredRanker, path: Path) -> None:
    """Writes one file that needs no network."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, pictures, sections = parser.parse(_markdown(stored, "")), _charts(stored), {}
    for place, token in enumerate(tokens):
        if token.type == "heading_open" and token.tag == "h2":
            title = tokens[place + 1].content
            sections[title] = token.attrs["id"] = title.lower().replace(" ", "-")
        for image in (child for child in token.children or () if child.type == "image"):
            svg = pictures[str(image.attrs["src"])]
            image.attrs["src"] = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    page = _html_templates.get_template("model_card.html").render(
        name=stored.ranker.config.name,
        sections=sections,
        body=parser.renderer.render(tokens, parser.options, {}),
    )
    path.write_text(page, encoding="utf-8")


def _charts(stored: StoredRanker) -> dict[str, str]:
    evaluation = stored.evaluation
    figures = {
        "lift": charts.lift(evaluation),
        "value": charts.queue_value(evaluation),
        "calibration": charts.reliability(evaluation),
        "reasons": charts.drivers(evaluation.reasons),
        "stability": charts.score_shares(evaluation),
    }
    for number, audit in enumerate(evaluation.fairness.values(), 1):
        if audit.calibration_gap is not None:
            figures[f"fairness-{number}"] = charts.group_rates(audit)
    return {f"{name}.svg": to_svg([row]) for name, row in figures.items()}


def _markdown(stored: StoredRanker, chart_folder: str) -> str:
    config, evaluation = stored.ranker.config, stored.evaluation
    # The models' settings are written in full, so that the card outlives a change of their defaults.
    in_full = config.model_dump(mode="json", include={"economics", "champion", "challenger"})
    chosen = config.model_dump(mode="json", exclude_defaults=True)
    settings = yaml.safe_dump(chosen | in_full, sort_keys=False, default_flow_style=None, width=100)
    return _markdown_templates.get_template("model_card.md").render(
        stored=stored,
        ranker=stored.ranker,
        config=config,
        evaluation=evaluation,
        chart_folder=_Markdown(chart_folder),
        # Indented, since no text can close such a block as it could a fenced one.
        settings=_Markdown("\n".join(f"    {line}" for line in settings.splitlines())),
        proxies={name: _proxies(stored, name) for name in evaluation.fairness},
        priority_percent=round(100 * PRIORITY_SHARE),
        min_slice=MIN_SLICE,
        max_reasons=MAX_REASONS,
        max_categories=MAX_CATEGORIES,
        min_category_rows=MIN_CATEGORY_ROWS,
    )


def _proxies(stored: StoredRanker, attribute: str) -> list[dict[str, object]]:
    """The features, those that most set the two groups apart first."""
    screen = stored.evaluation.fairness[attribute].proxies
    if screen is None:
        return []
    rows = zip(stored.evaluation.features, screen.most_reached_shap, screen.least_reached_shap, strict=True)
    return [
        {"name": feature.name, "most": most, "least": least}
        for feature, most, least in sorted(rows, key=lambda row: -abs(row[1] - row[2]))
    ]
