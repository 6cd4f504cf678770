"""All that can be said of decisions before the drift test has seen their batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.bundle.claims import Claims
from reliax.bundle.content import Bundle
from reliax.bundle.fields import places_in
from reliax.config import Policy
from reliax.evidence.routing import Assessment
from reliax.evidence.rules import ANSWERS, UNGUARANTEED, UNSETTLED, Ruling, apply_rule
from reliax.methods import advisory
from reliax.methods.conformal import SET_NAMES, errors
from reliax.methods.input_check import Inputs

# What a record has to itself.
MEASURES = pa.schema(
    [("distance", pa.float64()), ("input_p_value", pa.float64()), ("priority", pa.float64())]
)
# What many records share: an `Assessment` in each row.
FINDINGS = pa.schema(
    [
        ("decision_date", pa.date32()),
        ("bundle_id", pa.string()),
        ("model_version", pa.string()),
        ("segment", pa.string()),
        ("lender_decision", pa.string()),
        ("booked", pa.bool_()),
        ("retrospective", pa.bool_()),
        ("counted", pa.bool_()),
        ("prediction_set", pa.string()),
        ("calibration_rows", pa.int64()),
        ("bracket_low", pa.float64()),
        ("bracket_high", pa.float64()),
        ("cell_rows", pa.int64()),
        ("cell_error", pa.float64()),
        ("cell_pooled", pa.bool_()),
        ("input_check", pa.string()),
        ("unguaranteed", pa.string()),
        ("settled", pa.string()),
        ("per_segment", pa.bool_()),
    ]
)
_MEASURE_NAMES = MEASURES.names
_ASSESSMENT = pa.unify_schemas([MEASURES, FINDINGS])
FROM_THE_FEED = {
    "day": "decision_date",
    "model_version": "model_version",
    "segment": "segment",
    "decision": "lender_decision",
    "booked": "booked",
    "counted": "counted",
}
_BLANK = dict.fromkeys(FINDINGS.names) | {"retrospective": False}
_USUAL, _UNSEEN, _FAR = 0, 2, 3
_NAMES: dict[str, Sequence[str | None]] = {
    "input_check": ("usual", "unusual", "unseen", "far"),
    "prediction_set": SET_NAMES,
    "unguaranteed": (*UNGUARANTEED, "no_labelled_set"),
    "settled": ANSWERS,
}


@dataclass(frozen=True)
class Applicants:
    """(n,) decisions as arrays, which is the one form in which they are assessed."""

    inputs: Inputs
    scores: np.ndarray
    segments: np.ndarray  # indexes into the labelled rows' segments, or -1
    groups: np.ndarray  # as `Claims.groups` gives
    lender: np.ndarray | None  # indexes into `ANSWERS`, where the feed has the lender's decision


@dataclass(frozen=True)
class Assessor:
    """A bundle under a policy."""

    bundle: Bundle
    policy: Policy
    claims: Claims | None

    def assess(self, rows: pa.Table, inputs: Inputs) -> pa.Table:
        """The `MEASURES` and `FINDINGS` of each row; `inputs` is the rows as the bundle encodes them."""
        applicants = self._applicants(
            inputs, rows["score"].to_numpy(), lambda names, column: places_in(names, rows, column)
        )
        found: dict[str, object] = {
            "bundle_id": pa.repeat(self.bundle.id, len(rows)),
            "retrospective": pc.less_equal(rows["decided_at"], self.bundle.period_end),
        }
        if self.bundle.by_account:
            found["model_version"] = pa.repeat(self.bundle.recorded_version, len(rows))
        for name, values in self.measure(applicants).items():
            named = name in _NAMES
            found[name] = _named(_NAMES[name], values) if named else pa.array(values, from_pandas=True)
        return _assessment(rows, found)

    def assess_one(self, row: Mapping[str, Any]) -> tuple[Assessment, dict[str, float | None]]:
        """The same for one parsed decision, without a table's overhead. The second item is its `MEASURES`."""

        def place_in(names: Sequence[str], column: str) -> np.ndarray:
            return np.array([names.index(row[column]) if row.get(column) in names else -1])

        applicants = self._applicants(self.bundle.fields.encode_one(row), np.array([row["score"]]), place_in)
        found = _from_the_feed(row)
        found["bundle_id"], found["retrospective"] = (
            self.bundle.id,
            row["decided_at"] <= self.bundle.period_end,
        )
        for name, values in self.measure(applicants).items():
            value = values.item()
            found[name] = _NAMES[name][value] if name in _NAMES else value if value == value else None
        measures = {name: found.pop(name, None) for name in _MEASURE_NAMES}
        return Assessment(**found), measures

    def measure(self, applicants: Applicants) -> dict[str, np.ndarray]:
        """By the names in `MEASURES` and `FINDINGS`, with codes in place of words and NaN for null."""
        labelled, policy, scores = self.bundle.labelled, self.policy, self.bundle.snap(applicants.scores)
        measured = self.bundle.inputs.measure(applicants.inputs)
        p_values = self.bundle.inputs.p_values(measured.distance)
        far = self.bundle.far(applicants.inputs, measured, p_values, policy.block_below)
        check = np.where(far, _FAR, np.where(measured.unseen, _UNSEEN, p_values < policy.review_below))
        found = {"distance": measured.distance, "input_p_value": p_values, "input_check": check}
        if labelled is None or self.claims is None:
            return found | {"unguaranteed": np.full(len(scores), len(UNGUARANTEED))}

        ruling = apply_rule(policy, labelled, self.claims, scores, applicants.groups)
        cell = applicants.segments, labelled.cells.band(scores)
        if policy.queue_order != "confidence":
            doubted = (check != _USUAL) | (ruling.automatic(applicants.lender) == UNSETTLED)
            # A BLOCK row's place in the queue must not depend on its score, so it needs no signal.
            queued = np.flatnonzero((doubted | policy.review_on_watch) & ~far)
            found["priority"] = np.full(len(scores), np.nan)
            if len(queued):
                found["priority"][queued] = self._priorities(applicants, ruling, found, queued)
        return found | {
            "prediction_set": ruling.sets.codes,
            "calibration_rows": ruling.sets.rows,
            "bracket_low": ruling.low,
            "bracket_high": ruling.high,
            "cell_rows": labelled.cells.rows[cell],
            "cell_error": labelled.cells.error[cell],
            "cell_pooled": labelled.cells.pooled[cell],
            "unguaranteed": ruling.unguaranteed,
            "settled": ruling.settled,
            "per_segment": np.full(len(scores), self.claims.group_column == "segment"),
        }

    def _applicants(
        self, inputs: Inputs, scores: np.ndarray, place_in: Callable[[Sequence[str], str], np.ndarray]
    ) -> Applicants:
        labelled, claims = self.bundle.labelled, self.claims
        lender = None
        if self.policy.queue_order != "confidence":
            # A blank decision goes to quarantine, so all are blank only where the feed has no such column.
            lender = 1 + place_in(("approve", "decline"), "decision")
        return Applicants(
            inputs,
            scores,
            segments=place_in(labelled.segments if labelled else (), "segment"),
            groups=place_in(list(claims.by_group), claims.group_column or "") if claims else place_in((), ""),
            lender=lender if lender is not None and lender.any() else None,
        )

    def _priorities(
        self, applicants: Applicants, ruling: Ruling, found: dict[str, np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        scores, input_p = self.bundle.snap(applicants.scores[rows]), found["input_p_value"][rows]
        if self.policy.queue_order == "distance":
            return advisory.farthest_first(scores, found["distance"][rows], input_p)
        assert self.claims and self.claims.auditor
        wrong = self.claims.auditor.wrong(applicants.inputs.take(rows), scores)
        if self.policy.queue_order == "auditor":
            return wrong
        answer_p, width = advisory.answer_p_values(self._errors, scores), (ruling.high - ruling.low)[rows]
        return advisory.criticality(scores, answer_p, ruling.sets.codes[rows], input_p, width, wrong)

    @cached_property
    def _errors(self) -> np.ndarray:
        assert self.bundle.labelled
        return np.sort(errors(self.bundle.labelled.scores, self.bundle.labelled.labels))


def unassessed_one(row: Mapping[str, Any]) -> Assessment:
    """As `unassessed`, for one parsed decision."""
    return Assessment(**_from_the_feed(row))


def _from_the_feed(row: Mapping[str, Any]) -> dict[str, Any]:
    return _BLANK | {name: row.get(column) for column, name in FROM_THE_FEED.items()}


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
        name: rows[column] for column, name in FROM_THE_FEED.items() if column in rows.column_names
    }
    blank = {field.name: pa.nulls(len(rows), field.type) for field in _ASSESSMENT if field.name not in found}
    return pa.table(found | blank, schema=_ASSESSMENT)
