"""Runs the lender's Great Expectations suite on a batch. Without a suite, that library is never imported."""

import json
import logging
import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from reliax.config import Monitor
from reliax.errors import ConfigError, writing_to
from reliax.feeds import suite_results
from reliax.feeds.decisions import feed_columns
from reliax.feeds.suite_results import ExpectationResult
from reliax.formatting import named

_ACTIONS = ("warn", "quarantine", "refuse")
# A least, greatest or commonest value is some applicant's own, and so is the mean of a few rows.
_AGGREGATES, _ENOUGH_ROWS = ("_count_", "_proportion_", "_mean_", "_stdev_", "_sum_to_be_"), 20
_EVERY_ROW = {
    "result_format": "COMPLETE",
    "return_unexpected_index_query": False,
    "partial_unexpected_count": 0,
}
# A context holds one batch at a time.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class _Expectation:
    configuration: Any
    on_failure: str
    by_row: bool
    columns: tuple[str, ...]

    @property
    def description(self) -> str:
        words = self.configuration.type.removeprefix("expect_").removeprefix("column_").replace("_", " ")
        bounds = {
            phrase: f"{limit:,.15g}" if isinstance(limit, int | float) else limit
            for phrase, name in (("at least", "min_value"), ("at most", "max_value"))
            if (limit := self.configuration.kwargs.get(name)) is not None
        }
        if words.endswith("between") and len(bounds) == 2:
            words += " {} and {}".format(*bounds.values())
        elif words.endswith("between") and bounds:
            words = words.removesuffix("between") + "{} {}".format(*bounds.popitem())
        return self.configuration.description or f"{', '.join(self.columns)}: expected {words}".lstrip(": ")


@dataclass(frozen=True)
class SuiteRun:
    results: tuple[ExpectationResult, ...]
    refusal: str | None
    notices: tuple[str, ...]
    quarantined: tuple[tuple[str, pa.Array], ...]
    """Each problem, and the places of the rows that have it."""

    def mark(self, rows: pa.Table) -> pa.Table:
        """A chunk of the same batch, with `problem` set on the rows to quarantine."""
        problems, places = rows["problem"], _places(rows) if self.quarantined else None
        for problem, theirs in self.quarantined:
            problems = pc.coalesce(problems, pc.if_else(pc.is_in(places, theirs), problem, None))
        return rows.set_column(rows.schema.get_field_index("problem"), "problem", problems)


def run_suite(monitor: Monitor, chunks: Iterable[pa.Table], late: bool = False) -> SuiteRun:
    """On the rows that parsed. A few `late` rows are no day's worth, so only the row by row checks run."""
    suite = {at: each for at, each in enumerate(load_suite(monitor)) if each.by_row or not late}
    columns = {column.title: column.name for column in feed_columns(monitor)}
    if all(each.columns and not each.configuration.kwargs.get("row_condition") for each in suite.values()):
        columns = {title: columns[title] for each in suite.values() for title in each.columns}
    needed = list({*columns.values(), "source_file", "source_row"})
    parts = [rows.select(needed).filter(rows["problem"].is_null()) for rows in chunks]
    if not suite or not sum(map(len, parts)):
        return SuiteRun((), None, (), ())
    rows = pa.concat_tables(parts)
    found = _validate(suite, pa.table({title: rows[name] for title, name in columns.items()}))
    results, quarantined = [], []
    refusals: list[str] = []
    warnings: list[str] = []
    for position, expectation in suite.items():
        success, details = found[position]
        results.append(result := _result(position, expectation, success, details, len(rows)))
        if success:
            continue
        if expectation.on_failure == "quarantine" and "unexpected_index_list" in details:
            places = _places(rows.take(details["unexpected_index_list"])).combine_chunks()
            quarantined.append((f"the suite's check failed: {result.description}", places))
        else:
            failures = warnings if expectation.on_failure == "warn" else refusals
            failures.append(f"{result.description} ({_what_happened(result, ran=bool(details))})")
    name = monitor.decisions.expectations
    refusal = f"{name} refuses these rows: {named(refusals, 3)}" if refusals else None
    notices = (f"{name} warns: {named(warnings, 3)}",) if warnings else ()
    return SuiteRun(tuple(results), refusal, notices, tuple(quarantined))


def store(connection: sa.Connection, monitor: str, day: date, batch: int | None, run: SuiteRun) -> None:
    suite_results.insert(connection, monitor, day, batch, run.results)


def load_suite(monitor: Monitor) -> list[_Expectation]:
    path = monitor.file.parent / Path(str(monitor.decisions.expectations)).expanduser()
    try:
        written = list(json.loads(path.read_bytes())["expectations"])
    except OSError as error:
        raise ConfigError(f"{path}, which `decisions.expectations` names: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    except (KeyError, TypeError):
        raise ConfigError(f"{path} is not a Great Expectations suite: it lists no `expectations`") from None
    titles = {column.title for column in feed_columns(monitor)}
    return [_expectation(f"{path}, expectation {at}", each, titles) for at, each in enumerate(written, 1)]


def write_data_docs(monitor: str, stored: Sequence[sa.Row[Any]], folder: Path) -> Path:
    """Great Expectations' own pages, from stored rows. Returns the first page."""
    # The library deletes pages there that it does not know, so the folder must be this monitor's own.
    if ":/" in str(folder):
        raise ConfigError("Data Docs are written to a local folder; copy it to the store afterwards")
    if any(folder.glob("*")) and not (folder / "validations" / monitor).is_dir():
        raise ConfigError(f"{folder} holds other files; choose a new folder")
    context = _context(folder.absolute())
    from great_expectations import core
    from great_expectations.data_context.types import resource_identifiers as names
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    for _, of_run in groupby(stored, lambda row: (row.run_date, row.check_id)):
        rows = list(of_run)
        results = []
        for row in rows:
            details = {} if row.observed is None else {"observed_value": row.observed}
            if (count := row.unexpected_count) is not None:
                share = 100 * count / row.row_count
                details = {
                    "element_count": row.row_count,
                    "unexpected_count": count,
                    "unexpected_percent": share,
                }
            configuration = ExpectationConfiguration(type=row.expectation, kwargs=row.settings)
            results.append(core.ExpectationValidationResult(row.success, configuration, details))
        first, met = rows[0], sum(row.success for row in rows)
        batch = "refused" if first.batch is None else f"batch-{first.batch}"
        run_id = core.RunIdentifier(f"{first.run_date}-{batch}", first.checked_at)
        counts = {
            "evaluated_expectations": len(rows),
            "successful_expectations": met,
            "unsuccessful_expectations": len(rows) - met,
            "success_percent": 100 * met / len(rows),
        }
        meta = {
            "expectation_suite_name": monitor,
            "run_id": run_id,
            "batch_kwargs": {"data_asset_name": "decisions"},
        }
        context.validation_results_store.set(
            names.ValidationResultIdentifier(
                names.ExpectationSuiteIdentifier(monitor), run_id, first.check_id
            ),
            core.ExpectationSuiteValidationResult(
                met == len(rows), results, monitor, statistics=counts, meta=meta
            ),
        )
    with writing_to(index := folder / "index.html"):
        context.build_data_docs()
    return index


def _expectation(origin: str, written: Any, titles: set[str]) -> _Expectation:
    _batch_definition()
    from great_expectations.expectations import expectation as kinds
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    try:
        given = {name: written[name] for name in ("type", "kwargs", "description") if name in written}
        configuration = ExpectationConfiguration(**given)
        built, action = configuration.to_domain_obj(), (written.get("meta") or {}).get("on_failure", "warn")
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise ConfigError(f"{origin} is not one that Great Expectations can use: {cause}") from None
    by_row = kinds.ColumnMapExpectation | kinds.ColumnPairMapExpectation | kinds.MulticolumnMapExpectation
    columns = [getattr(built, name) for name in ("column", "column_A", "column_B") if hasattr(built, name)]
    columns += built.column_list if isinstance(built, kinds.MulticolumnMapExpectation) else []
    if unread := [column for column in columns if column not in titles]:
        raise ConfigError(f"{origin} is about {unread[0]!r}, a column that the monitor file does not name")
    if action not in _ACTIONS:
        raise ConfigError(f"{origin}: `on_failure` is {action!r}, and should be warn, quarantine or refuse")
    if action == "quarantine" and not isinstance(built, by_row):
        raise ConfigError(f"{origin} is about the whole batch, so it can warn or refuse but not quarantine")
    return _Expectation(configuration, action, isinstance(built, by_row), tuple(columns))


def _validate(suite: dict[int, _Expectation], rows: pa.Table) -> dict[int, tuple[bool, dict[str, Any]]]:
    """Whether each was met, and its details. One that could not be run has none."""
    from unittest.mock import patch

    import great_expectations as gx
    from great_expectations.execution_engine import pandas_execution_engine

    whole = gx.ExpectationSuite("decisions")
    for position, expectation in suite.items():
        built = expectation.configuration.to_domain_obj()
        built.meta = {"position": position}
        whole.expectations.append(built)
    # Or it fingerprints the batch twice, which takes longer than the checks, and nothing reads the result.
    with _one_at_a_time, patch.object(pandas_execution_engine, "HASH_THRESHOLD", 0, create=True):
        outcome = (
            _batch_definition()
            .get_batch({"dataframe": rows.to_pandas(split_blocks=True)})
            .validate(whole, result_format=_EVERY_ROW)
        )
    return {
        each.expectation_config.meta["position"]: (bool(each.success), each.result)
        for each in outcome.results
    }


def _result(
    position: int, expectation: _Expectation, success: bool, details: dict[str, Any], rows: int
) -> ExpectationResult:
    kind, observed = expectation.configuration.type, details.get("observed_value")
    private = not any(word in kind for word in _AGGREGATES) or (rows < _ENOUGH_ROWS and "_count_" not in kind)
    return ExpectationResult(
        position,
        kind,
        expectation.columns[0] if len(expectation.columns) == 1 else None,
        expectation.configuration.kwargs,
        expectation.description,
        expectation.on_failure,
        success,
        rows,
        details.get("unexpected_count"),
        float(observed)
        if not private and isinstance(observed, int | float) and math.isfinite(observed)
        else None,
    )


def _what_happened(result: ExpectationResult, ran: bool) -> str:
    if result.unexpected_count is not None:
        return f"{result.unexpected_count:,} of {result.row_count:,} rows fail"
    if result.observed is not None:
        return f"it is {result.observed:,.6g}"
    return "it is not so" if ran else "it could not be run on these values"


def _places(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["source_file"], rows["source_row"].cast(pa.string()), "\0")


@cache
def _batch_definition() -> Any:
    asset = _context().data_sources.add_pandas("feed").add_dataframe_asset("decisions")
    return asset.add_batch_definition_whole_dataframe("batch")


def _context(data_docs: Path | None = None) -> Any:
    """In memory, and with no analytics. Its log is off, since an error there may quote a cell."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    import great_expectations as gx
    from great_expectations.data_context.types import base

    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(data_docs)},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    settings = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"reliax": site} if data_docs else {},
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    return gx.get_context(project_config=settings, mode="ephemeral")
