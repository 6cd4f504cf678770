"""A Delta table's current files, from its log. Its folder also holds rows that were deleted."""

import os
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from reliax.errors import FeedError, FeedUnavailable
from reliax.feeds.sources import Source

# Those that are handled here, or that change nothing for a reader of the Parquet files.
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_KNOWN_FEATURES |= {"typeWidening", "variantType"}


def current_files(folder: Source) -> Iterator[Source]:
    """Each is a source of its own, so that a run reads only the files that are new."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError, DeltaProtocolError

    endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
    try:
        options = {"allow_http": "true"} if folder.store and endpoint.startswith("http://") else None
        table = DeltaTable(folder.store or str(folder.path), storage_options=options)
        features = set(table.protocol().reader_features or ())
        if features - _KNOWN_FEATURES:
            raise DeltaProtocolError
        files = pa.table(table.get_add_actions(flatten=False))
        vectors = pa.table(table.deletion_vectors()).to_pylist() if "deletionVectors" in features else []
    except DeltaProtocolError:
        raise FeedError(f"{folder.name} uses a feature of Delta that Reliax cannot read") from None
    except (DeltaError, OSError) as error:
        raise FeedUnavailable(f"the log of {folder.name} cannot be read ({type(error).__name__})") from None
    columns = table.schema().fields
    renamed = {col.metadata.get("delta.columnMapping.physicalName", col.name): col.name for col in columns}
    kept = {unquote(row["filepath"]).rpartition("/")[2]: row["selection_vector"] for row in vectors}
    for file in files.select({"path", "partition"}.intersection(files.column_names)).to_pylist():
        path = unquote(file["path"])
        if ":/" in path:
            raise FeedError(f"{folder.name} is a shallow clone; name the table that holds its files")
        # A column that was added after a file was written is blank in it.
        constants = dict.fromkeys(renamed.values()) | {
            name: None if value is None else str(value) for name, value in file.get("partition", {}).items()
        }
        deleted = 1 + np.flatnonzero(np.logical_not(kept.get(path.rpartition("/")[2], [])))
        yield replace(
            folder,
            name=f"{folder.name.rstrip('/')}/{path}",
            path=f"{folder.path}/{path}",
            constants=constants,
            renamed=renamed,
            deleted_rows=tuple(deleted.tolist()),
        )
