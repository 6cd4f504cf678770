"""Writes the changes. A table's version is committed with its rows, so a kill leaves both or neither."""

import os
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa
import sqlalchemy as sa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError

from reliax.audit.destinations import full_address, is_remote, shown, store_errors
from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.progress import progress
from reliax.publish.changes import TABLES, PublishedTable, inputs_table
from reliax.warehouse.database import reading

_DESCRIPTION = "Published by Reliax."
# Delta's log keeps the least and greatest value of these columns. It must keep no input.
_INPUTS_SETTINGS = {"delta.dataSkippingStatsColumns": "batch"}
_ATTEMPTS = 3


def publish(monitor: Monitor, to: str | None = None, with_inputs: bool = False) -> dict[str, int]:
    """Returns the rows that were sent to each table. All are from one snapshot of the warehouse."""
    usual = full_address(monitor.publish.to, monitor.file.parent) if monitor.publish else None
    if not (to := full_address(to) if to else usual):
        raise ReliaxError(f"give --to, or set `publish.to` in {monitor.file}")
    if monitor.publish and to == usual:
        with_inputs |= monitor.publish.inputs
    with reading() as connection, progress("Publishing", len(TABLES) + 1) as advance:
        lake, sent = _Lake(connection, monitor.name, to), {}
        for table in TABLES:
            sent[table.name] = lake.update(table)
            advance(1)
        inputs = inputs_table(monitor.name, with_inputs)
        # Inputs that are no longer asked for are taken back, or they would outlive their erasure.
        if with_inputs or lake.open(inputs.name):
            sent[inputs.name] = lake.update(inputs, erasable=True)
        advance(1)
    return sent


class _Lake:
    def __init__(self, connection: sa.Connection, monitor: str, address: str) -> None:
        self._connection, self._monitor, self._address = connection, monitor, address
        self._application = f"reliax:{monitor}"
        plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
        self._options = {"allow_http": "true"} if plain_http and is_remote(address) else None

    def open(self, name: str) -> DeltaTable | None:
        place = f"{self._address}/{name}"
        with store_errors(place):
            if not (is_remote(place) or Path(place).exists()):
                return None
            if not DeltaTable.is_deltatable(place, self._options):
                return None
            table = DeltaTable(place, storage_options=self._options)
        if table.metadata().description != _DESCRIPTION:
            raise ReliaxError(
                f"{shown(place)} is a Delta table that Reliax did not make; name another address"
            )
        return table

    def update(self, published: PublishedTable, erasable: bool = False) -> int:
        place = f"{self._address}/{published.name}"
        for _ in range(_ATTEMPTS):
            try:
                return self._update(published, place, erasable)
            except _Overtaken:
                continue
        raise ReliaxError(f"another writer keeps changing {shown(place)}; run this again")

    def _update(self, published: PublishedTable, place: str, erasable: bool) -> int:
        table = self.open(published.name)
        with store_errors(place):
            version = (table.transaction_version(self._application) if table else None) or 0
            # A killed run may have left old files, or files that no version names.
            unswept = bool(table and erasable and _vacuum(table, dry_run=True))
        change = published.change(self._connection, self._monitor, version)
        if table and not change.condition and not unswept:
            return 0
        condition = change.condition or "1 = 0"
        rows = published.rows(self._connection, self._monitor, condition)
        with TemporaryFile() as spool:
            # Delta would read the warehouse from its own threads, and take our errors for its own.
            with pa.ipc.new_stream(
                spool, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
            ) as out:
                count = 0
                for piece in rows:
                    out.write(piece)
                    count += len(piece)
            spool.seek(0)
            with store_errors(place):
                if not is_remote(place):
                    # It names decisions, so it starts private to its owner.
                    Path(self._address).mkdir(0o700, parents=True, exist_ok=True)
                try:
                    table = table or DeltaTable.create(
                        place,
                        rows.schema,
                        mode="ignore",
                        partition_by="monitor",
                        description=_DESCRIPTION,
                        configuration=_INPUTS_SETTINGS if erasable else None,
                        storage_options=self._options,
                    )
                    write_deltalake(
                        table,
                        pa.ipc.open_stream(spool),
                        mode="overwrite",
                        predicate=f"monitor = '{self._monitor}' AND {condition}",
                        # A later release may add columns.
                        schema_mode="merge",
                        commit_properties=CommitProperties(
                            app_transactions=[Transaction(self._application, change.version)]
                        ),
                    )
                except CommitFailedError:
                    raise _Overtaken from None
                if erasable:
                    _vacuum(table, dry_run=False)
        return count


class _Overtaken(ReliaxError):
    """Another writer committed first."""


def _vacuum(table: DeltaTable, dry_run: bool) -> list[str]:
    return table.vacuum(0, dry_run=dry_run, enforce_retention_duration=False, full=True)
