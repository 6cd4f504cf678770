"""All that can be said of decisions before the drift test has seen their batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.claims import Claims
from reliax.bundle.content import Bundle, Labelled
from reliax.bundle.fields import places_in
from reliax.config import Policy
from reliax.evidence.rules import ANSWERS, settle
from reliax.methods.conformal import SET_NAMES
from reliax.methods.input_check import Inputs

# What a record has to itself.
MEASURES = pa.schema(
    [("distance", pa.float64()), ("input_p_value", pa.float64()), ("priority", pa.float64())]
)
# What many records share, and all that routing looks at.
FINDINGS = pa.schema(
    [
        ("decision_date", pa.date32()),
        ("bundle_id", pa.string()),
        ("model_version", pa.string()),
        ("segment", pa.string()),
        ("lender_decision", pa.string()),
        ("booked", pa.bool_()),
        ("retrospective", pa.bool_()),
        ("prediction_set", pa.string()),
        ("calibration_rows", pa.int64()),
        ("bracket_low", pa.float64()),
        ("bracket_high", pa.float64()),
        ("cell_rows", pa.int64()),
        ("cell_error", pa.float64()),
        ("cell_pooled", pa.bool_()),
        ("input_check", pa.string()),
        ("unguaranteed", pa.string()),  # why no guarantee reaches it
        ("settled", pa.string()),  # the rule's answer
    ]
)
_ASSESSMENT = pa.unify_schemas([MEASURES, FINDINGS])
_FROM_THE_FEED = {
    "day": "decision_date",
    "model_version": "model_version",
    "segment": "segment",
    "decision": "lender_decision",
    "booked": "booked",
}


@dataclass(frozen=True)
class Assessor:
    """A bundle under a policy."""

    bundle: Bundle
    policy: Policy
    claims: Claims | None

    def assess(self, rows: pa.Table, inputs: Inputs) -> pa.Table:
        """The `MEASURES` and `FINDINGS` of each row; `inputs` is the rows as the bundle encodes them."""
        bundle, policy = self.bundle, self.policy
        measured = bundle.inputs.measure(inputs)
        p_values = bundle.inputs.p_values(measured.distance)
        # A small reference has no p-value under the floor, so distance alone must be able to block.
        far = (p_values < policy.block_below) | (measured.far & (policy.block_below > 0))
        check = np.select([far, measured.unseen, p_values < policy.review_below], [1, 2, 3])
        found = {
            "bundle_id": pa.repeat(bundle.id, len(rows)),
            "retrospective": pc.less_equal(rows["decided_at"], bundle.period_end),
            "distance": measured.distance,
            "input_p_value": p_values,
            "input_check": _named(("usual", "far", "unseen", "unusual"), check),
        }
        if bundle.labelled is None or self.claims is None:
            return _assessment(rows, found | {"unguaranteed": pa.repeat("no_labelled_set", len(rows))})
        return _assessment(rows, found | self._from_labels(bundle.labelled, self.claims, rows))

    def _from_labels(self, labelled: Labelled, claims: Claims, rows: pa.Table) -> dict[str, object]:
        scores = rows["score"].to_numpy()
        sets = claims.sets(rows, scores)
        low, high = labelled.brackets.at(scores)
        cell = places_in(labelled.segments, rows, "segment"), labelled.cells.band(scores)
        unreached = (scores < labelled.reach[0]) | (scores > labelled.reach[1])
        return {
            "prediction_set": _named(SET_NAMES, sets.codes),
            "calibration_rows": sets.rows,
            "bracket_low": low,
            "bracket_high": high,
            "cell_rows": labelled.cells.rows[cell],
            "cell_error": labelled.cells.error[cell],
            "cell_pooled": labelled.cells.pooled[cell],
            "unguaranteed": _named(
                (None, "thin_group", "score_unreached"), np.select([sets.thin, unreached], [1, 2])
            ),
            "settled": _named(ANSWERS, settle(self.policy, claims.zones, scores, sets.codes, low, high)),
        }


def unassessed(rows: pa.Table) -> pa.Table:
    """The assessment of rows whose model version has no bundle."""
    return _assessment(rows, {"retrospective": pa.repeat(False, len(rows))})


def distinct_findings(assessment: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The distinct findings, in order of first use, and each row's index into them."""
    keys, size = np.zeros(len(assessment), np.int64), 1
    for name in FINDINGS.names:
        if assessment[name].null_count == len(assessment):
            continue
        codes, distinct = _encode(assessment[name].combine_chunks())
        if size * distinct >= 2**63:
            keys, size = _encode(pa.array(keys))
        keys, size = keys * distinct + codes, size * distinct
    places, size = _encode(pa.array(keys))
    examples = np.empty(size, np.intp)
    examples[places] = np.arange(len(places))
    return assessment.select(FINDINGS.names).take(examples), places


def _encode(values: pa.Array) -> tuple[np.ndarray, int]:
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _named(names: Sequence[str | None], codes: np.ndarray) -> pa.Array:
    return pa.array(names, pa.string()).take(codes)


def _assessment(rows: pa.Table, found: dict[str, object]) -> pa.Table:
    found = found | {
        name: rows[column] for column, name in _FROM_THE_FEED.items() if column in rows.column_names
    }
    blank = {field.name: pa.nulls(len(rows), field.type) for field in _ASSESSMENT if field.name not in found}
    return pa.table(found | blank, schema=_ASSESSMENT)
