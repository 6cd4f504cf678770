"""Each experiment measures one run, and names its figures as `published` does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from reliax.columns import audited
from reliax.config import Policy
from reliax.methods import advisory, drift
from reliax.methods.calibration import auc, calibration_error
from reliax.methods.conformal import errors
from reliax.methods.cutoffs import proven_cutoff
from reliax.methods.economics import Book, tally_book
from reliax.methods.psi import psi
from reliax.reproduce.runs import Run

Figures = dict[str, float]

REFERRED = 0.1
STREAM = 600
MARGIN, LOSS = 600, 5_000


@dataclass(frozen=True)
class Stream:
    """The drift test over single decisions."""

    log_evidence: np.ndarray  # for ALARM, after each decision
    psi: dict[str, float]

    @property
    def alarm_after(self) -> int | None:
        alarmed = np.flatnonzero(self.log_evidence >= np.log(drift.ALARM_LINE))
        return int(alarmed[0]) + 1 if len(alarmed) else None


def probabilities(run: Run) -> dict[str, np.ndarray]:
    """The test rows' scores as they are, after temperature scaling, and as their brackets."""

    def scaled(scores: np.ndarray, temperature: float) -> np.ndarray:
        return expit(logit(np.clip(scores, 1e-12, 1 - 1e-12)) / temperature)

    def log_loss(temperature: float) -> float:
        missed = errors(scaled(run.labelled.scores, temperature), run.labelled.labels)
        return float(-np.log(np.maximum(1 - missed, 1e-300)).mean())

    return {
        "raw": run.scores,
        "temperature": scaled(run.scores, minimize_scalar(log_loss, bounds=(0.05, 20)).x),
        "bracket": run.labelled.brackets.probability(run.scores),
    }


def main_figures(run: Run) -> Figures:
    found, wrong = run.assess(), _wrong(run)
    widest = _referred((found["bracket_high"] - found["bracket_low"]).to_numpy())
    figures = {
        "AUC": auc(run.scores, run.labels) or np.nan,
        "Coverage at 95%": _covered(run, found).mean(),
        "Coverage at 90%": _covered(run, run.assess(coverage=0.9)).mean(),
        "Mean set size at 95%": found["prediction_set"].map({"neither": 0, "both": 2}).fillna(1).mean(),
        "Error rate, widest tenth of brackets": wrong[widest].mean(),
        "Error rate, the other brackets": wrong[~widest].mean(),
    }
    for attribute, group in (("sex", "women"), ("age_band", "46+")):
        members = run.test[audited(attribute)].to_numpy() == group
        figures[f"Coverage of {group}, one threshold"] = _covered(run, found)[members].mean()
        figures[f"Coverage of {group}, per group"] = _covered(run, run.assess(per_group=attribute))[
            members
        ].mean()
    return figures | _calibration_errors(run)


def referral_figures(run: Run) -> Figures:
    found, wrong = run.assess(), _wrong(run)
    calibration_errors = np.sort(errors(run.labelled.scores, run.labelled.labels))
    signals = {
        "Confidence": -advisory.confidence(run.scores),
        "Conformal p-value": -advisory.answer_p_values(calibration_errors, run.scores),
        "Bracket width": (found["bracket_high"] - found["bracket_low"]).to_numpy(),
        "Auditor": run.priorities("auditor"),
        "Criticality": run.priorities("criticality"),
    }
    figures = {}
    for name, signal in signals.items():
        kept_errors = np.cumsum(wrong[np.argsort(signal, kind="stable")]) / np.arange(1, len(wrong) + 1)
        figures[f"{name}: errors caught"] = _referred(signal)[wrong].mean()
        figures[f"{name}: wrong approvals caught"] = _wrong_approvals_caught(run, signal)
        figures[f"{name}: AURC"] = kept_errors[len(wrong) // 20 :].mean()
    return figures


def damage_figures(run: Run) -> Figures:
    return (
        set_rule_figures(run, 0.95)
        | _calibration_errors(run)
        | {
            "caught by confidence": _wrong_approvals_caught(run, -advisory.confidence(run.scores)),
            "caught by the auditor": _wrong_approvals_caught(run, run.priorities("auditor")),
        }
    )


def set_rule_figures(run: Run, coverage: float) -> Figures:
    found = run.assess(coverage=coverage)
    alone, automatic = tally_book(run.scores < 0.5, run.scores >= 0.5, run.labels), _book(run, found)
    return {
        "coverage": _covered(run, found).mean(),
        "review share": automatic.reviewed / 1_000,
        "bad approvals, all": alone.bad_approvals,
        "bad approvals, automatic": automatic.bad_approvals,
        "wrong rejections, all": alone.wrong_rejections,
        "wrong rejections, automatic": automatic.wrong_rejections,
    }


def corruption_figures(run: Run, corrupted: np.ndarray) -> Figures:
    return {
        "Money × 100: caught by distance": _referred(run.priorities("distance"))[corrupted].mean(),
        "Money × 100: caught by confidence": _referred(-advisory.confidence(run.scores))[corrupted].mean(),
    }


def stream(run: Run) -> Stream:
    """The test rows as a stream, with each decision a batch."""
    bundle, scores = run.bundle, run.scores
    inputs, test = bundle.fields.encode(run.test), bundle.drift
    state, evidence = test.start(), []
    for row in np.arange(len(scores))[:, None]:
        counts = test.count(inputs.take(row), scores[row], np.zeros(1, np.intp))
        state = test.advance(state, counts, Policy().drift_tolerance)
        evidence.append(test.weigh(state).alarm)
    counted = zip(bundle.bins, bundle.bin_counts(inputs, scores), strict=True)
    return Stream(
        np.array(evidence), {b.name: psi(np.array(b.reference), np.array(now)) for b, now in counted}
    )


def economics_figures(run: Run) -> Figures:
    money = {"margin": MARGIN, "loss": LOSS}
    approves = run.scores < MARGIN / (MARGIN + LOSS)
    books = {
        "Lender alone": tally_book(approves, ~approves, run.labels, MARGIN, LOSS),
        "set": _book(run, run.assess()),
        "bracket": _book(run, run.assess(rule="bracket", **money)),
        "zones, 20 slices": _book(run, run.assess(rule="zones", **money)),
        "zones, 10 slices": _book(run, run.assess(rule="zones", zone_slices=10, **money)),
    }
    figures: Figures = {}
    for name, book in books.items():
        figures |= {
            f"{name}: approved": book.approved / 1_000,
            f"{name}: reviewed": book.reviewed / 1_000,
            f"{name}: declined": book.declined / 1_000,
            f"{name}: defaults among approvals": book.default_rate or np.nan,
            f"{name}: margin per 1,000": book.margin or 0.0,
        }
    return figures


def resplit_figures(run: Run, seed: int, splits: int = 100) -> Figures:
    """How often a cut-off's approvals default above the target, on the half that it was not chosen on."""
    scores, labels = np.append(run.labelled.scores, run.scores), np.append(run.labelled.labels, run.labels)
    random = np.random.default_rng(seed)
    figures: Figures = {}
    for name, share in (("Half", 0.5), ("Three quarters", 0.75)):
        target, misses = share * labels.mean(), []
        for _ in range(splits):
            past, later = np.array_split(random.permutation(len(scores)), 2)
            past = past[np.argsort(scores[past])]
            fitting = scores[past][np.cumsum(labels[past]) <= target * np.arange(1, len(past) + 1)]
            proven = proven_cutoff(scores[past], labels[past], target).approve_up_to
            approvals = (
                labels[later][scores[later] <= cut] for cut in (fitting.max(initial=-1), proven or -1)
            )
            misses.append([outcomes.sum() > target * len(outcomes) for outcomes in approvals])
        loosest, guaranteed = np.mean(misses, axis=0)
        figures[f"{name} of the base rate: the loosest cut-off misses"] = loosest
        figures[f"{name} of the base rate: the proven cut-off misses"] = guaranteed
    return figures


def _calibration_errors(run: Run) -> Figures:
    return {
        f"ECE, {name}": calibration_error(values, run.labels) for name, values in probabilities(run).items()
    }


def _covered(run: Run, found: pd.DataFrame) -> np.ndarray:
    sets = found["prediction_set"].to_numpy()
    return (sets == "both") | (sets == np.where(run.labels == 1, "default", "repay"))


def _book(run: Run, found: pd.DataFrame) -> Book:
    settled = found["settled"].to_numpy()
    return tally_book(settled == "approve", settled == "decline", run.labels, MARGIN, LOSS)


def _wrong(run: Run) -> np.ndarray:
    return (run.scores >= 0.5) != run.labels


def _wrong_approvals_caught(run: Run, signal: np.ndarray) -> float:
    return _referred(signal)[_wrong(run) & (run.labels == 1)].mean()


def _referred(signal: np.ndarray) -> np.ndarray:
    """The tenth with the highest signal. The rows are in random order, which settles ties."""
    referred = np.zeros(len(signal), bool)
    referred[np.argsort(-signal, kind="stable")[: round(REFERRED * len(signal))]] = True
    return referred
