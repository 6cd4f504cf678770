"""A lender with awkward names and an eventful history, and a reader for the page that it gets."""

import base64
import csv
import io
import re
from html.parser import HTMLParser

from reliax.drift.weekly import check_week
from reliax.health.check import check_outcomes_and_health
from reliax.reports.build import build_report
from reliax.reports.html import to_html
from reliax.reports.queries import Selection
from tests.lender import Lender, day, write_csv

SCRIPT, FORMULA, SQL = "<script>alert(1)</script>", "=1+1", "'; drop table records; --"
FIELD = '"><img src=x onerror=alert(2)>'
ALARM_DAY, LAST_DAY = day(7), day(100)


class AwkwardLender(Lender):
    def __init__(self, folder):
        super().__init__(
            folder,
            decisions={"segment": "region", "booked": "booked"},
            features={"categorical": [FIELD]},
            audit=[FORMULA],
        )

    def applicants(self, count, on, **population):
        rows = super().applicants(count, on, **population)
        names = {"north": SCRIPT, "south": SQL, "card": SCRIPT, "loan": FORMULA, "auto": SQL}
        for row in rows:
            row |= {
                "region": names[row["region"]],
                FIELD: names[row["product"]],
                FORMULA: f"@{row['age'] > 42}",
            }
        return rows

    def live_through_an_alarm(self):
        """A quiet week, a shifted day, and that day's weeks and outcomes checked."""
        self.calibrate(2_000)
        self.rows = self.live(day(0), 600) + self.live(day(6), 600) + self.live(ALARM_DAY, 600, shift=1.5)
        for last in (day(6), day(13)):
            check_week(self.monitor, last)
        outcomes = [
            {"id": row["id"], "days": days, "bad": row["bad"] * (days == 90)}
            for row in self.rows
            for days in (30, 60, 90)
            if row["booked"]
        ]
        write_csv(self.folder / "outcomes" / "all.csv", outcomes)
        self.live(LAST_DAY, 300, shift=1.5)
        check_week(self.monitor, LAST_DAY)
        check_outcomes_and_health(self.monitor, LAST_DAY)
        return self


class Page(HTMLParser):
    """The text, table rows and downloads of a page. A part runs from one `id` to the next."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.parts, self.rows, self.downloads = html, set(), {"": []}, [], {}
        self._part = self.parts[""]
        self.feed(html)

    @classmethod
    def of(cls, lender, **selection):
        return cls(to_html(build_report([lender.monitor], Selection(**selection))))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        if attributes.get("class") == "tile":
            attributes["id"] = f"tile{attributes['href']}"
        if "id" in attributes:
            self._part = self.parts.setdefault(attributes["id"], [])
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append(len(self._part))
        if "download" in attributes:
            content = base64.b64decode(attributes["href"].partition(",")[2]).decode("utf-8-sig")
            self.downloads[attributes["download"]] = list(csv.DictReader(io.StringIO(content)))

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1][-1] = _joined(self._part[self.rows[-1][-1] :])

    def handle_data(self, data):
        self._part.append(data)

    def __getitem__(self, part):
        return _joined(self.parts[part])

    def row(self, *first_cells):
        return next(row for row in self.rows if tuple(row[: len(first_cells)]) == first_cells)


def _joined(pieces):
    return re.sub(r"\s+", " ", " ".join(pieces)).strip()
