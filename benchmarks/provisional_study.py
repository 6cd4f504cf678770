"""True coverage of a provisional bundle's sets after a change in who applies, on the Taiwan file.

python benchmarks/provisional_study.py "$RELIAX_DATA_DIR/taiwan.csv"
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.ensemble import HistGradientBoostingClassifier

from reliax.methods import reweighting
from reliax.methods.conformal import Thresholds, fit_thresholds, holds
from reliax.recalibration.provisional import MAX_STRANGERS, MIN_DECISIONS, MIN_OUTCOMES

LABEL, SPLITS, COVERAGE = "default.payment.next.month", 20, 0.95


def trial(fields, scores, labels, odds, random, known=None):
    """`odds` is how often each row applies after the change. The reference is drawn from the `known` rows."""
    reference, others = np.array_split(random.permutation(len(scores)), 2)
    reference = reference if known is None else reference[known[reference]]
    shares = odds[others] / odds[others].sum()
    recent, rows = random.choice(others, MIN_DECISIONS, p=shares), np.column_stack([scores, fields])
    likeness = reweighting.likeness(rows[reference], rows[recent])
    weights = reweighting.score_weights(scores[reference], scores[recent], likeness.weights)
    kept = reference[reweighting.thinned(weights, scores[reference], labels[reference])]
    old, new = (fit_thresholds(scores[part], labels[part], COVERAGE) for part in (reference, kept))
    wider = Thresholds(max(old.repay, new.repay), max(old.default, new.default))
    proposed = likeness.strangers <= MAX_STRANGERS and len(kept) >= MIN_OUTCOMES
    return proposed, *(holds(sets.sets(scores[others]), labels[others]) @ shares for sets in (old, wider))


def main(path):
    table = pyarrow.csv.read_csv(path)
    names = [name for name in table.column_names if name not in ("ID", "SEX", "AGE", "MARRIAGE", LABEL)]
    fields, labels = (
        np.column_stack([table[name].cast(pa.float64()) for name in names]),
        table[LABEL].to_numpy(),
    )
    train, rest = np.array_split(np.random.default_rng(0).permutation(len(labels)), 2)
    model = HistGradientBoostingClassifier(max_iter=300, random_state=0).fit(fields[train], labels[train])
    fields, labels = fields[rest], labels[rest]
    scores = model.predict_proba(fields)[:, 1]
    settled = fit_thresholds(scores, labels, COVERAGE).sets(scores) == 1
    riskier = settled & (scores > np.quantile(scores[settled], 0.6))
    late, limit = fields[:, names.index("PAY_0")] >= 1, fields[:, names.index("LIMIT_BAL")]
    changes = {
        "Only late payers": (late, None),
        "Only the safer half": (scores < np.median(scores), None),
        "The riskier of the settled scores, 5 times as often": (1 + 4 * riskier, None),
        "Only those": (riskier, None),
        "Only limits of 300,000 or more": (limit >= 300_000, None),
        "Late payers, whom the reference lacks, join the book": (np.ones(len(late)), ~late),
    }
    print("| Change | Proposed | Old bundle | Provisional | Its lowest |\n|---|---|---|---|---|")
    for name, (odds, known) in changes.items():
        runs = np.array(
            [trial(fields, scores, labels, odds, np.random.default_rng(n), known) for n in range(SPLITS)]
        )
        new = runs[runs[:, 0] > 0, 2]
        held = f"{new.mean():.1%} | {new.min():.1%}" if len(new) else " | "
        print(f"| {name} | {len(new)} of {SPLITS} | {runs[:, 1].mean():.1%} | {held} |")


if __name__ == "__main__":
    main(sys.argv[1])
