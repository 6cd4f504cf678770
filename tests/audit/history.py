"""A lender to whom nearly everything happens."""

from reliax.audit.erasure import apply_retention, erase
from reliax.governance import audit_log
from reliax.recalibration import promotion
from reliax.recalibration.propose import recalibrate
from reliax.review.decisions import Review, record_reviews
from reliax.scoring import interventions
from reliax.warehouse.database import reading
from tests.lender import CALIBRATION_DAY, Lender, day, query, write_csv

AWKWARD_TEXT = [
    "=1+1",
    "'=1+1",
    "'",
    "@sum(a1)",
    'say "hi", then\nleave',
    "'; drop table records",
    "naïve 日本",
    "-5",
]
LATE_ROWS = 5


class History(Lender):
    """Its batches:

    1 retrospective   2 day 0, with bad rows   3 day 1, and late rows of day 0   4 day 2, alarms and is voided
    5 its resend   6 day 3, alarms again   7 day 4, waived, then cleared   8 day 5, under another policy
    9 day 6, with a second model version, under the first policy
    """

    def __init__(self, folder, kind, url):
        columns = {
            "decision": "decision",
            "booked": "booked",
            "segment": "region",
            "exposure": "amount",
            "model_version": "version",
        }
        super().__init__(
            folder,
            decisions=columns | {"reason_codes": "codes"},
            audit=["sex"],
            policy={"mode": "gate"},
            timezone="Europe/London",
        )
        self.kind, self.url, self.sent = kind, url, {}
        self.first_bundle = self.calibrate(600).bundle.id
        self.live(CALIBRATION_DAY, 20, prefix="old")
        self._send_bad_and_late_rows()
        self._alarm_twice()
        self.configure(policy={"coverage": 0.9, "queue_order": "distance"})
        self.sent[5] = self.live(day(5), 60)
        self.configure(policy={"coverage": 0.95, "queue_order": "confidence"})
        self._promote()
        self.sent[6] = self.applicants(30, day(6)) + self.applicants(30, day(6), prefix="n", version="v2")
        self.send(self.sent[6])
        self.score(day(6))
        self._review_and_erase()

        neighbour = Lender(folder / "neighbour", name="loans")
        neighbour.calibrate(100)
        neighbour.live(day(0), 30)
        with reading() as connection:
            last = audit_log.head(connection, "cards")
        self.head = f"{last.sequence}:{last.hash}"

    def applicants(self, count, on, **population):
        rows = super().applicants(count, on, **population)
        return [
            row | {"amount": 1000 + at, "sex": "fm"[at % 2], "codes": "R1;R2" if at % 3 else ""}
            for at, row in enumerate(rows)
        ]

    def _send_bad_and_late_rows(self):
        rows = self.sent[0] = self.applicants(80, day(0))
        rows[0]["pd"], rows[1]["income"], rows[2]["id"] = 7, "lots", ""
        rows[3]["pd"], rows[3]["debt"], rows[4]["income"], rows[5]["product"] = "-0.0", "-0.0", "", ""
        rows[6]["version"], rows[7]["debt"] = "v9", 1e6
        self.send(rows)
        self.score(day(0))

        self.send(self.applicants(LATE_ROWS, day(0), prefix="late"), "late")
        rows = self.sent[1] = self.applicants(80, day(1))
        for row, text in zip(rows[10:], AWKWARD_TEXT, strict=False):
            row |= {"region": text, "product": text, "codes": text}
        rows[20]["id"], rows[21]["pd"], rows[22]["pd"] = "=cmd", 9, 8
        self.send(rows)
        self.score(day(1))

    def _alarm_twice(self):
        self.live(day(2), 80, shift=4)
        interventions.void(self.monitor, 4, "data-lead", "debt was in the wrong unit")
        self.sent[2] = self.live(day(2), 79)
        self.sent[3] = self.live(day(3), 80, shift=4)
        interventions.waive(self.monitor, None, day(4), "risk-lead", "a known campaign")
        self.sent[4] = self.live(day(4), 40)
        interventions.clear_alarm(self.monitor, None, "risk-lead", "the campaign is over")

    def _promote(self):
        # The gates turn down one sound candidate in ten, so later periods are offered until one passes.
        for start in range(-148, -100, 8):
            rows = [row for at in range(8) for row in self.applicants(400, day(start + at), version="v2")]
            recalibrate(self.monitor, day(5), write_csv(self.folder / "v2.csv", rows))
            if candidate := self.status().pending_bundle:
                break
        self.second_bundle = candidate
        promotion.approve(self.monitor, candidate, "risk-lead", "the gates passed")

    def _review_and_erase(self):
        waiting = query("SELECT reference FROM review_queue WHERE batch = 9 ORDER BY place LIMIT 3")
        answers = ("approve", "approve", "decline")
        reviews = [
            Review(row.reference, answer, "underwriter") for row, answer in zip(waiting, answers, strict=True)
        ]
        record_reviews(self.monitor, reviews, "underwriter")
        self.erased = [self.sent[2][7]["id"], self.sent[1][21]["id"]]
        erase(self.monitor, self.erased, "privacy-officer", "request 17")
        self.configure(retention_days=30)
        apply_retention(self.monitor, day(0))


def found(report):
    """A report's findings as text."""
    assert report.intact == (not report.findings)
    return "\n".join(f"{finding.place}: {finding.problem}" for finding in report.findings)
