"""A file of accounts as the ranker needs it: to train on, or to queue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.config.names import words
from reliax.config.ranker import Protected, RankerConfig
from reliax.errors import FeedError
from reliax.feeds.answers import WENT_BAD, count_words, parse_answers, settle
from reliax.feeds.named_columns import column_names, read_table
from reliax.feeds.values import canonical
from reliax.ranker.features import numbers

MAX_GROUPS = 50
_WENT_BAD = replace(WENT_BAD, settings=("bad_value", "good_value"))


@dataclass(frozen=True)
class Groups:
    """The groups of a protected attribute, and each row's place among them."""

    names: tuple[str, ...]
    places: np.ndarray


@dataclass(frozen=True)
class TrainingData:
    """Rows with known outcomes. `accounts` holds the inputs alone, so no model can read the rest."""

    accounts: pa.Table
    ids: pa.ChunkedArray
    labels: np.ndarray
    times: np.ndarray | None
    protected: dict[str, Groups]
    unlabelled_rows: int

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's account, numbered from 0 in order of id."""
        return pc.rank(self.ids, tiebreaker="dense").to_numpy().astype(int) - 1


def recipe_for_file(recipe: RankerConfig, path: Path) -> RankerConfig:
    """Takes the file's punctuation of the label, and does without an id or attribute that it lacks."""
    titles = {words(title): title for title in column_names(path, landmarks=recipe.inputs)}
    present = [name for name, column in recipe.protected_columns.items() if words(column) in titles]
    return recipe.model_copy(
        update={
            "label": titles.get(words(recipe.label), recipe.label),
            "id": recipe.id if recipe.id and words(recipe.id) in titles else None,
            "protected": {name: recipe.protected[name] for name in present},
        }
    )


def read_book(config: RankerConfig, path: Path) -> tuple[pa.Table, pa.ChunkedArray]:
    """Accounts to queue, one row each, and their ids."""
    table = _read(config, path)
    ids = _ids(config, table, path)
    if repeats := len(ids) - pc.count_distinct(ids).as_py():
        raise FeedError(f"{path}: {repeats:,} rows repeat an id in {config.id!r}; a queue needs one row each")
    return table.select(config.inputs), ids


def read_history(config: RankerConfig, path: Path) -> TrainingData:
    columns = config.protected_columns
    banded = [columns[name] for name, attribute in config.protected.items() if attribute.bands]
    coded = [column for column in columns.values() if column not in banded]
    table = _read(config, path, banded, [config.label, *coded], [config.time] if config.time else [])
    ids, labels = _ids(config, table, path), _labels(config, table, path)

    # In the order of their ids and times, so that the file's own order cannot change the model.
    keys = pa.table({"id": ids} | ({"time": table[config.time]} if config.time else {}))
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    rows = order.filter(labels.take(order).is_valid())
    if not len(rows):
        raise FeedError(f"{path}: no row has an outcome in {config.label!r}")
    labelled = table.take(rows)
    return TrainingData(
        accounts=labelled.select(config.inputs),
        ids=ids.take(rows),
        labels=labels.take(rows).cast(pa.int8()).to_numpy(),
        times=labelled[config.time].to_numpy() if config.time else None,
        protected={name: _groups(each, labelled, columns[name]) for name, each in config.protected.items()},
        unlabelled_rows=len(table) - len(rows),
    )


def _read(
    config: RankerConfig,
    path: Path,
    numeric: Sequence[str] = (),
    text: Sequence[str] = (),
    times: Sequence[str] = (),
) -> pa.Table:
    table = read_table(
        path,
        numeric=[*config.numeric_inputs, *numeric],
        text=[*config.categorical_inputs, *text],
        ids=[config.id] if config.id else [],
        times=times,
        **config.spelling,
    )
    if not len(table):
        raise FeedError(f"{path} has no accounts")
    return table


def _ids(config: RankerConfig, table: pa.Table, path: Path) -> pa.ChunkedArray:
    if config.id is None:
        return pa.chunked_array([np.arange(1, len(table) + 1)])
    if blank := table[config.id].null_count:
        raise FeedError(f"{path}: the id {config.id!r} is blank in {blank:,} rows")
    return table[config.id]


def _labels(config: RankerConfig, table: pa.Table, path: Path) -> pa.Array:
    cells, origin = table[config.label].combine_chunks(), f"{path}: {config.label!r}"
    meanings = settle(_WENT_BAD, count_words(cells), origin, config.bad_value, config.good_value)
    parsed = parse_answers(cells, _WENT_BAD, meanings)
    if parsed.unreadable is not None:
        raise FeedError(f"{origin}, in {parsed.unreadable.sum():,} rows, {parsed.why}")
    return parsed.values


def _groups(attribute: Protected, table: pa.Table, column: str) -> Groups:
    if attribute.bands:
        starts = [f"{start:g}" for start in attribute.bands]
        inner = [f"{start} to under {end}" for start, end in pairwise(starts)]
        names = [f"under {starts[0]}", *inner, f"{starts[-1]} and over"]
        places = np.searchsorted(attribute.bands, numbers(table, column), side="right")
    else:
        codes = {canonical(code): name for code, name in attribute.codes.items()}
        codes = codes or {code: code for code in sorted(table[column].drop_null().unique().to_pylist())}
        if len(set(codes.values())) > MAX_GROUPS:
            raise FeedError(f"{column!r} has over {MAX_GROUPS} groups; pool them with `codes` or `bands`")
        names = list(dict.fromkeys([*codes.values(), "other"]))
        code = pc.index_in(table[column], pa.array(list(codes), pa.string())).fill_null(len(codes))
        places = np.array([names.index(name) for name in (*codes.values(), "other")])[code.to_numpy()]
    names = list(dict.fromkeys([*names, "not given"]))
    return Groups(
        tuple(names), np.where(table[column].is_null().to_numpy(), names.index("not given"), places)
    )
