import io
from datetime import date, datetime

import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

from reliax.errors import FeedError
from reliax.feeds.days import decision_days
from reliax.feeds.sources import StillWriting, file_source
from tests.feeds.test_formats import EXPECTED, content

HEADER = ["id", "at", "pd", "income", "product"]
ROWS = [
    ["007", datetime(2025, 3, 4, 10), 0.25, 1200.5, "café"],
    ["7", datetime(2025, 3, 5), 0.1, None, "loan"],
]


def workbook(**sheets):
    """Written by another library than the one that reads it."""
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, cell in enumerate(row):
                    if str(cell).startswith("#"):
                        sheet.write_formula(number, column, "=1/0", None, cell)
                    else:
                        sheet.write(number, column, cell)
    return sink.getvalue()


def sas(folder, kind, frame=None, **options):
    frame = pd.DataFrame(ROWS, columns=HEADER) if frame is None else frame
    {"sas7bdat": pyreadstat.write_sas7bdat, "xpt": pyreadstat.write_xport}[kind](
        frame, folder / "x", **options
    )
    return (folder / "x").read_bytes()


@pytest.mark.parametrize(
    "sheets",
    [
        {"Sheet1": [HEADER, *ROWS]},
        {"Cover": [["Decisions"], ["id", "the application's number"]], "Data": [HEADER, *ROWS], "Empty": []},
        {
            "S": [
                ["Decisions"],
                [],
                [None, *HEADER],
                [None, *ROWS[0]],
                [],
                [None, *ROWS[1]],
                [None, "Total", None, 3],
            ]
        },
    ],
)
def test_a_workbook_reads_as_the_clean_csv_file(lender, sheets):
    assert content(lender.read(workbook(**sheets), "a.xlsx")).to_pydict() == EXPECTED
    days = decision_days(lender.monitor(), file_source(lender.folder / "a.xlsx")).rows
    assert days == {date(2025, 3, 4): 1, date(2025, 3, 5): 1}


def test_a_workbooks_numbers_are_exact_and_its_errors_are_not_blanks(lender, small_chunks):
    incomes = [1.234, 1e-12, "1.234,5", "#N/A", "#DIV/0!", *range(60)]
    rows = [[number, "2025-03-04", 0.1, income, "NA"] for number, income in enumerate(incomes)]
    rows.append([1234567890123456789, "2025-03-04", 0.1, 1, "NA"])
    read = lender.read(workbook(S=[HEADER, *rows]), "a.xlsx", decimal=",")
    assert read["field:income"].to_pylist() == [1.234, 1e-12, 1234.5, None, None, *range(60), 1]
    assert read["decision_id"].to_pylist() == [*map(str, range(65)), None]
    assert read.filter(read["problem"].is_valid())["source_row"].to_pylist() == [6, 67]
    assert set(read["field:product"].to_pylist()) == {"NA"}


def test_two_sheets_of_decisions_need_the_setting(lender):
    both = workbook(March=[HEADER, ROWS[0]], April=[HEADER, ROWS[1]])
    with pytest.raises(FeedError, match=r"'March'.*'April'; set the feed's `sheet`"):
        lender.read(both, "a.xlsx")
    assert lender.read(both, "a.xlsx", sheet="april")["decision_id"].to_pylist() == ["7"]
    with pytest.raises(FeedError, match="no sheet 'May'"):
        lender.read(both, "a.xlsx", sheet="May")


@pytest.mark.parametrize(
    ("kind", "options"), [("sas7bdat", {}), ("sas7bdat", {"row_compress": True}), ("xpt", {})]
)
def test_a_sas_file_reads_as_the_clean_csv_file(lender, kind, options):
    assert content(lender.read(sas(lender.folder, kind, **options), f"a.{kind}")).to_pydict() == EXPECTED


@pytest.mark.parametrize("kind", ["sas7bdat", "xpt"])
@pytest.mark.parametrize("count", [40, 45])
def test_a_sas_file_comes_whole_in_chunks_with_its_day_counts(lender, small_chunks, kind, count):
    frame = pd.DataFrame({"id": range(count), "at": 23804, "pd": 0.0, "income": None, "product": ""})
    rows = content(lender.read(sas(lender.folder, kind, frame), f"a.{kind}", date_format="sas"))
    assert rows["decision_id"].to_pylist() == list(map(str, range(count)))
    assert {tuple(row.values())[2:] for row in rows.to_pylist()} == {(date(2025, 3, 4), 0, None, None)}


@pytest.mark.parametrize("kind", ["xlsx", "sas7bdat", "xpt"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.97])
def test_a_file_that_is_cut_short_is_awaited_and_later_refused(lender, kind, share):
    frame = pd.DataFrame(ROWS * 500, columns=HEADER)
    whole = workbook(S=[HEADER, *ROWS]) if kind == "xlsx" else sas(lender.folder, kind, frame)
    cut = whole[: int(share * len(whole)) | 1]
    with pytest.raises(StillWriting):
        lender.rows(lender.monitor(), file_source(lender.file(cut, f"a.{kind}", fresh=True)))
    with pytest.raises(FeedError, match="cut short or damaged"):
        lender.read(cut, f"a.{kind}")


def test_a_file_over_its_limit_is_refused(lender, monkeypatch):
    monkeypatch.setattr("reliax.feeds.excel.MAX_UNPACKED_BYTES", 1_000)
    monkeypatch.setattr("reliax.feeds.sas.MAX_ROWS", 1)
    for name, saved in (("a.xlsx", workbook(S=[HEADER])), ("a.sas7bdat", sas(lender.folder, "sas7bdat"))):
        with pytest.raises(FeedError, match="over the limit"):
            lender.read(saved, name)
