"""The daily job as an expert would write it for speed. It stores what `peer_pipeline.py` stores.

python expert_pipeline.py FITTED.npz DECISIONS.parquet DATABASE

A second thread writes each piece while the next is scored. It has no drift test, no check against
earlier days and no index. Arrow's SQLite driver must not share a process with `sqlite3`.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import adbc_driver_sqlite.dbapi
import faiss
import numpy as np
import polars as pl

NEIGHBOURS, PIECE = 10, 100_000
FIELDS = pl.col("^x.*$")


def score(fitted: str, data: str, database: str) -> None:
    fit, rows = dict(np.load(fitted)), pl.read_parquet(data).drop("bad")
    assert not any(rows.select("id", "at", "pd").null_count().row(0))
    assert rows["pd"].is_between(0, 1).all() and rows["id"].n_unique() == len(rows)
    assert all(rows.select(FIELDS.is_finite().all()).row(0))
    index = faiss.IndexFlatL2(fit["reference"].shape[1])
    index.add(fit["reference"])

    with adbc_driver_sqlite.dbapi.connect(database) as connection, connection.cursor() as cursor:
        with ThreadPoolExecutor(1) as writer:
            head, written = "", []
            for piece in rows.iter_slices(PIECE):
                records = assess(fit, index, piece)
                hashes = chain(head, records)
                head, records = hashes[-1], records.with_columns(hash=pl.Series(hashes))
                written.append(
                    writer.submit(cursor.adbc_ingest, "evidence", records.to_arrow(), "create_append")
                )
        assert sum(piece.result() for piece in written) == len(rows)
        connection.commit()


def assess(fit: dict[str, np.ndarray], index: faiss.Index, rows: pl.DataFrame) -> pl.DataFrame:
    scores, usual = rows["pd"].to_numpy(), fit["usual"]
    scaled = ((rows.select(FIELDS).to_numpy(order="c") - fit["centre"]) / fit["scale"]).astype(np.float32)
    distance = np.sqrt(np.maximum(index.search(scaled, NEIGHBOURS)[0], 0)).mean(1)
    p_value = (len(usual) - np.searchsorted(usual, distance) + 1) / (len(usual) + 1)
    kept = (scores <= fit["threshold"]) + 2 * (1 - scores <= fit["threshold"])
    route = np.where(p_value < 0.001, 2, (p_value < 0.01) | (kept % 3 == 0))
    return rows.with_columns(
        at=pl.col("at").cast(pl.String),
        distance=distance,
        input_p_value=p_value,
        # The tables that venn-abers fitted are looked up here, since importing it costs a second.
        bracket_low=fit["p0"][np.searchsorted(fit["cuts"], scores, "right"), 1],
        bracket_high=fit["p1"][np.searchsorted(fit["cuts"], scores, "left"), 1],
        prediction_set=pl.Series(["neither", "repay", "default", "both"]).gather(kept),
        route=pl.Series(["ALLOW", "REVIEW", "BLOCK"]).gather(route),
    )


def chain(head: str, records: pl.DataFrame) -> list[str]:
    lines = records.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series()
    return [head := sha256(head.encode() + line).hexdigest() for line in lines.to_list()]


if __name__ == "__main__":
    score(*sys.argv[1:])
