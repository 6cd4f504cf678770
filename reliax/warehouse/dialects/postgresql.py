"""PostgreSQL. Every setting is local to a transaction, so that it works behind pgbouncer."""

import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

import sqlalchemy as sa

from reliax.warehouse.schema import GUARD, compact_json

if TYPE_CHECKING:
    import pyarrow as pa

# A table is only locked against us by someone else's work, so waiting long for it helps nobody.
_TABLE_WAIT_SECONDS = 60
_SETTINGS = {
    # Or a machine that vanished in the middle of a write would keep its monitor's lock for two hours.
    "tcp_keepalives_idle": 60,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 6,
    # It can spend seconds compiling a query of the views that runs in milliseconds.
    "jit": "off",
}
_RULED_OUT = {
    # It takes a verdict's batch, day and bundle for independent, and so may expect one verdict where there
    # are thousands. It would then read the batch's records again for each of them.
    "hash_joins": ("enable_nestloop",),
    # It would read the whole history for each chunk of ids, or copy them all to parallel workers.
    "index_lookups": ("enable_seqscan", "enable_bitmapscan", "max_parallel_workers_per_gather"),
}
_REFUSAL = """ BEGIN
        RAISE EXCEPTION USING ERRCODE = 'restrict_violation',
            MESSAGE = TG_TABLE_NAME || ' is append-only: ' || TG_OP || ' is refused';
    END """
_MAY_MAKE_TEMPORARY = """SELECT has_database_privilege(current_database(), 'TEMPORARY')
    AND current_setting('transaction_read_only') = 'off'"""
_PARTITIONS = """SELECT CAST(inhrelid AS regclass), pg_get_expr(relpartbound, inhrelid)
    FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass('{}')"""
_GRANTS = """SELECT privilege_type, COALESCE(CAST(CAST(NULLIF(grantee, 0) AS regrole) AS text), 'PUBLIC')
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass('{}')"""
_VIEWS_OF = """SELECT DISTINCT CAST(v.oid AS regclass),
        COALESCE('WITH (' || array_to_string(v.reloptions, ', ') || ')', ''), pg_get_viewdef(v.oid)
    FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class
    WHERE d.refobjid = to_regclass('{}')"""


class PostgreSQL:
    name = "postgresql"
    has_schemas = True
    stays_connected = True
    decoders: Mapping[type, Callable[[Any], object]] = {}

    def address(self, url: sa.URL) -> sa.URL | None:
        return url.set(drivername="postgresql+psycopg") if url.get_backend_name() == self.name else None

    def describe(self, url: sa.URL) -> str:
        return f"{url.host or 'localhost'}/{url.database}"

    def exists(self, url: sa.URL) -> bool:
        return True

    def may_write(self, url: sa.URL) -> bool:
        return True

    def may_create(self, connection: sa.Connection, schema: str | None) -> bool:
        if schema and not sa.inspect(connection).has_schema(schema):
            allowed = sa.func.has_database_privilege(sa.func.current_database(), "CREATE")
        else:
            allowed = sa.func.has_schema_privilege(sa.func.current_schema(), "CREATE")
        return bool(connection.scalar(sa.select(allowed)))

    def engine(self, url: sa.URL, schema: str | None, time_limit: int, writes: bool) -> sa.Engine:
        from psycopg.types.array import ListBinaryDumper

        # A prepared statement's general plan would search each array of ids from end to end.
        options = {"connect_timeout": url.query.get("connect_timeout", 10), "prepare_threshold": None}
        engine = sa.create_engine(
            url,
            # Whatever the server's default: a writer must see the work of the one that it waited for.
            isolation_level="READ COMMITTED" if writes else "REPEATABLE READ",
            hide_parameters=True,
            json_serializer=compact_json,
            pool_pre_ping=True,
            pool_size=1,
            connect_args=options,
        )
        settings = _SETTINGS | {"statement_timeout": 1000 * time_limit}
        if schema:
            settings["search_path"] = f'"{schema}"'

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            # Quoting an array of ids as text takes as long as looking them up.
            connection.adapters.register_dumper(list, ListBinaryDumper)

        @sa.event.listens_for(engine, "begin")
        def begin(connection: sa.Connection) -> None:
            _set_locally(connection, settings)

        return engine

    def begin_snapshot(self, connection: sa.Connection) -> None:
        _set_locally(connection, {"lock_timeout": 1000 * _TABLE_WAIT_SECONDS})

    def lock(self, connection: sa.Connection, name: str) -> None:
        lock = sa.func.pg_advisory_xact_lock(sa.func.hashtextextended(f"reliax:{name}", 0))
        connection.execute(sa.select(lock))
        _set_locally(connection, {"lock_timeout": 1000 * _TABLE_WAIT_SECONDS})

    def private_copy(self, connection: sa.Connection) -> None:
        return None

    def keep_open(self, driver: Any) -> None:
        driver.autocommit = True

    def tolerate_damage(self, connection: sa.Connection) -> None:
        """It stores no value that does not fit."""

    def explain_error(self, error: BaseException) -> Literal["full", "slow"] | None:
        code = getattr(error, "sqlstate", None)
        return "full" if code == "53100" else "slow" if code in ("57014", "55P03") else None

    def insert(
        self, connection: sa.Connection, table: sa.Table, rows: "pa.Table", shared: Mapping[str, int]
    ) -> None:
        import psycopg
        import pyarrow.csv

        for name, value in shared.items():
            rows = rows.append_column(name, pyarrow.repeat(value, len(rows)))
        names = ", ".join(f'"{name}"' for name in rows.column_names)
        statement = f"COPY {table.name} ({names}) FROM STDIN (FORMAT csv)"
        # Arrow writes the shortest digits that read back as the same double, and quotes text but not null.
        # It garbles a table whose first chunk is empty, hence the combining.
        text = io.BytesIO()
        pyarrow.csv.write_csv(rows.combine_chunks(), text, pyarrow.csv.WriteOptions(include_header=False))
        driver: Any = connection.connection.driver_connection
        try:
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                copy.write(text.getbuffer())
        except psycopg.Error as error:
            raise sa.exc.DBAPIError(statement, None, error) from None

    def one_of(self, column: Any, values: Sequence[str] | Sequence[int]) -> sa.ColumnElement[bool]:
        kind = sa.Integer if isinstance(column.type, sa.Integer) else sa.Text
        # Given the array itself, it knows the size and can hash it.
        return column == sa.any_(sa.literal(list(values), sa.ARRAY(kind)))

    def next_serial(self, connection: sa.Connection, column: sa.Column[Any]) -> int:
        sequence = sa.func.pg_get_serial_sequence(column.table.name, column.name)
        return connection.execute(sa.select(sa.func.nextval(sequence))).scalar_one()

    @contextmanager
    def planning(self, connection: sa.Connection, goal: str) -> Iterator[None]:
        _set_locally(connection, dict.fromkeys(_RULED_OUT[goal], 0))
        yield
        # After an error, the end of the transaction does this.
        _set_locally(connection, dict.fromkeys(_RULED_OUT[goal], "DEFAULT"))

    def purge(self, connection: sa.Connection) -> bool:
        return True

    def start_partition(self, connection: sa.Connection, table: str, key: str, start: int) -> str:
        """The last partition has no end, so no row ever lacks one. None is copied."""
        if not (bounds := dict(_run(connection, _PARTITIONS.format(table)).all())):
            _make_partitioned(connection, table, key, first := f"{table}_0")
            open_ended: dict[str, Any] = {first: "MINVALUE"}
        else:
            open_ended = {}
            for name, bound in bounds.items():
                if not (end := re.search(r"TO \('?(\d+)", bound)) or int(end[1]) > start:
                    _run(connection, f"ALTER TABLE {table} DETACH PARTITION {name}")
                    open_ended[name] = _run(connection, f"SELECT min({key}) FROM {name}").scalar()
        stop: object = start
        for name, first_key in sorted(open_ended.items(), key=lambda pair: pair[1] or 0, reverse=True):
            if first_key is None:
                _run(connection, f"DROP TABLE {name}")
                continue
            _run(
                connection,
                f"ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ({first_key}) TO ({stop})",
            )
            stop = first_key
        name = f"{table}_from_{start}"
        _run(connection, f"CREATE TABLE {name} PARTITION OF {table} FOR VALUES FROM ({start}) TO (MAXVALUE)")
        return name

    def guards(self, table: sa.Table) -> dict[str, str]:
        """As `pg_get_triggerdef` words them. An upsert or a MERGE fires these too."""
        events, update = {}, "UPDATE"
        if erasure := table.info["erasure"]:
            update += " OF " + ", ".join(f'"{c.name}"' for c in table.c if c.name not in erasure.columns)
            events["update"] = f"UPDATE ON {table.name} FOR EACH ROW WHEN ({erasure.refused})"
        events["change"] = f"DELETE OR {update} OR TRUNCATE ON {table.name} FOR EACH STATEMENT"
        return {
            f"{GUARD}_{table.name}_{kind}": (
                f"CREATE TRIGGER {GUARD}_{table.name}_{kind} BEFORE {event} EXECUTE FUNCTION {GUARD}()"
            )
            for kind, event in events.items()
        }

    def create_guards(self, connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
        run = connection.exec_driver_sql
        run(f"CREATE FUNCTION {GUARD}() RETURNS trigger LANGUAGE plpgsql AS $${_REFUSAL}$$")
        for table in tables:
            for name, statement in self.guards(table).items():
                # Or `SET session_replication_role = replica` would switch it off.
                run(f"{statement}; ALTER TABLE {table.name} ENABLE ALWAYS TRIGGER {name}")

    def drop_guards(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"DROP FUNCTION IF EXISTS {GUARD}() CASCADE")

    def installed_guards(self, connection: sa.Connection) -> dict[str, str]:
        triggers = connection.exec_driver_sql(
            """SELECT tgname, pg_get_triggerdef(t.oid, true), prosrc FROM pg_trigger t
            JOIN pg_proc p ON p.oid = tgfoid WHERE tgenabled = 'A' AND pg_table_is_visible(tgrelid)"""
        )
        return {name: statement if body == _REFUSAL else body for name, statement, body in triggers}

    def migrating(self, connection: sa.Connection, views: Collection[str]) -> AbstractContextManager[None]:
        # Replacing a view keeps its grants, and the views that users have built on it.
        return nullcontext()

    def create_view(self, connection: sa.Connection, name: str, query: str) -> None:
        _run(connection, f"CREATE OR REPLACE VIEW {name} AS {query}")

    def is_view_of(self, connection: sa.Connection, name: str, query: str) -> bool:
        """It keeps no view's text, so the query is made a temporary view, and both are worded alike."""
        stored = connection.scalar(sa.select(sa.func.pg_get_viewdef(sa.func.to_regclass(name))))
        if stored is None:
            return False
        if not _run(connection, _MAY_MAKE_TEMPORARY).scalar():
            # Slower, but a standby can do it.
            digest = "SELECT count(*), sum(hashtextextended(CAST(t AS text), 0)) FROM ({}) t"
            shown, due = (_run(connection, digest.format(q)).one() for q in (f"SELECT * FROM {name}", query))
            return shown == due
        # A restored view was made from its wording, which can change the wording once more.
        return _reworded(connection, stored) == _reworded(connection, _reworded(connection, query))

    def time_of(self, microseconds: str) -> str:
        return f"TIMESTAMPTZ 'epoch' + {microseconds} * INTERVAL '1 microsecond'"

    def day_of(self, time: str) -> str:
        return f"CAST({time} AT TIME ZONE 'UTC' AS DATE)"

    def json_number(self, text: str, key: str) -> str:
        return f"CAST(CAST({text} AS JSON) ->> '{key}' AS DOUBLE PRECISION)"

    def look_up(self, table: str, alias: str, condition: str) -> str:
        return f"CROSS JOIN LATERAL (SELECT * FROM {table} {alias} WHERE {condition} OFFSET 0) {alias}"


def _make_partitioned(connection: sa.Connection, table: str, key: str, first: str) -> None:
    """Leaves its rows in `first`. Grants and views would follow them there, so both are made again."""
    grants = _run(connection, _GRANTS.format(table)).all()
    readers = _run(connection, _VIEWS_OF.format(table)).all()
    _run(connection, f"ALTER TABLE {table} RENAME TO {first}")
    _run(connection, f"CREATE TABLE {table} (LIKE {first} INCLUDING ALL) PARTITION BY RANGE ({key})")
    for privilege, role in grants:
        _run(connection, f"GRANT {privilege} ON {table} TO {role}")
    for view, options, query in readers:
        _run(connection, f"CREATE OR REPLACE VIEW {view} {options} AS {query}")


def _reworded(connection: sa.Connection, query: str) -> str:
    with connection.begin_nested() as trial:
        _run(connection, f"CREATE TEMPORARY VIEW reliax_trial AS {query}")
        wording = _run(connection, "SELECT pg_get_viewdef('reliax_trial')").scalar_one()
        trial.rollback()
    return wording


def _run(connection: sa.Connection, statement: str) -> Any:
    return connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def _set_locally(connection: sa.Connection, settings: Mapping[str, object]) -> None:
    _run(connection, "; ".join(f"SET LOCAL {name} = {value}" for name, value in settings.items()))
