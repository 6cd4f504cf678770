"""What release 0.2.0 stored still opens. Its own code wrote the warehouses here, which are never made again.

`cards` is in gate mode. It has quarantined rows, a drift alarm whose batch was voided, reviews, two erasures,
an approved bundle for a second model version, a weekly check, and outcomes that were restated, rejected and
in breach. `accounts` has a ranker. The PostgreSQL file is from `pg_dump --rows-per-insert`.
"""

import tarfile
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa

from reliax.audit.chain import Head
from reliax.audit.erasure import Removed, erase
from reliax.audit.explain import explain
from reliax.audit.pack import verify_pack
from reliax.audit.verify import verify
from reliax.errors import WarehouseError
from reliax.warehouse import migrations
from reliax.warehouse.database import stored_schema, upgrade
from tests.lender import day, query, scalar
from tests.outcomes.book import Book
from tests.ranker.book import Book as Accounts

HEADS = {
    "sqlite": "21:be85ad46a955ebf745fcee6832c0bbf865cf3efa99941dd138c8d323768bd1ec",
    "postgresql": "21:a4bdb259b9cb2e245140cc722b6d22ea2d3517f16b3093b0a03a9a3676747289",
}
# A run makes these again from the other tables and the feeds, so an upgrade may empty them.
CACHES = {"cohort_days", "cohort_tallies", "outcome_cohorts", "deliveries", "staged_parts"}


@pytest.fixture
def cards(tmp_path):
    columns = {"decision": "decision", "model_version": "version", "segment": "region"}
    (tmp_path / "cards" / "outcomes").mkdir(parents=True)
    return Book(tmp_path / "cards", seed=1, decisions=columns, audit=["booked"], policy={"mode": "gate"})


def contents(connection, name, width=None):
    found = connection.exec_driver_sql(f"SELECT * FROM {name}")
    return list(found.keys())[:width], Counter(repr(row[:width]) for row in found)


def test_each_table_and_view_keeps_its_rows_and_its_columns_in_their_places(plain):
    names = {*sa.inspect(plain).get_table_names(), *sa.inspect(plain).get_view_names()}
    before = {name: contents(plain, name) for name in names - CACHES - {migrations.VERSION_TABLE}}
    assert upgrade() == "0002"
    for name, (columns, rows) in before.items():
        assert contents(plain, name, len(columns)) == (columns, rows), name


def test_it_verifies_replays_and_goes_on(plain, cards, tmp_path, each_database):
    upgrade()
    accounts, head = Accounts(tmp_path / "accounts", name="accounts"), Head.parse(HEADS[each_database])
    report = verify(cards.monitor, head, replay=True)
    assert (report.findings, report.checked["records"], report.checked["records replayed"]) == ([], 558, 557)
    assert verify(accounts.monitor, replay=True).findings == []
    assert explain(cards.monitor, "20250601-00007")[0].lines["Inputs"] == "Erased."
    assert len(accounts.queue(day(1))) == 20

    cards.live(day(99), 40, version="v2")
    assert cards.verdicts(99)[1:] == ["breach", "breach"]
    assert scalar("SELECT count(*) FROM policies WHERE monitor = 'cards'") == 1
    assert verify(cards.monitor, head, replay=True).findings == []


@pytest.mark.parametrize("checked_again", [False, True])
def test_good_labels_that_were_inserted_to_hide_its_breach_are_found(plain, cards, checked_again):
    upgrade()
    if checked_again:
        cards.check(99)
    notes = " ".join(verify(cards.monitor).notes)
    assert ("No outcome check is in the chain yet" in notes) != checked_again
    plain.exec_driver_sql(
        """INSERT INTO outcomes (load_id, position, monitor, decision_id, horizon_days, label)
        SELECT 3, position + 10000, monitor, decision_id, horizon_days, 0 FROM outcomes
        WHERE load_id = 2 AND label = 1"""
    )
    assert [finding.place for finding in verify(cards.monitor).findings] == ["outcome load 3"]


def test_replay_finds_an_edited_tally_or_says_that_it_did_not_look(plain, cards):
    cards.check(99)
    plain.exec_driver_sql("UPDATE outcome_cohorts SET bad = 0")
    assert "outcome counts of" in verify(cards.monitor, replay=True).findings[0].place
    cards.configure(outcomes={"horizons": [90]})
    assert "outcome checks were not replayed" in verify(cards.monitor, replay=True).notes[-1]


def test_erasure_names_the_bundles_that_still_hold_a_person(plain, cards):
    fitted = plain.scalar(sa.text("SELECT bundle_id FROM bundles WHERE model_version = 'v1'"))
    assert erase(cards.monitor, ["20250101-00003"], "privacy-officer", "asked").older_bundles == (fitted,)
    assert erase(cards.monitor, ["20250601-00050"], "privacy-officer", "asked") == Removed(records=1)
    assert verify(cards.monitor).findings == []


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_its_evidence_packs_verify(tmp_path, kind):
    with tarfile.open(Path(__file__).with_name("0.2.0.packs.tar.xz")) as packs:
        for file in packs:
            (tmp_path / file.name).parent.mkdir(exist_ok=True)
            (tmp_path / file.name).write_bytes(packs.extractfile(file).read())
    report = verify_pack(tmp_path / kind, Head.parse(HEADS["sqlite"]))
    assert (report.findings, report.checked["records"]) == ([], 98)


def test_an_upgrade_keeps_grants_and_the_views_that_users_have_built(plain, each_database):
    plain.exec_driver_sql("CREATE VIEW blocked AS SELECT decision_id FROM evidence WHERE route <> 'ALLOW'")
    if postgres := each_database == "postgresql":
        plain.exec_driver_sql("GRANT SELECT ON review_queue TO PUBLIC")
    before = plain.exec_driver_sql("SELECT * FROM blocked ORDER BY 1").all()
    upgrade()
    assert query("SELECT * FROM blocked ORDER BY 1") == before != []
    assert not postgres or scalar("SELECT has_table_privilege('public', 'review_queue', 'SELECT')")


def test_a_reader_leaves_an_earlier_schema_as_it_is(plain, cards, each_database):
    if each_database == "sqlite":
        assert verify(cards.monitor).intact
    else:
        with pytest.raises(WarehouseError, match="first run: reliax upgrade"):
            verify(cards.monitor)
    assert stored_schema() == "0002"
