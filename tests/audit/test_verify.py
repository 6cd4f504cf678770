import json

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reliax.audit import inspection
from reliax.audit.chain import Head
from reliax.audit.verify import verify
from reliax.digests import GENESIS
from reliax.errors import ReliaxError
from reliax.evidence.inputs import pack_inputs, unpack_inputs
from reliax.governance import audit_log
from reliax.governance.events import Waive
from reliax.warehouse import guards, views
from reliax.warehouse.database import writing
from reliax.warehouse.dialects import dialect_of
from reliax.warehouse.schema import full_schema
from tests.audit.history import found
from tests.databases import drop_views
from tests.lender import day, run_cli, scalar

# In `History`, a batch's batch_id is its number.
RECORD = "batch_id = 5 AND position = 3"
NAMED = "batch 5, position 3, decision '20250603-00003'"
HELD = "batch = 2 AND position = 0"
COPY = ", ".join(["verdict", "'extra'", *full_schema().tables["records"].c.keys()[4:]])
ITS_VERDICT = f"batch_id = 5 AND verdict = (SELECT verdict FROM records WHERE {RECORD})"
VOID = "monitor = 'cards' AND action = 'void'"

TAMPERING = [
    (f"UPDATE records SET score = score + 1e-12 WHERE {RECORD}", NAMED),
    (f"UPDATE records SET distance = NULL WHERE {RECORD}", NAMED),
    (f"UPDATE records SET reason_codes = '' WHERE {RECORD}", NAMED),
    (f"UPDATE records SET verdict = verdict + 1 WHERE {RECORD}", NAMED),
    (f"UPDATE records SET verdict = 9999 WHERE {RECORD}", f"{NAMED}: the record's verdict is missing"),
    (f"DELETE FROM records WHERE {RECORD}", "batch 5, position 3: the record is missing"),
    (
        "DELETE FROM records WHERE batch_id = 5 AND position = 78",
        "batch 5, position 78: the record is missing",
    ),
    ("DELETE FROM records WHERE batch_id = 5", "batch 5, position 0: the record is missing"),
    (
        f"INSERT INTO records SELECT 5, 79, {COPY} FROM records WHERE {RECORD}",
        "position 79, decision 'extra'",
    ),
    (
        f"INSERT INTO records SELECT 5, -1, {COPY} FROM records WHERE {RECORD}",
        "position -1, decision 'extra'",
    ),
    (
        f"UPDATE records SET position = -1 WHERE {RECORD};"
        "UPDATE records SET position = 3 WHERE batch_id = 5 AND position = 4;"
        "UPDATE records SET position = 4 WHERE position = -1",
        "batch 5, position 4, decision '20250603-00003'",
    ),
    (f"UPDATE records SET batch_id = 99 WHERE {RECORD}", "records with batch_id 99"),
    (f"UPDATE records SET batch_id = 10, position = 30 WHERE {RECORD}", "position 3: the record is missing"),
    (
        "UPDATE records SET batch_id = 5, position = 79 WHERE batch_id = 10 AND position = 0",
        "batch 5, position 79",
    ),
    (f"UPDATE verdicts SET route = 'OTHER' WHERE {ITS_VERDICT}", NAMED),
    ("UPDATE verdicts SET route = 'ALLOW' WHERE batch_id = 6", "looks edited"),
    (
        "UPDATE verdicts SET decisions = decisions + 1 WHERE batch_id = 5 AND verdict = 2",
        "batch 5, verdict 2: counts",
    ),
    (f"DELETE FROM verdicts WHERE {ITS_VERDICT}", NAMED),
    (
        "INSERT INTO verdicts (batch_id, verdict, decisions, decision_date,"
        " retrospective, guarantee, waived, route, reason)"
        " VALUES (5, 500, 0, '2025-06-03', false, 'active', false, 'ALLOW', 'settled')",
        "batch 5, verdict 500",
    ),
    ("UPDATE route_totals SET decisions = 1000 WHERE batch_id = 5", "batch 5: its route totals"),
    ("UPDATE batches SET mode = 'observe' WHERE batch = 5", "in mode"),
    ("DELETE FROM batches WHERE batch = 5", "batch 5: was sealed by audit entry"),
    ("UPDATE batches SET monitor = 'loans' WHERE batch = 5", "batch 5: was sealed by audit entry"),
    (
        "UPDATE batches SET monitor = 'cards', batch = 10 WHERE monitor = 'loans'",
        "batch 10: is not on the audit log",
    ),
    ("UPDATE seals SET record_hashes = commitments WHERE batch_id = 5", "batch 5: its seals do not match"),
    ("UPDATE seals SET commitments = record_hashes WHERE batch_id = 5", "batch 5, position 0"),
    (
        "UPDATE seals SET commitments = substr(commitments, 2) WHERE batch_id = 5",
        "batch 5: its seal from position 0",
    ),
    ("DELETE FROM seals WHERE batch_id = 5", "batch 5: its seal from position 0 is missing"),
    ("DELETE FROM inputs WHERE batch_id = 5", "batch 5, the inputs from position 0: are missing"),
    (
        "UPDATE inputs SET content = substr(content, 1, 900) WHERE batch_id = 5",
        "batch 5, the inputs from position 0",
    ),
    (
        "INSERT INTO inputs SELECT 5, 40, content FROM inputs WHERE batch_id = 5",
        "inputs from position 40 have no seal",
    ),
    (f"UPDATE quarantine SET raw_values = '{{}}' WHERE {HELD}", "quarantine, batch 2, position 0"),
    (f"UPDATE quarantine SET raw_values = NULL, salt = NULL WHERE {HELD}", "no erasure is on the audit log"),
    (f"UPDATE quarantine SET reason = 'fine' WHERE {HELD}", "quarantine, batch 2: a row was edited"),
    (f"DELETE FROM quarantine WHERE {HELD}", "quarantine, batch 2, position 0: the row is missing"),
    (f"UPDATE quarantine SET batch = 5 WHERE {HELD}", "the row was inserted"),
    (f"UPDATE quarantine SET batch = 77 WHERE {HELD}", "quarantine, batch 77: is not on the audit log"),
    (
        "UPDATE policies SET settings = replace(settings, '0.95', '0.99')",
        "differs from the audit log in settings",
    ),
    ("DELETE FROM policies", "is on the audit log, but is missing"),
    (
        "INSERT INTO policies SELECT 'cards', 'new', settings, created_at FROM policies LIMIT 1",
        "policy new: is not on",
    ),
    ("UPDATE claims SET content = '{}'", "claims of bundle"),
    ("UPDATE bundles SET content = substr(content, 2)", "differs from the audit log in content"),
    (
        "UPDATE bundles SET labelled_rows = 9, summary = '{}'",
        "differs from the audit log in labelled_rows, summary",
    ),
    ("UPDATE bundles SET period_end = period_start", "in period_end"),
    ("UPDATE audit_log SET actor = 'someone-else' WHERE action = 'promote'", "audit entry 4: does not match"),
    (f"UPDATE audit_log SET details = 'not json' WHERE {VOID}", "does not match its hash"),
    ("UPDATE audit_log SET details = '[]' WHERE action = 'score'", "audit entry 5: does not match"),
    ("DELETE FROM audit_log WHERE sequence = 4", "audit entry 4: is missing"),
    ("DELETE FROM audit_log WHERE sequence > 5", "batch 2: is not on the audit log"),
    ("DELETE FROM audit_log", "batch 1: is not on the audit log"),
    (
        "UPDATE audit_log SET sequence = 0 WHERE sequence = 2;"
        "UPDATE audit_log SET sequence = 2 WHERE sequence = 3;"
        "UPDATE audit_log SET sequence = 3 WHERE sequence = 0",
        "audit entry 2: does not match",
    ),
    (
        "INSERT INTO audit_log SELECT monitor, 99, recorded_at, actor, action, '5', reason, details, hash "
        f"FROM audit_log WHERE {VOID}",
        "to 98: is missing",
    ),
    ("UPDATE reviews SET answer = 'approve'", "the reviews of audit entry"),
    ("DELETE FROM reviews WHERE position = 1", "the reviews of audit entry"),
    ("DELETE FROM calibration_rows", "the calibration rows of bundle"),
    (
        "UPDATE calibration_rows SET content = (SELECT content FROM inputs LIMIT 1)",
        "the calibration rows of bundle",
    ),
    (f"UPDATE records SET exposure = 1 WHERE {RECORD}", NAMED),
    ("INSERT INTO bookings VALUES ('cards', '2025-06-01', 'extra', '2025-06-02')", "the table bookings"),
    ("DELETE FROM alerts", "the table alerts: has 0 rows"),
    ("DELETE FROM alerts", "suspended the guarantee, and its alert is gone"),
    ("DROP VIEW evidence_history", "the view evidence_history"),
    ("DROP TABLE seals", "batch 1: is damaged"),
]
WRONG_TYPES = [
    (f"UPDATE records SET score = 'high' WHERE {RECORD}", NAMED),
    (f"UPDATE records SET priority = 'first' WHERE {RECORD}", NAMED),
    (f"UPDATE records SET decision_id = CAST(decision_id AS BLOB) WHERE {RECORD}", "batch 5, position 3"),
    (f"UPDATE records SET decision_id = CAST(x'fffe' AS TEXT) WHERE {RECORD}", "batch 5, position 3"),
    (f"UPDATE records SET position = 3.5 WHERE {RECORD}", "batch 5, position 3: the record is missing"),
    (
        f"INSERT INTO records SELECT 5, 'last', {COPY} FROM records WHERE {RECORD}",
        "position 'last', decision 'extra'",
    ),
    (f"UPDATE verdicts SET booked = 2, decision_date = 'June' WHERE {ITS_VERDICT}", NAMED),
    ("UPDATE batches SET scored_at = 7, notices = '[NaN]' WHERE batch = 5", "in notices, scored_at"),
    ("UPDATE audit_log SET recorded_at = 'noon' WHERE sequence = 4", "audit entry 4"),
    ("UPDATE audit_log SET sequence = 'four' WHERE sequence = 4", "audit entry 4: is missing"),
    ("UPDATE inputs SET content = 'text' WHERE batch_id = 5", "batch 5, the inputs from position 0"),
]


def tamper(connection, statements):
    for statement in statements.split(";"):
        connection.exec_driver_sql(statement)


def test_an_untouched_history_is_intact_and_counted(history):
    report = verify(history.monitor, Head.parse(history.head))
    assert (found(report), report.head, report.notes) == ("", history.head, [])
    assert report.checked["records"] == scalar(
        "SELECT COUNT(*) FROM evidence_history WHERE monitor = 'cards'"
    )
    removed = [
        report.checked[what] for what in ("inputs erased", "inputs past retention", "quarantined rows erased")
    ]
    assert removed == [2, 20, 1]


@pytest.mark.parametrize(("statements", "finding"), TAMPERING, ids=lambda text: text[:50])
def test_tampering_is_found_and_its_place_is_named(history, unguarded, statements, finding):
    tamper(unguarded, statements)
    assert finding in found(verify(history.monitor))


@pytest.mark.parametrize("history", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("statements", "finding"), WRONG_TYPES, ids=lambda text: text[:50])
def test_a_value_of_the_wrong_type_is_named_too(history, unguarded, statements, finding):
    tamper(unguarded, statements)
    assert finding in found(verify(history.monitor))


@pytest.mark.parametrize("history", ["postgresql"], indirect=True)
def test_a_nan_cannot_pass_for_a_null(history, unguarded):
    tamper(unguarded, f"UPDATE records SET priority = 'NaN' WHERE {RECORD}")
    assert NAMED in found(verify(history.monitor))


CHAINED = (
    "records verdicts route_totals seals inputs batches quarantine policies bundles claims audit_log reviews"
)
CELLS = [(name, column) for name in CHAINED.split() for column in full_schema().tables[name].c.keys()]  # noqa: SIM118


@pytest.mark.parametrize("history", ["sqlite"], indirect=True)
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cell=st.sampled_from(CELLS),
    value=st.integers(100, 2**62)
    | st.floats(allow_nan=False).filter(lambda x: x % 1)
    | st.text("aé'{", min_size=1)
    | st.binary(),
)
def test_any_value_in_any_chained_column_is_a_finding(history, unguarded, cell, value):
    table, column = cell
    keys = ", ".join(full_schema().tables[table].primary_key.c.keys())
    ours = "monitor = 'cards'" if "monitor" in full_schema().tables[table].c else "batch_id = 5"
    row = f"({keys}) = (SELECT {keys} FROM {table} WHERE {ours} LIMIT 1)"
    with unguarded.begin_nested() as edit:
        try:
            unguarded.exec_driver_sql(f"UPDATE {table} SET {column} = ? WHERE {row}", (value,))
        except sa.exc.IntegrityError:
            return
        assert not verify(history.monitor).intact
        edit.rollback()


def change_inputs(connection, change):
    content = connection.scalar(sa.text("SELECT content FROM inputs WHERE batch_id = 5"))
    run = unpack_inputs(bytes(content))
    connection.execute(
        sa.text("UPDATE inputs SET content = :content WHERE batch_id = 5"),
        {"content": pack_inputs(change(run))},
    )


def with_row(index, change):
    def changed(run):
        rows = run.to_pylist()
        return pa.Table.from_pylist([*rows[:index], change(rows[index]), *rows[index + 1 :]], run.schema)

    return changed


def with_names_swapped(run):
    return run.rename_columns({"field:age": "field:debt", "field:debt": "field:age"})


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (with_row(3, lambda row: row | {"field:income": 1.0}), f"{NAMED}: its stored inputs do not match"),
        (with_row(3, lambda row: row | {"audit:sex": "x"}), f"{NAMED}: its stored inputs do not match"),
        (with_row(3, lambda row: row | {"salt": None}), f"{NAMED}: its stored inputs do not match"),
        (with_row(3, lambda row: {}), f"{NAMED}: its inputs are gone, and no erasure"),
        (
            with_row(7, lambda row: {"field:age": 40.0}),
            "position 7, decision '20250603-00007': its inputs were erased",
        ),
        (with_names_swapped, "do not have the rows and columns"),
        (lambda run: run[1:], "do not have the rows and columns"),
    ],
)
def test_changed_inputs_are_found(history, unguarded, change, finding):
    change_inputs(unguarded, change)
    assert finding in found(verify(history.monitor))


def test_one_edit_is_one_finding_wherever_the_pieces_are_cut(history, unguarded, monkeypatch):
    monkeypatch.setattr(inspection, "_FETCHED", 33)
    tamper(unguarded, "UPDATE records SET score = 0.5 WHERE batch_id = 5 AND position = 33")
    assert [finding.place for finding in verify(history.monitor).findings] == [
        "batch 5, position 33, decision '20250603-00033'"
    ]


def test_a_redefined_evidence_view_is_found(history, unguarded):
    drop_views(unguarded)
    for name, query in views.definitions(dialect_of(unguarded)).items():
        hiding = " WHERE v.route <> 'BLOCK'" if name == "evidence" else ""
        unguarded.execute(sa.text(f"CREATE VIEW {name} AS {query}{hiding}"))
    assert "the view evidence: was dropped or redefined" in found(verify(history.monitor))


def test_dropped_guards_alone_are_a_note(history, unguarded):
    report = verify(history.monitor)
    assert report.intact
    assert "Guards against change were dropped" in report.notes[-1]


def test_a_guard_that_does_nothing_is_a_finding(history, unguarded):
    guards.create_guards(unguarded)
    assert verify(history.monitor).intact
    if history.kind == "sqlite":
        tamper(unguarded, "DROP TRIGGER reliax_guard_records_delete")
        idle = "CREATE TRIGGER reliax_guard_records_delete BEFORE DELETE ON records BEGIN SELECT 1; END"
    else:
        idle = """CREATE OR REPLACE FUNCTION reliax_guard() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RETURN NEW; END'"""
    unguarded.exec_driver_sql(idle)
    assert "the table records: has a guard that was redefined" in found(verify(history.monitor))


@pytest.mark.parametrize("history", ["postgresql"], indirect=True)
def test_a_standby_which_can_make_no_view_still_checks_the_views(history, unguarded):
    with unguarded.begin_nested() as standby:
        tamper(unguarded, "SET LOCAL transaction_read_only = on")
        assert verify(history.monitor).intact
        standby.rollback()
    query = views.definitions(dialect_of(unguarded))["evidence"]
    unguarded.execute(sa.text(f"CREATE OR REPLACE VIEW evidence AS {query} WHERE v.route <> 'BLOCK'"))
    tamper(unguarded, "SET LOCAL transaction_read_only = on")
    assert "the view evidence: was dropped or redefined" in found(verify(history.monitor))


def test_only_a_kept_head_shows_a_chain_rewritten_whole(history, unguarded):
    log, previous = full_schema().tables["audit_log"], GENESIS
    for entry in audit_log.entries(unguarded, "cards"):
        fields = vars(entry) | {"actor": entry.actor.replace("risk-lead", "someone-else")}
        previous = audit_log.link(previous, fields)
        key = log.update().filter_by(monitor="cards", sequence=entry.sequence)
        unguarded.execute(key.values(actor=fields["actor"], hash=previous))
    assert verify(history.monitor).intact
    assert "the chain up to here was rewritten" in found(verify(history.monitor, Head.parse(history.head)))


def test_only_a_kept_head_shows_a_cut_off_tail(history, unguarded):
    last = audit_log.append(unguarded, "cards", Waive(until=day(9)), history.first_bundle)
    assert verify(history.monitor, Head.parse(history.head)).intact
    tamper(unguarded, f"DELETE FROM audit_log WHERE sequence = {last.sequence}")
    assert verify(history.monitor).intact
    assert "is the given head, but is gone" in found(verify(history.monitor, Head(last.sequence, last.hash)))


@pytest.mark.parametrize("text", ["", "12", "0:" + "a" * 64, "3:abc", "a" * 64])
def test_a_head_in_another_form_is_refused(text):
    with pytest.raises(ReliaxError, match="SEQUENCE:HASH"):
        Head.parse(text)


def test_a_monitor_with_nothing_stored_does_not_pass_for_intact(lender):
    with writing():
        pass
    with pytest.raises(ReliaxError, match="holds nothing for cards"):
        verify(lender.monitor)
    lender.calibrate(100)
    assert verify(lender.monitor, replay=True).intact


def test_the_command_exits_0_only_while_the_evidence_is_intact(lender):
    lender.calibrate(100)
    rows = lender.live(day(0), 20)
    intact = run_cli("verify", lender.file)
    assert (intact.returncode, intact.stdout.splitlines()[0]) == (0, "cards: the evidence is intact.")
    with writing() as connection:
        guards.drop_guards(connection)
        tamper(connection, "UPDATE records SET score = 0 WHERE position = 4")
    edited = run_cli("verify", lender.file, "--json")
    assert (edited.returncode, edited.stderr) == (1, "")
    assert rows[4]["id"] in json.loads(edited.stdout)["findings"][0]["place"]
