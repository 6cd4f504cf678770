"""Whether anything has happened to a monitor, asked cheaply enough for every single decision."""

import os
import threading
from typing import Any
from weakref import WeakSet

from reliax.governance import audit_log
from reliax.warehouse.database import reading

_HEAD = "SELECT hash FROM audit_log WHERE monitor = {} ORDER BY sequence DESC LIMIT 1"


class HeadWatch:
    """Keeps a driver's connection open, outside any transaction: opening one costs ten assessments."""

    def __init__(self, monitor: str) -> None:
        self._monitor, self._lock = monitor, threading.Lock()
        self._connection: Any = None
        self._query = ""
        _watches.add(self)

    def head(self) -> str | None:
        """The hash of the audit log's last entry. A warehouse that cannot be asked raises."""
        with self._lock:
            if self._connection is not None:
                try:
                    rows = self._connection.execute(self._query, (self._monitor,)).fetchall()
                    return rows[0][0] if rows else None
                except self._connection.Error:
                    self._connection.close()
                    self._connection = None
            return self._connect()

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    __del__ = close

    def _connect(self) -> str | None:
        with reading() as connection:
            entry = audit_log.head(connection, self._monitor)
            # Held, since SQLAlchemy closes a connection once its wrapper is dropped.
            self._pooled = connection.engine.raw_connection()
            driver: Any = self._pooled.driver_connection
            self._pooled.detach()
            if connection.dialect.name == "postgresql":
                driver.autocommit = True
            self._query = _HEAD.format("%s" if connection.dialect.name == "postgresql" else "?")
            self._connection = driver
        return entry.hash if entry else None


def _close_all() -> None:
    for watch in list(_watches):
        watch.close()


_watches: WeakSet[HeadWatch] = WeakSet()
# Neither database lets a connection cross a fork, as a web server's workers would carry it.
os.register_at_fork(before=_close_all)
