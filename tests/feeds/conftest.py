import os

import pyarrow as pa
import pytest
import yaml

from reliax.config import load_monitor
from reliax.feeds.decisions import decisions_schema, read_decisions
from reliax.feeds.sources import file_source


class Lender:
    """A folder with a monitor and its files."""

    header = "id,at,pd,income,product\n"

    def __init__(self, folder):
        self.folder = folder

    def monitor(self, timezone="UTC", outcomes=None, audit=(), features=None, **decisions):
        source = {} if "table" in decisions else {"path": "decisions/*"}
        settings = {
            "name": "cards",
            "timezone": timezone,
            "decisions": source | {"id": "id", "time": "at", "score": "pd"} | decisions,
            "features": features or {"numeric": ["income"], "categorical": ["product"]},
            "audit": list(audit),
        }
        if outcomes is not None:
            usual = {"path": "outcomes/*", "id": "id", "horizon": "days", "label": "bad", "score_horizon": 90}
            settings["outcomes"] = usual | outcomes
        (self.folder / "monitor.yaml").write_text(yaml.safe_dump(settings))
        return load_monitor(self.folder / "monitor.yaml")

    def file(self, content, name="day.csv", fresh=False):
        """Written long ago, unless it is `fresh`."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if not fresh:
            os.utime(path, (1e9, 1e9))
        return path

    def rows(self, monitor, source):
        return pa.concat_tables([decisions_schema(monitor).empty_table(), *read_decisions(monitor, source)])

    def read(self, content, name="day.csv", **settings):
        return self.rows(self.monitor(**settings), file_source(self.file(content, name)))

    def read_column(self, title, cells, **settings):
        """Reads a sound file in which one column holds these cells."""
        rows = [
            {"id": f"d{number}", "at": "2025-03-04", "pd": "0", "income": "1", "product": "card", title: cell}
            for number, cell in enumerate(cells)
        ]
        lines = [rows[0].keys(), *(row.values() for row in rows)]
        return self.read("".join(";".join(line) + "\n" for line in lines), **settings)


@pytest.fixture
def lender(tmp_path):
    return Lender(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """A CSV file of a few hundred rows then comes in several chunks."""
    monkeypatch.setattr("reliax.feeds.chunks._CHUNK_ROWS", 20)
    monkeypatch.setattr("reliax.feeds.delimited._BLOCK_CHARACTERS", 256)
