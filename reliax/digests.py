"""The digests that name policies and bundles, and that link the audit log."""

import json
from datetime import UTC, date, datetime
from hashlib import sha256

GENESIS = "0" * 64


def canonical(value: object) -> str:
    """JSON with sorted keys, no spaces and ASCII only."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False, default=_iso)


def digest(content: str | bytes) -> str:
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def content_id(content: str | bytes) -> str:
    """Short enough to type. The audit log holds the whole digest."""
    return digest(content)[:16]


def _iso(value: date) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return value.isoformat()
