"""What policies would do to labelled rows that they were not fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reliax.bundle.claims import fit_claims
from reliax.bundle.content import Grouping, Labelled
from reliax.config import Policy
from reliax.evidence.rules import APPROVE, DECLINE, UNSETTLED, apply_rule
from reliax.methods.conformal import holds
from reliax.methods.economics import Book, nearest_the_cut, tally_book

FOLDS = 10


@dataclass(frozen=True)
class Trial:
    """The decisions that policies are tried on, as (n,) arrays."""

    scores: np.ndarray
    labels: np.ndarray
    grouping: Grouping | None  # by the column that `per_group` names
    lender: np.ndarray | None  # indexes into `ANSWERS`
    cross_fit: bool  # they are the labelled rows themselves, so each is judged by a fit on others


@dataclass(frozen=True)
class Effect:
    """One policy's effect, beside a confidence cut that sends as many decisions to a person."""

    rule: str
    target: float | None  # the coverage, or the most that approvals may default
    current: bool
    book: Book
    confidence_cut: Book
    coverage: float
    defaulters_coverage: float | None

    @property
    def name(self) -> str:
        return self.rule + (f" {self.target * 100:g}%" if self.target else "") + " *" * self.current


@dataclass(frozen=True)
class Simulation:
    lender_alone: Book
    effects: tuple[Effect, ...]


def simulate_policies(
    current: Policy, policies: Sequence[Policy], labelled: Labelled, trial: Trial
) -> Simulation:
    answers, sets = np.zeros((2, len(policies), len(trial.scores)), np.int8)
    for fitted, rows in _folds(labelled) if trial.cross_fit else [(labelled, np.arange(len(trial.scores)))]:
        lender = None if trial.lender is None else trial.lender[rows]
        for place, policy in enumerate(policies):
            claims = fit_claims(fitted, policy)
            groups = trial.grouping.codes[rows] if trial.grouping else np.full(len(rows), -1)
            ruling = apply_rule(policy, fitted, claims, trial.scores[rows], groups)
            answers[place, rows], sets[place, rows] = ruling.automatic(lender), ruling.sets.codes

    def book(given: np.ndarray) -> Book:
        return tally_book(given == APPROVE, given == DECLINE, trial.labels, current.margin, current.loss)

    if trial.lender is None:
        cut = current.break_even or 0.5
        alone = np.where(trial.scores < cut, APPROVE, DECLINE)
    else:
        cut, alone = float(np.quantile(trial.scores, np.mean(trial.lender == APPROVE))), trial.lender
    doubt, bad = nearest_the_cut(trial.scores, cut), trial.labels == 1
    effects = []
    for policy, given, codes in zip(policies, answers, sets, strict=True):
        covered = holds(codes, trial.labels)
        effects.append(
            Effect(
                rule=policy.rule,
                target={"set": policy.coverage, "cutoff": policy.max_default_rate}.get(policy.rule),
                current=policy == current,
                book=book(given),
                confidence_cut=book(np.where(doubt < np.sum(given == UNSETTLED), UNSETTLED, alone)),
                coverage=float(covered.mean()),
                defaulters_coverage=float(covered[bad].mean()) if bad.any() else None,
            )
        )
    return Simulation(book(alone), tuple(effects))


def _folds(labelled: Labelled) -> Iterator[tuple[Labelled, np.ndarray]]:
    """The labelled rows without each fold in turn; and that fold."""
    folds = np.random.default_rng(0).permutation(len(labelled.scores)) % FOLDS
    for fold in np.unique(folds):
        yield labelled.take(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
