"""Whether a queue's priority falls evenly on the groups of an attribute that the model never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

PRIORITY_SHARE = 0.20
MIN_SLICE = 100


@dataclass(frozen=True)
class Slice:
    """One group's accounts. A rate is None where nobody is in its denominator."""

    group: str
    accounts: int
    defaults: int
    priority_rate: float
    true_positive_rate: float | None
    false_positive_rate: float | None
    calibration_gap: float
    """The mean probability minus the default rate."""

    @property
    def counts(self) -> bool:
        return self.accounts >= MIN_SLICE


@dataclass(frozen=True)
class ProxyScreen:
    """Each feature's mean SHAP among the defaulters of the two groups furthest apart in TPR."""

    most_reached: str
    least_reached: str
    most_reached_shap: tuple[float, ...]
    least_reached_shap: tuple[float, ...]


@dataclass(frozen=True)
class Audit:
    """A figure is None where fewer than two slices count towards it."""

    slices: tuple[Slice, ...]
    priority_ratio: float | None
    true_positive_gap: float | None
    false_positive_gap: float | None
    calibration_gap: float | None
    proxies: ProxyScreen | None


def audit(
    groups: np.ndarray,
    names: Sequence[str],
    labels: np.ndarray,
    priority: np.ndarray,
    probabilities: np.ndarray,
    shap: np.ndarray,
) -> Audit:
    """`groups` holds each account's place in `names`, and `shap` is (accounts, features)."""
    bad = labels == 1
    members = {name: rows for place, name in enumerate(names) if (rows := groups == place).any()}
    slices = tuple(
        Slice(
            group=name,
            accounts=int(rows.sum()),
            defaults=int(bad[rows].sum()),
            priority_rate=float(priority[rows].mean()),
            true_positive_rate=_rate(priority[rows & bad]),
            false_positive_rate=_rate(priority[rows & ~bad]),
            calibration_gap=float(probabilities[rows].mean() - bad[rows].mean()),
        )
        for name, rows in members.items()
    )
    counted = [each for each in slices if each.counts]
    rates = [each.priority_rate for each in counted]
    reach = sorted((each.true_positive_rate, each.group) for each in counted if each.defaults)
    proxies = None
    if len(reach) > 1:
        most, least = reach[-1][1], reach[0][1]
        means = [tuple(shap[members[name] & bad].mean(axis=0).tolist()) for name in (most, least)]
        proxies = ProxyScreen(most, least, *means)
    return Audit(
        slices=slices,
        priority_ratio=min(rates) / max(rates) if len(rates) > 1 and max(rates) > 0 else None,
        true_positive_gap=_gap([each.true_positive_rate for each in counted]),
        false_positive_gap=_gap([each.false_positive_rate for each in counted]),
        calibration_gap=_gap([each.calibration_gap for each in counted]),
        proxies=proxies,
    )


def _rate(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _gap(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known) - min(known) if len(known) > 1 else None
