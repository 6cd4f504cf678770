"""What the manual tells an auditor to do is done here, from the manual's own text."""

import json
import re
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa

from reliax.audit.chain import Head
from reliax.audit.erasure import erase
from reliax.audit.export import export
from reliax.audit.verify import verify
from reliax.errors import WarehouseError
from reliax.reports.data_dictionary import COMMAND, data_dictionary
from tests.audit import recheck
from tests.audit.history import found
from tests.lender import day, query, scalar

DOCS = Path(__file__).parents[2] / "docs"


def block(page, start):
    """The page's first block of code that starts so."""
    return re.search(rf"```\w+\n({re.escape(start)}.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_filter_by_day_and_route_finds_the_day_that_alarmed(history):
    rows = query(block("auditing.md", "SELECT"))
    assert sorted(row.decision_id for row in rows) == [row["id"] for row in history.sent[3]]


def test_a_whole_warehouse_can_be_checked_without_our_code(history, owner):
    check = recheck.Recheck(owner.connection.driver_connection, "cards")
    assert check.head() == history.head
    assert check.checked["records"] == scalar("SELECT COUNT(*) FROM evidence_history WHERE monitor = 'cards'")
    assert set(check.checked) == {"policy", "fit", "claim", "review", "score", "records", "quarantined"}


def test_that_check_fails_on_an_edit(history, unguarded):
    unguarded.exec_driver_sql("UPDATE verdicts SET route = 'ALLOW' WHERE batch_id = 6")
    with pytest.raises(AssertionError):
        recheck.Recheck(unguarded.connection.driver_connection, "cards").head()


def test_the_worked_example_is_right():
    example = json.loads(block("hash-chain.md", "{"))
    committed = recheck.commitment(bytes.fromhex(example["salt"]), example["numbers"], example["texts"])
    verdict = recheck.verdict_digest(example["verdict"])
    assert (committed.hex(), verdict.hex()) == (example["commitment"], example["verdict_digest"])
    assert recheck.record_hash(verdict, committed, example["record"]).hex() == example["record_hash"]


@pytest.mark.parametrize("history", ["postgresql"], indirect=True)
def test_the_auditors_role_can_verify_and_export_and_change_nothing(history, monkeypatch, tmp_path):
    url, role, password = sa.make_url(history.url), f"auditor_{uuid.uuid4().hex}", uuid.uuid4().hex
    names = {"reliax_auditor": role, "reliax_owner": url.username, "warehouse": url.database}
    grants = re.sub(rf"\b({'|'.join(names)})\b", lambda name: names[name[0]], block("auditing.md", "CREATE"))
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as admin:
        admin.exec_driver_sql(grants)
        try:
            admin.exec_driver_sql(f"ALTER ROLE {role} PASSWORD '{password}'")
            as_auditor = url.set(username=role, password=password)
            monkeypatch.setenv("RELIAX_WAREHOUSE_URL", as_auditor.render_as_string(hide_password=False))
            assert query("SELECT current_user") == [(role,)]
            assert found(verify(history.monitor, Head.parse(history.head), replay=True)) == ""
            assert export(history.monitor, day(2), day(2), tmp_path / "pack").records == 159
            with pytest.raises(WarehouseError, match="permission denied"):
                erase(history.monitor, [history.sent[3][0]["id"]], "auditor", "trying")
            for statement in ("DELETE FROM alerts", "DROP TRIGGER reliax_guard_records_change ON records"):
                with pytest.raises(WarehouseError, match=r"permission denied|must be owner"):
                    query(statement)
        finally:
            admin.exec_driver_sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_the_data_dictionary_is_current():
    assert (DOCS / "data-dictionary.md").read_text("utf-8") == data_dictionary(), f"run: {COMMAND}"


def test_every_view_and_column_is_described():
    undescribed = re.findall(r"^(?:### \w+\n\n\n|.*\|  \|$|- `\w+`: $)", data_dictionary(), re.MULTILINE)
    assert undescribed == [], "describe these where they are declared"
