import csv
from xml.etree import ElementTree

import pyarrow as pa
import pytest

from reliax.charts import chart, short, to_png, to_svg
from reliax.spreadsheet import write_csv


@pytest.mark.parametrize("name", [r"$\notacommand$", "$5 to $10", "<script>&", "信用", "bell\x07"])
def test_a_label_stays_text_in_a_chart(name):
    with chart(4, 2) as figure:
        axes = figure.subplots()
        axes.barh(["first", short(name)], [1, 2], label=short(name))
        axes.set_title(short(name))
        axes.legend()
    texts = list(ElementTree.fromstring(to_svg(figure)).itertext())
    assert texts.count(short(name)) == 3
    assert to_png(figure).startswith(b"\x89PNG")


def test_text_that_a_spreadsheet_would_run_is_defused_and_numbers_are_not(tmp_path):
    texts = ["=1+1", "+1", "-1", "@A1", " =1", "\tx", "a=b", 'say "hi", twice', None]
    table = pa.table({"=name": texts, "coded": pa.array(texts).dictionary_encode(), "amount": [-1.5] * 9})
    write_csv(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    expected = ["'=1+1", "'+1", "'-1", "'@A1", "' =1", "'\tx", "a=b", 'say "hi", twice', ""]
    assert header == ["'=name", "coded", "amount"]
    assert rows == [[text, text, "-1.5"] for text in expected]
