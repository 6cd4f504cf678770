"""A report as an Excel workbook: a sheet for each section, with real numbers, dates and charts."""

import io
import math
import textwrap
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import Any

from xlsxwriter import Workbook

from reliax.charts import COLOURS, Chart
from reliax.formatting import Unit
from reliax.reports import document
from reliax.reports.document import Cell, Report, Table, in_words

_FORMATS: dict[Unit, str] = {
    "text": "General",
    "count": "#,##0",
    "amount": "#,##0",
    "percent": "0.0%",
    "decimal": "0.00",
    "fine": "0.000",
    "day": "d mmm yyyy",
    "month": "mmm yyyy",
}
_TONES = {"good": "#22745a", "caution": "#9a6200", "bad": "#b3322b", "unknown": "#6b7785"}
_COLOUR_NAMES = {"good": "Green", "caution": "Amber", "bad": "Red", "unknown": "Unknown"}
_MARKS = {"good": "▂", "caution": "▅", "bad": "█", "unknown": "·"}
_COLUMNS, _WIDTH, _LINE = 9, 17, 14.5  # columns that text spans; a column's letters; a line's points
_CHART_ROWS, _PAGE_ROWS = 17, 42
_LONGEST_NAME = 31


def to_workbook(report: Report) -> bytes:
    stream = io.BytesIO()
    with Workbook(stream, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        book.set_properties({"title": report.title})
        for number, chapter in enumerate(report.chapters):
            whose = chapter.name if len(report.chapters) > 1 else ""
            # The number keeps names apart once they are cut to Excel's limit.
            prefix = f"{number} {whose[:10]} " if whose else ""
            for section in chapter.sections:
                sheet = _Sheet(book, prefix + section.title.split(",")[0])
                sheet.text(f"{whose or report.title}: {section.title}", bold=True, font_size=14)
                sheet.text(" · ".join(report.dateline), font_color=_TONES["unknown"])
                for kind, run in section.runs():
                    if kind != "download":
                        sheet.add(run)
                sheet.add_chart_figures()
            blocks = (block for section in chapter.sections for block in section.blocks)
            for download in (block for block in blocks if isinstance(block, document.Download)):
                _Sheet(book, f"{prefix}Data, {download.name}").data(download.table)
    return stream.getvalue()


class _Sheet:
    """Written from the top down. Text goes in by `write_string`, so it is never a formula, link or number."""

    def __init__(self, book: Workbook, name: str) -> None:
        name = textwrap.shorten(name, _LONGEST_NAME, placeholder="")
        self.book, self.name, self.sheet, self.row = book, name, book.add_worksheet(name), 0
        self._format = cache(lambda **style: book.add_format({"text_wrap": True, "valign": "top", **style}))
        self.charts: list[tuple[int, int, Chart]] = []
        self.breaks = [0]
        self.wide = {0}  # the columns with long text
        self.sheet.set_column(0, 2 * _COLUMNS, _WIDTH)
        self.sheet.set_column(0, 0, 2 * _WIDTH)
        self.sheet.hide_gridlines(2)
        self.sheet.set_landscape()
        self.sheet.set_paper(9)
        self.sheet.fit_to_pages(1, 0)

    def add(self, run: Sequence[Any]) -> None:
        match run[0]:
            case document.Tile():
                rows = [
                    (t.title, t.value, t.tone and document.Badge(t.tone, _COLOUR_NAMES[t.tone]), t.note)
                    for t in run
                ]
                self.table(Table("", dict.fromkeys(("Figure", "Value", "Colour", "Meaning"), "text"), rows))
            case Chart():
                for place, chart in enumerate(run):
                    if place % 2 == 0:
                        self._keep_together(1 + _CHART_ROWS)
                    self.charts.append((self.row - _CHART_ROWS, place % 2, chart))
            case document.Headline():
                for headline in run:
                    self.row += 1
                    self.text(headline.title, bold=True, font_size=13, font_color=_TONES[headline.tone])
                    for line in (*headline.why, *(f"{step.when} {step.command}" for step in headline.steps)):
                        self.text(line)
            case str():
                for paragraph in run:
                    self.text(paragraph)
            case _:
                for block in run:
                    self.table(block)

    def text(self, text: str, **style: Any) -> None:
        self._spanning(0, text, self._format(**style))
        self.sheet.set_row(self.row, _lines(text, _COLUMNS) * _LINE * style.get("font_size", 11) / 11 + 2)
        self.row += 1

    def table(self, table: Table) -> None:
        self.row += 1
        if table.title:
            self.text(table.title, bold=True)
        if any(table.columns):
            self._headings(table)
        for cells in table.rows:
            units = table.columns.values()
            lines = [
                self._cell(n, cell, unit, n == len(cells) - 1)
                for n, (cell, unit) in enumerate(zip(cells, units, strict=True))
            ]
            if max(lines) > 1:
                self.sheet.set_row(self.row, max(lines) * _LINE)
            self.row += 1
        if table.note:
            self.text(table.note, font_color=_TONES["unknown"])

    def data(self, table: Table) -> None:
        """One table alone, to filter and sort."""
        self.sheet.freeze_panes(1, 0)
        self.sheet.autofilter(0, 0, len(table.rows), len(table.columns) - 1)
        self._headings(table)
        for row in table.rows:
            for column, (cell, unit) in enumerate(zip(row, table.columns.values(), strict=True)):
                self._cell(column, cell, unit, last=False)
            self.row += 1

    def _keep_together(self, rows: int) -> None:
        """Takes that many rows, on a new printed page if need be."""
        if (self.row - self.breaks[-1]) % _PAGE_ROWS + rows > _PAGE_ROWS:
            self.breaks.append(self.row)
            self.sheet.set_h_pagebreaks(self.breaks[1:])
        self.row += rows

    def _headings(self, table: Table) -> None:
        for column, (heading, unit) in enumerate(table.columns.items()):
            left = unit in ("text", "day", "month")
            style = self._format(
                bold=True, bottom=1, align="left" if left else "right", indent=int(left and column > 0)
            )
            self.sheet.write_string(self.row, column, heading, style)
        self.sheet.set_row(self.row, _LINE * max(_lines(f"{heading}  ", 1) for heading in table.columns))
        self.row += 1

    def add_chart_figures(self) -> None:
        """Each chart's figures go at the foot of the sheet, and the chart reads them there."""
        self.sheet.print_area(0, 0, self.row, _COLUMNS - 1)
        for row, side, chart in self.charts:
            headings, rows = chart.table()
            columns = {headings[0]: chart.x_unit} | dict.fromkeys([*headings[1:], *chart.levels], chart.unit)
            self.table(Table(chart.title, columns, [[*cells, *chart.levels.values()] for cells in rows]))
            drawn = self._chart(chart, list(columns), self.row - len(rows), self.row - 1)
            self.sheet.insert_chart(row, 0, drawn, {"x_offset": 560 * side, "description": chart.title})

    def _chart(self, chart: Chart, headings: list[str], first: int, last: int) -> Any:
        def cells(heading: str) -> list[Any]:
            return [self.name, first, headings.index(heading), last, headings.index(heading)]

        marks = {series.mark for series in chart.series}
        if marks & {"bars", "stack"}:
            kind = {"type": "bar" if chart.x_unit == "text" else "column"}
            kind |= {"subtype": "stacked"} if "stack" in marks else {}
        else:
            kind = {"type": "line" if chart.x_unit in ("text", "day", "month") else "scatter"}
        drawn = self.book.add_chart(kind)
        looks = [(s.name, s.mark, s.colour) for s in chart.series] + [
            (n, "dashes", "ink") for n in chart.levels
        ]
        if kind["type"] in ("bar", "column"):
            looks = looks[: len(chart.series)]
        else:
            ends = ((f"{s.name}, {end}", s.mark) for s in chart.series for end in ("low", "high"))
            looks += [
                (name, "dots" if mark == "dots" else "dashes", "pale")
                for name, mark in ends
                if name in headings
            ]
        for name, mark, colour in looks:
            paint, options = {"color": COLOURS[colour]}, dict[str, Any]()
            if mark in ("bars", "stack"):
                options = {"fill": paint, "gap": 30}
            else:
                line = paint | ({"width": 1, "dash_type": "dash"} if mark == "dashes" else {"width": 2})
                dotted = mark == "dots" or (mark == "line" and last - first < 40)
                marker = (
                    {"type": "circle", "size": 5, "fill": paint, "border": paint}
                    if dotted
                    else {"type": "none"}
                )
                options = {"line": {"none": True} if mark == "dots" else line, "marker": marker}
            # A name is given as its cell, since one that starts with `=` would be read as a formula.
            heading = [self.name, first - 1, headings.index(name)]
            drawn.add_series(
                {"name": heading, "categories": cells(headings[0]), "values": cells(name), **options}
            )
        across: dict[str, Any] = {"num_format": _FORMATS[chart.x_unit], "label_position": "low"}
        up: dict[str, Any] = {
            "num_format": _FORMATS[chart.unit],
            "major_gridlines": {"visible": True, "line": {"color": COLOURS["grid"]}},
        }
        across |= {"name": chart.x_title} if chart.x_title else {}
        if chart.log_range:
            up["log_base"] = 10
        elif chart.from_zero and all(
            (point.y or 0) >= 0 for series in chart.series for point in series.points
        ):
            up["min"] = 0
        sideways = kind["type"] == "bar"
        drawn.set_x_axis(up if sideways else across)
        drawn.set_y_axis(across | {"reverse": True} if sideways else up)
        drawn.set_title({"name": [self.name, first - 2, 0], "name_font": {"size": 11}})
        drawn.set_legend({"position": "bottom"} if len(looks) > 1 else {"none": True})
        drawn.show_blanks_as("span" if kind["type"] == "scatter" else "gap")
        drawn.set_size({"width": 550, "height": 330})
        return drawn

    def _cell(self, column: int, cell: Cell, unit: Unit, last: bool) -> int:
        """Returns the lines that it takes."""
        if isinstance(cell, document.Number):
            unit, cell = cell.unit, cell.value
        if isinstance(cell, date):
            style = self._format(num_format=_FORMATS["day" if unit == "text" else unit], align="left")
            self.sheet.write_datetime(self.row, column, cell, style)
        elif isinstance(cell, int | float):
            self.sheet.write(self.row, column, cell, self._format(num_format=_FORMATS[unit]))
        elif isinstance(cell, document.Trend):
            marks = [
                part for s in cell.steps for part in (self._format(font_color=_TONES[s.tone]), _MARKS[s.tone])
            ]
            if marks:
                self.sheet.write_rich_string(self.row, column, " ", *marks[-24:], self._format())
        elif cell is not None:
            text = "\n".join([in_words(cell), *getattr(cell, "lines", ())])
            rated = (
                {"bold": True, "font_color": _TONES[cell.tone]} if isinstance(cell, document.Badge) else {}
            )
            style = self._format(align="left", indent=int(column > 0), **rated)
            if last and column < _COLUMNS - 1:
                self._spanning(column, text, style)
                return _lines(text, _COLUMNS - column)
            if len(text) > _WIDTH + 3 and column not in self.wide:
                self.wide.add(column)
                self.sheet.set_column(column, column, 2 * _WIDTH)
            self.sheet.write_string(self.row, column, text, style)
            return _lines(text, 2 if column in self.wide else 1)
        return 1

    def _spanning(self, column: int, text: str, style: Any) -> None:
        self.sheet.merge_range(self.row, column, self.row, _COLUMNS - 1, "", style)
        self.sheet.write_string(self.row, column, text, style)


def _lines(text: str, columns: int) -> int:
    return sum(math.ceil(max(len(line), 1) / (_WIDTH * columns)) for line in text.split("\n"))
