"""Servers of a test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

# PostgreSQL refuses to run as root.
_OWNER = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def wait_for(found, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, f"nothing after {seconds} s"
        time.sleep(0.2)
    return result


@contextmanager
def small_disk(size):
    with tempfile.TemporaryDirectory() as folder:
        command = [program("mount"), "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            pytest.skip("a full disk needs the right to mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Postgres:
    def __init__(self, folder, superuser):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql+psycopg://{superuser}@127.0.0.1:{self.port}/postgres"

    def own(self, folder):
        if _OWNER:
            shutil.chown(folder, **_OWNER)
        return folder

    def run(self, name, *arguments):
        command = [program(name), "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **_OWNER)

    def execute(self, statement):
        engine = sa.create_engine(self.url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def control(self, action, mode="immediate"):
        options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1"
        self.run("pg_ctl", "-l", "log", "-t", "300", "-m", mode, "-o", options, action)


@contextmanager
def own_postgres(superuser="postgres", password=None):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder), f"{superuser}:{password}" if password else superuser)
        server.own(folder)
        (server.folder / "password").write_text(f"{password}\n")
        login = ["--auth", "scram-sha-256", "--pwfile", "password"] if password else ["--auth", "trust"]
        server.run("initdb", "--no-sync", "--encoding", "UTF8", "--username", superuser, *login)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")
