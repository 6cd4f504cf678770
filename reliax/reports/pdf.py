"""A report as a PDF, set by Typst. The template gets the report as JSON, so text is never read as markup."""

import json
from dataclasses import asdict
from typing import Any

import typst

from reliax.charts import FONTS, Chart, to_svg
from reliax.formatting import Unit
from reliax.reports import document
from reliax.reports.document import Block, Cell, Report, in_words
from reliax.reports.html import TEMPLATES


def to_pdf(report: Report) -> bytes:
    chapters = [
        {"name": chapter.name, "sections": [_section(section) for section in chapter.sections]}
        for chapter in report.chapters
    ]
    content = {"title": report.title, "dateline": report.dateline, "chapters": chapters, "fonts": FONTS}
    template = (TEMPLATES / "report.typ").read_bytes()
    pdf = typst.compile(template, format="pdf", sys_inputs={"report": json.dumps(content)})
    assert isinstance(pdf, bytes)
    return pdf


def _section(section: document.ReportSection) -> dict[str, Any]:
    runs = [
        {
            "kind": kind,
            "blocks": [_block(block, alone=block is run[-1] and len(run) % 2 == 1) for block in run],
        }
        for kind, run in section.runs()
        if kind != "download"
    ]
    return {"id": section.id, "title": section.title, "runs": runs}


def _block(block: Block, alone: bool) -> Any:
    match block:
        case str():
            return block
        case Chart():
            return {"svg": to_svg([[block]], 720 if alone else 350), "alone": alone, "title": block.title}
        case document.Table():
            units = list(block.columns.values())
            rows = [[_cell(*pair) for pair in zip(row, units, strict=True)] for row in block.rows]
            longest = [max((_length(row[n]) for row in rows), default=0) for n in range(len(units))]
            layout = {"headings": list(block.columns), "units": units, "longest": longest}
            return {"title": block.title, "note": block.note, "rows": rows} | layout
        case document.Tile():
            return asdict(block) | {"value": in_words(block.value)}
    return asdict(block)


def _cell(cell: Cell, unit: Unit) -> dict[str, Any]:
    if isinstance(cell, document.Trend):
        return {"text": "", "steps": [step.tone for step in cell.steps]}
    return (
        asdict(cell) if isinstance(cell, document.Badge | document.Detail) else {"text": in_words(cell, unit)}
    )


def _length(cell: dict[str, Any]) -> int:
    return len(cell["text"]) + sum(map(len, cell.get("lines", ())))
