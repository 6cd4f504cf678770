import csv
from xml.etree import ElementTree

import pyarrow as pa
import pytest

from reliax.charts import Chart, Point, Series, short, to_png, to_svg
from reliax.spreadsheet import write_csv


@pytest.mark.parametrize("name", [r"$\notacommand$", "$5 to $10", "<script>&", "信用", "bell\x07"])
def test_a_label_stays_text_in_a_chart(name):
    bars = [Series(label, [Point("first", 1), Point(name, 2)], "bars") for label in (name, "other")]
    rows = [[Chart(name, bars, x_unit="text")]]
    texts = list(ElementTree.fromstring(to_svg(rows)).itertext())
    assert [text.strip() for text in texts].count(short(name).strip()) == 3
    assert to_png(rows).startswith(b"\x89PNG")


def test_text_that_a_spreadsheet_would_run_is_defused_and_numbers_are_not(tmp_path):
    texts = ["=1+1", "+1", "-1", "@A1", " =1", "\tx", "a=b", 'say "hi", twice', None]
    table = pa.table({"=name": texts, "coded": pa.array(texts).dictionary_encode(), "amount": [-1.5] * 9})
    write_csv(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    expected = ["'=1+1", "'+1", "'-1", "'@A1", "' =1", "'\tx", "a=b", 'say "hi", twice', ""]
    assert header == ["'=name", "coded", "amount"]
    assert rows == [[text, text, "-1.5"] for text in expected]
