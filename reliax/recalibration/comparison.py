"""The incumbent beside the candidate, as the approver sees them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from reliax.bundle.content import Bundle
from reliax.columns import feature
from reliax.config import Monitor
from reliax.evidence.assessing import Assessor, distinct_findings
from reliax.evidence.routing import Assessment, Conditions, Router
from reliax.formatting import UNKNOWN, percent
from reliax.governance.events import SideBySide
from reliax.methods.calibration import auc, calibration_error
from reliax.methods.psi import MODERATE, psi, psi_by_bin
from reliax.recalibration.messages import REVIEW_SHARE
from reliax.recalibration.trial import claimed_outcomes, missed
from reliax.scores import source_of

FIELDS_SHOWN = 5


def compare(
    monitor: Monitor,
    incumbent: Bundle,
    rival: Assessor | None,
    candidate: Assessor,
    fitted: pa.Table,
    later: pa.Table,
) -> tuple[SideBySide, ...]:
    """Only a `rival` is measured on the later rows: a bundle's sets mean nothing on another model."""
    outcomes = claimed_outcomes(candidate, later)
    new = _described(monitor, candidate.bundle) | _on_later_rows(candidate, later, outcomes)
    old = _described(monitor, incumbent)
    if rival:
        old |= _on_later_rows(rival, later, outcomes)
    else:
        old |= {label: "not comparable" for label in new if label.endswith("later rows")}
    rows = [SideBySide(label, old.get(label, UNKNOWN), new.get(label, UNKNOWN)) for label in new | old]
    return (*rows, *_field_changes(incumbent, candidate.bundle, fitted))


def _described(monitor: Monitor, bundle: Bundle) -> dict[str, str]:
    start, end = monitor.day_of(bundle.period_start), monitor.day_of(bundle.period_end)
    lines = {"Bundle": bundle.id} | ({"Model version": bundle.model_version} if bundle.model_version else {})
    lines |= source_of(monitor).describe(bundle)
    lines |= {"Period": f"{start} to {end}", "Applicants": f"{len(bundle.scores):,}"}
    if (labelled := bundle.labelled) is None:
        return lines | {"Outcomes": "none, so no guarantee"}
    return lines | {
        "Outcomes": f"{len(labelled.labels):,}",
        "Default rate": percent(labelled.labels.mean()),
        "AUC": f"{auc(labelled.scores, labelled.labels):.3f}",
        "Scores guaranteed": "{:.3g} to {:.3g}".format(*labelled.reach),
    }


def _on_later_rows(assessor: Assessor, later: pa.Table, outcomes: pa.Table) -> dict[str, str]:
    lines = {}
    if len(outcomes) and assessor.claims and assessor.bundle.labelled:
        lines["Coverage, later rows"] = percent(1 - missed(assessor.claims, outcomes).mean())
        probabilities = assessor.bundle.labelled.brackets.probability(outcomes["score"].to_numpy())
        error = calibration_error(probabilities, outcomes["label"].to_numpy())
        lines["Calibration error, later rows"] = f"{error:.3f}"
    if assessor.claims and assessor.policy.rule in ("cutoff", "zones"):
        zones = assessor.claims.zones
        lines["Approval proven up to"] = (
            "no score" if zones.approve_up_to is None else f"{zones.approve_up_to:.4g}"
        )
    if not _absent(assessor.bundle, later):
        lines[REVIEW_SHARE] = percent(_review_share(assessor, later))
    return lines


def _review_share(assessor: Assessor, rows: pa.Table) -> float:
    """The share that would go to a person, were they live decisions and the guarantee in force."""
    findings, places = distinct_findings(assessor.assess(rows, assessor.bundle.fields.encode(rows)))
    decided = "decision" in rows.column_names and rows["decision"].null_count < len(rows)
    router = Router(assessor.policy, {assessor.bundle.id: Conditions("OK", None, None, None)}, decided)
    routes = [router.route(Assessment(**f | {"retrospective": False})).route for f in findings.to_pylist()]
    return float((np.array(routes) != "ALLOW")[places].mean())


def _field_changes(incumbent: Bundle, candidate: Bundle, rows: pa.Table) -> Iterator[SideBySide]:
    before, after = set(incumbent.fields.names), set(candidate.fields.names)
    if before != after:
        yield SideBySide(
            "Fields of its own",
            *(", ".join(sorted(own)) or UNKNOWN for own in (before - after, after - before)),
        )
    absent = _absent(incumbent, rows)
    rows = rows.drop_columns([feature(name) for name in absent if feature(name) in rows.column_names])
    for name, kind in absent.items():
        rows = rows.append_column(feature(name), pa.nulls(len(rows), kind))
    counts = incumbent.bin_counts(incumbent.fields.encode(rows), rows["score"].to_numpy())
    changes = [
        (psi(np.array(bins.reference), np.array(now)), bins, np.array(now))
        for bins, now in zip(incumbent.bins, counts, strict=True)
        if bins.name not in absent
    ]
    moved = sorted((change for change in changes if change[0] >= MODERATE), key=lambda change: -change[0])
    if not moved:
        yield SideBySide("Fields that moved", UNKNOWN, f"none has a PSI of {MODERATE:.2f}")
    for value, bins, now in moved[:FIELDS_SHOWN]:
        shares = np.array(bins.reference) / sum(bins.reference), now / now.sum()
        largest = int(psi_by_bin(np.array(bins.reference), now).argmax())
        yield SideBySide(
            f"Moved: {bins.name} (PSI {value:.2f})",
            *(f"{share[largest]:.0%} {bins.labels[largest]}" for share in shares),
        )


def _absent(bundle: Bundle, rows: pa.Table) -> dict[str, pa.DataType]:
    """The bundle's fields that the rows lack, or hold as another kind."""
    kinds = {field.name: pa.float64() for field in bundle.fields.numeric}
    kinds |= {field.name: pa.string() for field in bundle.fields.categorical}
    held = {field.name: field.type for field in rows.schema}
    return {name: kind for name, kind in kinds.items() if held.get(feature(name)) != kind}
