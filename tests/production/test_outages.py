"""A disk that fills, and a server that restarts."""

import os
import tempfile
from functools import partial

import pytest

from reliax.errors import WarehouseError
from reliax.warehouse.database import URL_VARIABLE
from tests.lender import day
from tests.production.conftest import Prepared
from tests.production.faults import Forked, assert_intact, at_each_step, state
from tests.production.servers import own_postgres, small_disk


def fill(folder, leaving=0):
    room = os.statvfs(folder)
    (folder / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize - leaving))


@pytest.fixture
def lender(tmp_path):
    return Prepared(tmp_path, each_day=1_500)


@pytest.fixture(scope="module")
def server():
    with own_postgres() as server:
        yield server


def new_database(server, monkeypatch, name, tablespace=None):
    if tablespace:
        server.execute(f"CREATE TABLESPACE {name} LOCATION '{server.own(tablespace)}'")
    server.execute(f"CREATE DATABASE {name}" + (f" TABLESPACE {name}" if tablespace else ""))
    monkeypatch.setenv(URL_VARIABLE, server.url.removesuffix("postgres") + name)


@pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)
def test_postgresql_restarted_in_the_middle_of_a_write(lender, elsewhere, server, monkeypatch):
    with elsewhere():
        lender.begin()
        lender.score(day(1), day(2))
        clean = state()
    new_database(server, monkeypatch, "restarted")
    lender.begin()
    lender.score(day(1))
    before = state()
    # A crash with the records copied in, a crash before the last entry, and an orderly restart before COPY.
    for moment, mode in (
        ("INSERT INTO seals", "immediate"),
        ("INSERT INTO batches", "immediate"),
        ("SELECT nextval", "fast"),
    ):
        restart = partial(server.control, "restart", mode)
        with (
            at_each_step(
                lambda sql, moment=moment, restart=restart: sql and sql.startswith(moment) and restart()
            ),
            pytest.raises(WarehouseError, match=r"^the warehouse 127.0.0.1/restarted .* failed: [^\n]+$"),
        ):
            lender.score(day(2))
        assert state() == before
    # This time it restarts between two transactions, which nobody should notice.
    server.control("restart")
    lender.score(day(2))
    assert_intact(lender, clean)


def test_a_full_disk_under_the_warehouse(each_database, lender, elsewhere, request, monkeypatch):
    with elsewhere():
        lender.begin()
        lender.score(day(1), day(2))
        clean = state()
    with small_disk("40m") as disk:
        if each_database == "postgresql":
            (disk / "tables").mkdir()
            disk.chmod(0o755)
            server = request.getfixturevalue("server")
            new_database(server, monkeypatch, "filled", disk / "tables")
        else:
            monkeypatch.setenv(URL_VARIABLE, f"sqlite:///{disk / 'warehouse.db'}")
        lender.begin()
        lender.score(day(1))
        before = state()
        for room in (0, 100_000, 250_000):
            fill(disk, leaving=room)
            with pytest.raises(WarehouseError, match="Its disk seems to be full"):
                lender.score(day(2))
            (disk / "ballast").unlink()
            assert state() == before
        lender.score(day(2))
        assert_intact(lender, clean)


@pytest.mark.parametrize(
    "room", [0, 8_192, 200_000], ids=["none", "too little to read", "too little to measure"]
)
def test_a_full_disk_under_tmpdir(lender, elsewhere, room, monkeypatch):
    monkeypatch.setattr("reliax.scratch.BYTES_IN_MEMORY", 0)
    with elsewhere():
        lender.begin()
        lender.score(day(2))
        clean = state()
    lender.begin()
    before = state()
    with small_disk("1m") as disk, monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(disk))
        fill(disk, leaving=room)
        said = Forked(partial(lender.score, day(2))).ending()
    assert said == "ReliaxError: the batch needs more room in TMPDIR: No space left on device"
    assert state() == before
    lender.score(day(2))
    assert_intact(lender, clean)


def test_no_temporary_folder_has_any_room(lender, monkeypatch):
    monkeypatch.setattr("reliax.scratch.BYTES_IN_MEMORY", 0)
    lender.begin()
    with small_disk("1m") as disk, monkeypatch.context() as patch:
        fill(disk)
        # Python tries each usual folder in turn, and raises another error if it can write to none.
        patch.setattr(tempfile, "tempdir", None)
        patch.setattr(tempfile, "_candidate_tempdir_list", lambda: [str(disk)])
        said = Forked(partial(lender.score, day(0))).ending()
    assert said.startswith("ReliaxError: the batch needs more room in TMPDIR")
