"""The two public files, from the UCI Machine Learning Repository (CC BY 4.0)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from reliax.config import Features
from reliax.errors import FeedError
from reliax.feeds.named_columns import column_names, read_table

MONEY = ("LIMIT_BAL", *(f"{kind}_AMT{month}" for kind in ("BILL", "PAY") for month in range(1, 7)))
_TAIWAN_FIELDS = ("EDUCATION", "PAY_0", *(f"PAY_{month}" for month in range(2, 7)), *MONEY)
_GERMAN_AMOUNTS = (2, 5, 8, 11, 16, 18)


@dataclass(frozen=True)
class Dataset:
    name: str
    features: Features
    rows: pd.DataFrame  # the features, then `sex`, `age_band` and `bad`


def taiwan(folder: Path) -> Dataset:
    """Default of Credit Card Clients (Yeh and Lien 2009)."""
    path = folder / "taiwan.csv"
    titles = column_names(path, _TAIWAN_FIELDS)
    label = next((title for title in titles if title.startswith("default")), "default.payment.next.month")
    table = read_table(path, [*_TAIWAN_FIELDS, "SEX", "AGE", label]).to_pandas()
    rows = _with_groups(table[list(_TAIWAN_FIELDS)], table["SEX"] == 2, table["AGE"], table[label] == 1)
    return Dataset("Taiwan", Features(numeric=_TAIWAN_FIELDS), _as_published(path, rows, 30_000, 6_636))


def german(folder: Path) -> Dataset:
    """Statlog German Credit Data (Hofmann 1994). Attribute 9 is sex and marriage, and 13 is age."""
    path = folder / "german.data"
    numeric = tuple(f"a{number}" for number in _GERMAN_AMOUNTS)
    categorical = tuple(f"a{number}" for number in range(1, 21) if number not in (9, 13, *_GERMAN_AMOUNTS))
    header = [f"a{number}" for number in range(1, 22)]
    table = read_table(path, [*numeric, "a13", "a21"], [*categorical, "a9"], header=header).to_pandas()
    women = table["a9"].isin(["A92", "A95"])
    rows = _with_groups(table[[*numeric, *categorical]], women, table["a13"], table["a21"] == 2)
    features = Features(numeric=numeric, categorical=categorical)
    return Dataset("German", features, _as_published(path, rows, 1_000, 300))


def _with_groups(fields: pd.DataFrame, women: pd.Series, age: pd.Series, bad: pd.Series) -> pd.DataFrame:
    return fields.assign(
        sex=np.where(women, "women", "men"),
        age_band=np.where(age >= 46, "46+", "under 46"),
        bad=bad.astype(np.int8),
    )


def _as_published(path: Path, rows: pd.DataFrame, count: int, defaults: int) -> pd.DataFrame:
    if (len(rows), rows["bad"].sum()) != (count, defaults):
        raise FeedError(
            f"{path} has {len(rows):,} rows and {rows['bad'].sum():,} defaults; "
            f"the published file has {count:,} and {defaults:,}"
        )
    return rows
