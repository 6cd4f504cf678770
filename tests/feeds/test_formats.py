import bz2
import csv
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reliax.columns import PROVENANCE
from reliax.errors import FeedError
from reliax.feeds.days import decision_days
from reliax.feeds.decisions import decisions_schema, parse_frame, raw_values
from reliax.feeds.named_columns import column_names, read_table
from reliax.feeds.sources import file_source

CLEAN = "id,at,pd,income,product\n007,2025-03-04 10:00:00,0.25,1200.5,café\n7,2025-03-05 00:00:00,0.1,,loan\n"
HEADER, FIRST, SECOND = CLEAN.splitlines()
EXPECTED = {
    "decision_id": ["007", "7"],
    "decided_at": [datetime(2025, 3, 4, 10, tzinfo=UTC), datetime(2025, 3, 5, tzinfo=UTC)],
    "day": [date(2025, 3, 4), date(2025, 3, 5)],
    "score": [0.25, 0.1],
    "field:income": [1200.5, None],
    "field:product": ["café", "loan"],
}
AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Decisions, by id\n\nExported,2025-03-06\n" + CLEAN,
    "group names above": "key,key,model,inputs,inputs\n" + CLEAN,
    "closing line": CLEAN + "\nTotal funded: 123456\n",
    "totals and a count": CLEAN + "Total,,0.35,1200.5,\n(2 rows affected),,,,\n",
    "empty rows": f"{HEADER}\n\n{FIRST}\n  \n,,,,\n{SECOND}\n,,\n\n",
    "header case and spaces": CLEAN.replace(HEADER, " ID ,At,PD,Income ,PRODUCT"),
    "spaces": CLEAN.replace(",", ", "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quotes after spaces": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "guarded zeros": CLEAN.replace("007", '="007"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "trailing separator in the header": f"{HEADER},\n{FIRST}\n{SECOND}\n",
    "notes": f'{HEADER},note\n{FIRST},"Rang.\nPay, rent, car, cards, loans, all fine"\n{SECOND},5" screen\n',
}


def content(rows):
    assert rows["problem"].null_count == len(rows)
    return rows.drop_columns(list(PROVENANCE))


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(lender, form):
    assert content(lender.read(AS_SAVED[form])).to_pydict() == EXPECTED
    days = decision_days(lender.monitor(), file_source(lender.folder / "day.csv")).rows
    assert days == {date(2025, 3, 4): 1, date(2025, 3, 5): 1}


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("a.csv.gz", gzip.compress),
        ("a.CSV.BZ2", bz2.compress),
        ("a.zst", lambda data: pa.compress(data, "zstd", True)),
    ],
)
def test_a_compressed_file_reads_as_the_clean_one(lender, name, compress):
    assert content(lender.read(compress(CLEAN.encode()), name)).to_pydict() == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_setting(lender, encoding):
    with pytest.raises(FeedError, match=r"day\.csv.*`encoding`"):
        lender.read(CLEAN.encode(encoding))
    assert content(lender.read(CLEAN.encode(encoding), encoding=encoding)).to_pydict() == EXPECTED


@pytest.mark.filterwarnings("error")
def test_another_encoding_in_a_ragged_row_names_the_setting(lender):
    with pytest.raises(FeedError, match="`encoding`"):
        lender.read(f"{HEADER}\n{SECOND}\n{FIRST},x\n".encode("cp1252"))


def test_a_file_with_no_header_needs_its_setting_and_is_not_quoted(lender):
    with pytest.raises(FeedError, match="no column 'id'") as refusal:
        lender.read(f"{FIRST}\n{SECOND}\n")
    assert "1200.5" not in str(refusal.value)
    assert content(lender.read(f"{FIRST}\n{SECOND}\n", header=HEADER.split(","))).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            CLEAN.replace("income", "incomes"),
            r"'income' \(set in `features.numeric`; the nearest is 'incomes'",
        ),
        (CLEAN.replace("product", "product,pd"), "2 columns named 'pd'"),
        (CLEAN.replace("café", '"café'), "a quote in row 2 is not closed"),
        (CLEAN.replace("1200.5", '"1200.5'), "a quote in row 2 is not closed"),
        (CLEAN.replace("café", '"café').replace("loan", '"loan"'), "a quote in row 2 is not closed"),
        (CLEAN + "x" * 3_000_000 + "\n", "limit of 1 MiB"),
        ('{"id": "' + "x" * 2_000_000 + '"}\n', "limit of 1 MiB"),
        ("PK\x03\x04", "workbook"),
    ],
    ids=lambda value: value[:12],
)
def test_a_fault_of_the_whole_file_names_the_file_and_the_cause(lender, text, cause):
    with pytest.raises(FeedError, match=f"day.csv.*{cause}"):
        lender.read(text)


@pytest.mark.parametrize("text", [HEADER, HEADER + "\n", HEADER + "\n\n"])
def test_a_header_alone_is_no_rows(lender, text):
    assert len(lender.read(text)) == 0


def test_days_are_counted_though_other_columns_are_missing(lender):
    source = file_source(lender.file("id,at\n1,2025-03-04\n2,\n\n3,2025-03-04,x\n"))
    assert decision_days(lender.monitor(), source).rows == {date(2025, 3, 4): 2, None: 1}


def test_a_file_whose_times_are_mostly_unreadable_is_refused(lender):
    with pytest.raises(FeedError, match=r"2 of 3 rows.*date_format"):
        decision_days(lender.monitor(), file_source(lender.file("id,at\n1,2025-03-04\n2,x\n3,y\n")))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["sound"] * 3 + ["short", "long", "empty"]), max_size=120), st.integers(0, 2))
def test_every_row_comes_once_under_its_number_however_ragged(lender, small_chunks, kinds, titles):
    ends = {"sound": ",0.1,5,card", "short": ",0.1", "long": ",0.1,1,200,card"}
    numbered = list(enumerate(kinds, start=titles + 2))
    lines = ["" if kind == "empty" else f"{number},2025-03-04{ends[kind]}" for number, kind in numbered]
    rows = lender.read("\n".join(["Title"] * titles + [HEADER, *lines, ""])).to_pylist()
    assert [(row["source_row"], row["decision_id"], row["problem"] is None) for row in rows] == [
        (number, str(number), kind == "sound") for number, kind in numbered if kind != "empty"
    ]
    assert all(row["raw"] == "{}" for row in rows if row["problem"])


def test_a_row_with_a_stray_comma_has_no_id_and_keeps_no_cell(lender):
    text = f"name,{HEADER}\nAda,{FIRST}\nSmith,7,{SECOND}\n"
    sound, broken = lender.read(text).to_pylist()
    assert (sound["decision_id"], broken["decision_id"], broken["source_row"]) == ("007", None, 3)
    assert broken["problem"] == "the row has 7 cells where the header has 6"
    assert raw_values(lender.monitor(), lender.read(text))[1] == "{}"


def test_the_rest_of_a_row_with_a_stray_line_break_is_not_filed_under_its_first_cell(lender):
    rows = lender.read("id,at,name,pd,income,product\n7,2025-03-04,Ada\nSmith,0.1,5,card\n")
    assert rows["decision_id"].to_pylist() == ["7", None]


def test_a_footer_is_noted_once_and_not_quoted(lender, caplog):
    for _ in range(2):
        lender.read(AS_SAVED["closing line"])
    assert caplog.messages == [f"{lender.folder}/day.csv: row 5 is a footer, and is skipped"]


@pytest.mark.parametrize("last", ["Total Energies,8,2025-03-04,0.1,,", "Total,8,2025-03-04,0.1,,", "Tot"])
def test_a_last_row_that_only_resembles_a_footer_is_kept(lender, last):
    assert len(lender.read(f"name,{HEADER}\nAda,{FIRST}\n{last}\n")) == 2


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_length_of_time_is_read_in_days_whatever_its_unit(lender, unit):
    tenure = pa.array([timedelta(3000), timedelta(hours=36), None], pa.duration(unit))
    table = pa.table({"id": [1, 2, 3], "at": ["2025-03-04"] * 3, "pd": [0.1] * 3, "product": ["a"] * 3})
    rows = lender.read(parquet(table.append_column("income", tenure)), "a.parquet")
    assert rows["field:income"].to_pylist() == [3000, 1.5, None]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a"\n\ré', max_size=60), max_size=60), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_quoted_cells_survive_the_cuts_between_chunks(lender, small_chunks, notes, line_end, last):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    step = 1 if last else -1
    writer.writerow([*HEADER.split(","), "note"][::step])
    writer.writerows(
        [number, "2025-03-04", 0.1, 5, "card", f"<{note}>"][::step] for number, note in enumerate(notes)
    )
    rows = lender.read(text.getvalue(), reason_codes="note")
    assert content(rows)["reason_codes"].to_pylist() == [f"<{note}>" for note in notes]
    assert rows["source_row"].to_pylist() == list(range(2, len(notes) + 2))


def test_json_lines_may_omit_keys_mix_types_and_hold_a_broken_line(lender):
    text = (
        '\ufeff{"id": "007", "at": "2025-03-04T10:00:00Z", "pd": 0.25}\n\n'
        '{"id": 12345678901234567890, "at": "2025-03-04", "pd": "0,5", "income": 1.234, "product": 1.0}\n'
        '{"id": 3, "at"\n'
    )
    rows = lender.read(text, "day.jsonl", decimal=",")
    assert rows["decision_id"].to_pylist() == ["007", "12345678901234567890", None]
    assert rows["field:income"].to_pylist() == [None, 1.234, None]
    assert rows["field:product"].to_pylist() == [None, "1", None]
    assert rows["source_row"].to_pylist() == [1, 3, 4]
    assert rows["problem"].to_pylist() == [None, None, "the line is not a JSON object"]


def test_the_same_values_are_bit_identical_from_every_format(lender):
    frame = pd.DataFrame(
        {
            "id": [7, 1234567890123456789, 3, 4],
            "at": pd.date_range("2025-03-04 23:00", periods=4, freq="h", tz="Europe/Paris"),
            "pd": [0.1, 1e-7, 0.0, 1.0],
            "income": [-0.0, np.nan, 1234.56, 1e15],
            "product": [1.0, np.nan, 2.5, 1e15],
        }
    )
    records = frame.assign(at=frame["at"].astype(str)).to_dict("records")
    lines = "".join(json.dumps(record) + "\n" for record in records)
    narrow = pa.Table.from_pandas(frame.astype({"pd": "float32", "income": "float32", "product": "category"}))
    exact = narrow.set_column(
        3, "income", pa.array([0, None, Decimal("1234.56"), 10**15], pa.decimal128(20, 2))
    )
    zone = {"timezone": "Asia/Tokyo"}
    tables = [
        lender.read(frame.to_csv(index=False), **zone),
        lender.read(frame.to_csv(index=False, na_rep="NaN"), **zone),
        lender.read(lines, "a.jsonl", **zone),
        lender.read(gzip.compress(lines.encode()), "a.ndjson.gz", **zone),
        lender.read(frame.to_parquet(), "a.parquet", **zone),
        lender.read(parquet(narrow), "a.parquet", **zone),
        lender.read(
            parquet(exact, use_deprecated_int96_timestamps=True, store_schema=False), "a.parquet", **zone
        ),
        parse_frame(lender.monitor(**zone), frame),
        parse_frame(lender.monitor(**zone), frame.astype(object)),
        parse_frame(lender.monitor(**zone), frame.convert_dtypes()),
        parse_frame(lender.monitor(**zone), narrow),
    ]
    for rows in tables:
        assert rows.schema == decisions_schema(lender.monitor())
        assert rows["decision_id"].to_pylist() == ["7", "1234567890123456789", "3", "4"]
        assert rows["field:product"].to_pylist() == ["1", None, "2.5", "1000000000000000"]
        assert rows["field:income"].to_numpy().tobytes() == np.array([0.0, np.nan, 1234.56, 1e15]).tobytes()
        assert content(rows).equals(content(tables[0]))


def test_a_frame_may_be_empty_or_mix_times_with_and_without_a_zone(lender):
    times = [datetime(2025, 3, 4, 9, tzinfo=UTC), datetime(2025, 3, 4, 18)]
    frame = pd.DataFrame({"id": [1, "b"], "at": times, "pd": 0.1, "income": None, "product": pd.NA})
    monitor = lender.monitor("Asia/Tokyo")
    assert parse_frame(monitor, frame)["decided_at"].to_pylist() == [times[0]] * 2
    assert parse_frame(monitor, frame[:0]).equals(decisions_schema(monitor).empty_table())


def test_an_id_that_a_float_has_rounded_is_a_problem(lender):
    frame = pd.DataFrame(
        {"id": [7.0, 1.2345678901234568e18], "at": "2025-03-04", "pd": 0, "income": 1, "product": 1}
    )
    rows = parse_frame(lender.monitor(), frame)
    assert rows["decision_id"].to_pylist() == ["7", None]
    assert "export ids as text" in rows["problem"][1].as_py()


def test_bytes_that_are_not_text_name_their_column(lender):
    frame = pd.DataFrame({"id": [b"\xff"], "at": "2025-03-04", "pd": 0, "income": 1, "product": 1})
    with pytest.raises(FeedError, match="'id' holds bytes"):
        parse_frame(lender.monitor(), frame)
    with pytest.raises(FeedError, match=r"a\.parquet: 'id' holds bytes"):
        lender.read(frame.to_parquet(), "a.parquet")


def test_raw_values_are_strict_json_under_the_lenders_names(lender):
    rows = lender.read(CLEAN.replace("1200.5", "inf").replace(",,", ",lots,"))
    parsed, written = map(json.loads, raw_values(lender.monitor(), rows))
    assert parsed == {
        "id": "007",
        "at": "2025-03-04T10:00:00+00:00",
        "pd": 0.25,
        "income": "inf",
        "product": "café",
    }
    assert written == {
        "id": "7",
        "at": "2025-03-05 00:00:00",
        "pd": "0.1",
        "income": "lots",
        "product": "loan",
    }


def test_a_process_that_stops_reading_early_still_exits(lender):
    path = lender.file(HEADER + "\n" + f"{FIRST}\n{SECOND},ragged\n" * 100_000)
    program = (
        "import sys; from reliax.feeds import chunks, files, sources; chunks._CHUNK_ROWS = 10;"
        "reader = files.read_chunks(sources.file_source(sys.argv[1]), chunks.Request({'id': ''}));"
        "next(reader)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", program, f"file://{path}"], capture_output=True, timeout=60
    )
    assert (finished.returncode, finished.stderr) == (0, b"")


def test_a_table_is_read_strictly(lender):
    path = lender.file(AS_SAVED["title"])
    assert column_names(path) == HEADER.split(",")
    assert read_table(path, ["income"], ids=["id"]).to_pydict() == {
        "income": [1200.5, None],
        "id": ["007", "7"],
    }
    with pytest.raises(FeedError, match="row 5: 'product' is not a number"):
        read_table(path, ["product"])


def test_the_public_files_equal_pandas_reading_of_them(data_dir):
    taiwan = pd.read_csv(data_dir / "taiwan.csv").astype(float)
    assert read_table(data_dir / "taiwan.csv", list(taiwan)).to_pandas().equals(taiwan)
    names = [f"a{number}" for number in range(1, 22)]
    german = pd.read_csv(data_dir / "german.data", sep=" ", names=names, dtype=str)
    assert read_table(data_dir / "german.data", [], names, header=names).to_pydict() == german.to_dict("list")
