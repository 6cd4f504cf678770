"""docs/hash-chain.md, section by section, with none of Reliax's code. PyArrow only opens the Parquet."""

import json
import struct
from collections import Counter
from datetime import UTC, datetime
from hashlib import sha256

import pyarrow as pa
import pyarrow.parquet as pq

BOOLEANS = {"booked", "retrospective", "counted", "cell_pooled", "waived"}


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)


def hex_of(content):
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def instant(value):
    time = datetime.fromisoformat(value) if isinstance(value, str) else value.astimezone(UTC)
    return f"{time:%Y-%m-%dT%H:%M:%S.%f}Z"


def number(value, code):
    return b"\xff" * 8 if value is None else struct.pack(code, value + 0)


def text(value):
    return b"\xfe" + (b"\xff" if value is None else value.encode())


def entry_hash(previous, entry):
    fields = [entry["monitor"], entry["sequence"], instant(entry["recorded_at"])]
    fields += [entry[name] for name in ("actor", "action", "subject", "reason", "details")]
    return hex_of(canonical([previous, *fields]))


def verdict_digest(verdict):
    shared = {
        name: bool(value) if name in BOOLEANS else value + 0 if isinstance(value, float) else value
        for name, value in verdict.items()
        if value is not None and name not in ("batch_id", "verdict", "decisions")
    }
    return sha256(canonical(shared).encode()).digest()


def commitment(salt, numbers, texts):
    return sha256(
        salt + b"".join([number(value, ">d") for value in numbers] + list(map(text, texts)))
    ).digest()


def record_hash(verdict, committed, record):
    message = verdict + committed + number(record["revision"], ">q") + number(record["decided_us"], ">q")
    message += b"".join(
        number(record[name], ">d") for name in ("score", "distance", "input_p_value", "priority")
    )
    message += text(record["decision_id"]) + text(record["reason_codes"])
    for name in ("exposure", "points", "grade"):
        if (value := record.get(name)) is not None:
            message += text(name[0]) + (value.encode() if name == "grade" else number(value, ">d"))
    return sha256(message).digest()


class Recheck:
    """`connection` is the database driver's own."""

    def __init__(self, connection, monitor):
        self.connection, self.ours, self.checked = connection, f"monitor = '{monitor}'", Counter()
        self.entries = self.rows("audit_log", self.ours, "sequence")

    def rows(self, table, where, order="1"):
        cursor = self.connection.execute(f"SELECT * FROM {table} WHERE {where} ORDER BY {order}")
        return [dict(zip([c[0] for c in cursor.description], row, strict=True)) for row in cursor]

    def head(self):
        previous = "0" * 64
        for sequence, entry in enumerate(self.entries, start=1):
            previous = entry_hash(previous, entry)
            assert (entry["sequence"], entry["hash"]) == (sequence, previous)
            if check := getattr(self, f"check_{entry['action']}", None):
                check(entry, json.loads(entry["details"]))
                self.checked[entry["action"]] += 1
        return f"{sequence}:{previous}"

    def check_policy(self, entry, details):
        [policy] = self.rows("policies", f"{self.ours} AND policy_id = '{entry['subject']}'")
        assert hex_of(policy["settings"]) == details["sha256"]
        assert details["sha256"][:16] == entry["subject"]

    def check_fit(self, entry, details):
        [bundle] = self.rows("bundles", f"{self.ours} AND bundle_id = '{entry['subject']}'")
        assert hex_of(bundle["content"]) == details["sha256"]
        assert details["sha256"][:16] == entry["subject"]
        assert instant(bundle["period_end"]) == details["period_end"]

    def check_claim(self, entry, details):
        key = f"bundle_id = '{entry['subject']}' AND policy_id = '{details['policy_id']}'"
        [claims] = self.rows("claims", f"{self.ours} AND {key}")
        assert hex_of(claims["content"]) == details["sha256"]

    def check_review(self, entry, details):
        reviews = self.rows("reviews", f"{self.ours} AND sequence = {entry['sequence']}", "position")
        for review in reviews:
            del review["monitor"], review["sequence"]
        assert hex_of(canonical(reviews)) == details["sha256"]

    def check_score(self, entry, details):
        [batch] = self.rows("batches", f"{self.ours} AND batch = {entry['subject']}")
        assert (batch["policy_id"], batch["mode"]) == (details["policy_id"], details["mode"])
        of_batch = f"batch_id = {batch['batch_id']}"
        verdicts = {verdict["verdict"]: verdict for verdict in self.rows("verdicts", of_batch)}
        seals = self.rows("seals", of_batch, "first_position")
        commitments = b"".join(seal["commitments"] for seal in seals)
        inputs = [
            row
            for run in self.rows("inputs", of_batch, "first_position")
            for row in self.committed(run, details)
        ]
        records, hashes = self.rows("records", of_batch, "position"), b""
        for position, (record, recomputed) in enumerate(zip(records, inputs, strict=True)):
            verdict, committed = verdicts[record["verdict"]], commitments[32 * position :][:32]
            assert record["position"] == position
            gone = self.removed(entry, "records", position, str(verdict["decision_date"]))
            assert recomputed == (None if gone else committed)
            hashes += record_hash(verdict_digest(verdict), committed, record)
        assert hashes == b"".join(seal["record_hashes"] for seal in seals)
        assert hex_of(hashes) == details["records_hash"]
        assert (
            Counter(str(verdicts[r["verdict"]]["decision_date"]) for r in records)
            == details["decision_dates"]
        )
        self.checked["records"] += len(records)
        self.quarantine(entry, details)

    def committed(self, run, details):
        table = pq.read_table(pa.BufferReader(run["content"]))
        names = sorted(name for name in details["column_names"] if name.startswith(("field:", "audit:")))
        assert table.column_names == ["salt", *names]
        numeric = [name for name in names if table[name].type == pa.float64()]
        for row in table.to_pylist():
            numbers, texts = [row[n] for n in numeric], [row[n] for n in names if n not in numeric]
            yield None if set(row.values()) == {None} else commitment(row["salt"], numbers, texts)

    def quarantine(self, entry, details):
        lines = ""
        for row in self.rows("quarantine", f"{self.ours} AND batch = {entry['subject']}", "position"):
            names = ("decision_id", "decision_date", "reason", "source_file", "source_row", "commitment")
            lines += canonical([row[name] for name in names]) + "\n"
            day = min(str(row["decision_date"] or details["run_date"]), details["run_date"])
            if self.removed(entry, "quarantined", row["position"], day):
                assert row["salt"] is row["raw_values"] is None
            else:
                assert hex_of(row["salt"] + row["raw_values"]) == row["commitment"]
            self.checked["quarantined"] += 1
        assert hex_of(lines) == details["quarantine_hash"]

    def removed(self, score, kind, position, day):
        later = [
            (e["action"], json.loads(e["details"]))
            for e in self.entries[score["sequence"] :]
            if e["action"] in ("erase", "retention")
        ]
        return any(
            [int(score["subject"]), position] in details[kind]
            if action == "erase"
            else day <= details["through"]
            for action, details in later
        )
