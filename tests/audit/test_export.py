import csv
import hashlib
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reliax.audit import pack
from reliax.audit.chain import Head
from reliax.audit.export import export
from reliax.audit.pack import verify_pack
from reliax.errors import ReliaxError, WarehouseError
from tests.audit.history import AWKWARD_TEXT, LATE_ROWS, found
from tests.lender import CALIBRATION_DAY, day, query, run_cli

on_sqlite = pytest.mark.parametrize("history", ["sqlite"], indirect=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pack"


def reseal(folder):
    """As someone covering their tracks would, make the manifest agree with the files."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["sha256"] = {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in manifest["sha256"]
    }
    manifest["records"] = pq.read_metadata(folder / "evidence.parquet").num_rows
    (folder / "manifest.json").write_text(json.dumps(manifest))


def rewrite(folder, name, change):
    table = pq.read_table(path := folder / f"{name}.parquet")
    pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), path)
    reseal(folder)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_whole_history_with_inputs_verifies_away_from_the_warehouse(history, out, kind, monkeypatch):
    manifest = export(history.monitor, CALIBRATION_DAY, day(6), out, kind, with_inputs=True)
    stored = len(query("SELECT 1 FROM evidence_history WHERE monitor = 'cards'"))
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", "no warehouse")
    monkeypatch.setattr(pack, "_READ_ROWS", 37)
    report = verify_pack(out, Head.parse(history.head))
    assert (found(report), report.checked["records"], manifest.records) == ("", stored, stored)
    assert (report.checked["inputs erased"], report.checked["quarantined rows"]) == (2, 5)


def test_a_period_has_its_own_records_late_ones_included_and_no_inputs(history, out):
    export(history.monitor, day(0), day(0), out)
    names = ["decision_id", "score", "distance", "route", "reason", "bundle_id", "policy_id"]
    expected = query(
        f"SELECT {', '.join(names)} FROM evidence WHERE monitor = 'cards' AND decision_date = '2025-06-01' "
        "ORDER BY batch, position"
    )
    exported = pq.read_table(out / "evidence.parquet", columns=names).to_pylist()
    assert [tuple(row.values()) for row in exported] == expected
    assert len(exported) == 77 + LATE_ROWS
    assert found(verify_pack(out)) == ""
    columns = {name for path in out.glob("*.parquet") for name in pq.read_schema(path).names}
    assert not {name for name in columns if name in ("salt", "raw_values") or ":" in name}
    assert "content" not in json.loads((out / "bundles.json").read_text())[0]
    assert out.stat().st_mode & 0o077 == 0


@on_sqlite
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_period_with_no_decisions_is_an_empty_pack_that_verifies(history, out, kind):
    assert export(history.monitor, day(50), day(60), out, kind).records == 0
    assert found(verify_pack(out)) == ""


@on_sqlite
def test_no_cell_of_a_csv_pack_can_run_as_a_formula(history, out):
    export(history.monitor, day(1), day(1), out, "csv", with_inputs=True)
    with (out / "evidence.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert "'=cmd" in [row["decision_id"] for row in rows]
    assert set(AWKWARD_TEXT) <= {row["segment"].removeprefix("'") for row in rows}
    for path in out.glob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            assert not [
                cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "@", "+", "-5"))
            ]

    path = out / "evidence.csv"
    path.write_bytes(path.read_bytes().replace(b'"REVIEW"', b'"ALLOW"', 1))
    assert "the record was edited" in found(verify_pack(out))


def edit(index, **values):
    return lambda rows: [*rows[:index], rows[index] | values, *rows[index + 1 :]]


def drop(index):
    return lambda rows: rows[:index] + rows[index + 1 :]


def without_batch_3(rows):
    return [row for row in rows if row["batch"] != 3]


NAMED = "batch 2, position 9, decision '20250601-00012'"


@on_sqlite
@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"evidence": edit(9, score=0.5)}, f"{NAMED}: the record was edited"),
        ({"evidence": edit(9, reason="other")}, f"{NAMED}: the record was edited"),
        ({"evidence": edit(9, policy_id="other")}, f"{NAMED}: the record was edited"),
        ({"evidence": edit(9, voided=True)}, f"{NAMED}: the record was edited"),
        ({"evidence": edit(9, commitment="zz")}, f"{NAMED}: the record was edited"),
        ({"evidence": edit(9, position=None)}, "the record is missing"),
        ({"evidence": drop(9)}, "batch 2, position 9: the record is missing"),
        (
            {"evidence": drop(9), "seals": edit(9, exported=False)},
            "has 76 of its records for 2025-06-01, not 77",
        ),
        ({"evidence": drop(76), "seals": drop(76)}, "batch 2: its seals do not match"),
        ({"evidence": lambda rows: [*rows[:9], rows[8], *rows[10:]]}, "the record was inserted or moved"),
        ({"evidence": lambda rows: [*rows, rows[0] | {"batch": 44}]}, "batch 44, position 0"),
        ({"evidence": without_batch_3, "seals": without_batch_3}, "batch 3: the pack has 0 of its records"),
        ({"quarantine": drop(0)}, "quarantine, batch 2, position 0: the row is missing"),
        ({"quarantine": edit(0, raw_values="{}")}, "do not match their commitment"),
        ({"inputs-of-batch-2": edit(9, **{"field:age": 1.0})}, f"{NAMED}: its stored inputs do not match"),
        ({"inputs-of-batch-2": drop(9)}, "are not those of its records"),
        ({"audit_log": edit(3, actor="someone-else")}, "audit entry 4: does not match"),
        ({"audit_log": lambda rows: rows[:-1]}, "is the given head, but is gone"),
    ],
)
def test_a_changed_pack_is_found_though_its_manifest_agrees(history, out, changes, finding):
    export(history.monitor, day(0), day(0), out, with_inputs=True)
    for name, change in changes.items():
        rewrite(out, name, change)
    assert finding in found(verify_pack(out, Head.parse(history.head)))


@on_sqlite
def test_damaged_and_missing_files_are_findings(history, out):
    export(history.monitor, day(0), day(0), out)
    policies = out / "policies.json"
    policies.write_text(policies.read_text().replace("0.95", "0.99"))
    reseal(out)
    assert "differs from the audit log in settings" in found(verify_pack(out))
    (out / "evidence.parquet").write_bytes(b"PAR1")
    (out / "claims.json").unlink()
    findings = found(verify_pack(out))
    assert "evidence.parquet: does not match" in findings and "claims.json: is missing" in findings
    (out / "manifest.json").write_text("{}")
    with pytest.raises(ReliaxError, match=r"manifest\.json is damaged: monitor"):
        verify_pack(out)


@on_sqlite
def test_nothing_is_overwritten(history, out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    for target in (out, out / "notes.txt", out / "notes.txt" / "below"):
        with pytest.raises(ReliaxError, match=r"already exists|cannot write"):
            export(history.monitor, day(0), day(0), target)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("notes.txt", "mine")]


def test_edited_evidence_is_not_exported(history, unguarded, out):
    unguarded.exec_driver_sql("UPDATE records SET score = 0.5 WHERE batch_id = 2 AND position = 9")
    with pytest.raises(WarehouseError, match=NAMED):
        export(history.monitor, day(0), day(0), out)
    assert list(out.parent.iterdir()) == []


@on_sqlite
def test_the_commands_export_and_check_a_pack(history, out, tmp_path):
    written = run_cli(
        "export", history.file, "--date", day(0), "--until", day(1), "--out", out, "--format", "csv"
    )
    assert written.stdout.startswith("Wrote 160 records"), written.stderr
    arguments = written.stdout.partition("Check it with: reliax ")[2].split()
    checked = run_cli(*arguments, cwd=tmp_path, env=os.environ | {"RELIAX_WAREHOUSE_URL": ""})
    assert (checked.returncode, list(tmp_path.iterdir())) == (0, [out])
